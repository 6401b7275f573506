from fractions import Fraction

import av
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
def save_video():
    """Writes a video whose frame n is the grey 5n, modulo 250, with a white top left corner."""

    def save_video(path, count=40, codec="libx264", size=(32, 48), times=None, rotation=0, **options):
        path.parent.mkdir(parents=True, exist_ok=True)
        defaults = {"g": "8", "threads": "1", "qmin": "1", "qmax": "1"}
        with av.open(str(path), "w") as container:
            stream = container.add_stream(codec, rate=25, options=defaults | options)
            stream.height, stream.width = size
            stream.pix_fmt = "yuv444p" if size[0] % 2 else "yuv420p"
            if rotation:
                stream.set_display_rotation(rotation)
            for number in range(count):
                pixels = np.full((*size, 3), 5 * number % 250, np.uint8)
                pixels[:8, :8] = 255
                frame = av.VideoFrame.from_ndarray(pixels)
                frame.pts, frame.time_base = times[number] if times else number, Fraction(1, 25)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path

    return save_video


@pytest.fixture(scope="session")
def records():
    """Makes records of random pictures, each with a mask full of its own number."""

    def record(number):
        image = np.random.default_rng(number).integers(256, size=(10, 12, 3), dtype=np.uint8)
        return Record(f"r{number:03d}", lambda: image, lambda: np.full((10, 12), number % 255, np.uint8))

    return lambda count: tuple(record(number) for number in range(count))
