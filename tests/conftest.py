import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CARJAX_TEST_DATA"):
        pytest.skip("CARJAX_TEST_DATA does not name a folder with camvid/, voc/ and splits/")
    return Path(os.environ["CARJAX_TEST_DATA"]).resolve()


def pytest_configure(config):
    # Tests share compiled programs with each other and with their subprocesses, but not with the user's runs.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(config.rootpath / ".pytest_cache" / "xla")
