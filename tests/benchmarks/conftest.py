import sys

import pytest


@pytest.fixture(autouse=True)
def subnormal_floats_are_restored():
    """The peers flush them to zero for the whole process, and Hypothesis then refuses to draw floats."""
    yield
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)
