import numpy as np
import PIL.Image
import pytest

from data_pipelines.dataset import Record


@pytest.fixture(scope="session")
def save():
    """Writes an array or a Pillow image, making the folders on the way."""

    def save(path, pixels, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        image = pixels if isinstance(pixels, PIL.Image.Image) else PIL.Image.fromarray(pixels)
        image.save(path, **options)
        return path

    return save


@pytest.fixture(scope="session")
def records():
    """Makes records of random pictures, each with a mask full of its own number."""

    def record(number):
        image = np.random.default_rng(number).integers(256, size=(10, 12, 3), dtype=np.uint8)
        return Record(f"r{number:03d}", lambda: image, lambda: np.full((10, 12), number % 255, np.uint8))

    return lambda count: tuple(record(number) for number in range(count))
