import numpy as np
import pytest

from data_pipelines.sources import open_dataset


@pytest.fixture
def put(tmp_path, save):
    """Writes files into the folder: text or bytes as they are, pixels as a picture, and None as noise."""
    rng = np.random.default_rng(0)

    def put(contents):
        for name, content in contents.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str | bytes):
                path.write_bytes(content.encode() if isinstance(content, str) else content)
            else:
                save(
                    path, rng.integers(256, size=(32, 48, 3), dtype=np.uint8) if content is None else content
                )
        return tmp_path

    return put


@pytest.fixture
def opened(put):
    """Opens the folder with these files added."""
    return lambda contents: open_dataset(str(put(contents)))


@pytest.fixture
def with_masks(opened):
    """Opens the folder with these masks added, a picture for each, and perhaps a class table."""

    def with_masks(masks, table=None):
        contents = {f"masks/{name}": mask for name, mask in masks.items()}
        contents |= {f"images/{name.split('.')[0]}.png": None for name in masks}
        return opened(contents | ({} if table is None else {"classes.csv": table}))

    return with_masks
