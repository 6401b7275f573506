"""Writing the pictures and videos that tests read."""

from fractions import Fraction

import av
import numpy as np
import PIL.Image


def save(path, pixels, **options):
    """Writes an array or a Pillow image, making the folders on the way."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, PIL.Image.Image) else PIL.Image.fromarray(pixels)
    image.save(path, **options)
    return path


def save_video(path, count=40, codec="libx264", size=(32, 48), times=None, rotation=0, **options):
    """Writes a video whose frame n is the grey 5n, modulo 250, with a white top left corner."""
    path.parent.mkdir(parents=True, exist_ok=True)
    defaults = {"g": "8", "threads": "1", "qmin": "1", "qmax": "1"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, options=defaults | options)
        stream.codec_context.height, stream.codec_context.width = size
        stream.codec_context.pix_fmt = "yuv444p" if size[0] % 2 else "yuv420p"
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
