"""Decoding picture files."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeAlias

import cv2
import numpy as np
import PIL.Image
import PIL.ImageFile
import PIL.ImageOps
from jaxtyping import UInt16

from data_pipelines.dataset import Image
from data_pipelines.errors import UserError

MAX_PIXELS = 500_000_000
"""Larger pictures are refused from their header. This many take 1.5 GB as RGB."""

PIL.Image.MAX_IMAGE_PIXELS = MAX_PIXELS  # Pillow's own limit would stop a 20,000 x 20,000 scan.
_FULL_RANGE = 2**16 - 1
_STRIP_PIXELS = 4_000_000
_ORIENTATION = 0x0112
# For each EXIF orientation: whether rows and columns swap, and then the stored steps down and across.
_STORED_AS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, -1, 1),
    7: (True, -1, -1),
    8: (True, 1, -1),
}


@dataclass(frozen=True)
class Embedded:
    """A picture file that lies inside another file. Messages call it `name`."""

    name: str
    read: Callable[[], bytes]

    def __str__(self) -> str:
        return self.name


File: TypeAlias = str | Path | Embedded


def decode(path: File) -> PIL.Image.Image:
    """The whole file, turned by its EXIF tag as a viewer shows it. Pictures and masks both come this way."""
    with _opened(path) as image:
        image.load()
        PIL.ImageOps.exif_transpose(image, in_place=True)
    return image


def read_image(path: File, white_level: int | None = None) -> Image:
    """A picture as 8-bit RGB, without alpha.

    Args:
        white_level: The value that is white if the file has 16 bits. None means their full range.
    """
    if _has_16_bits(path):
        levels = np.arange(_FULL_RANGE + 1) * 256 // ((white_level or _FULL_RANGE) + 1)
        return np.ascontiguousarray(levels.clip(max=255).astype(np.uint8)[_read_16_bits(path)])
    with _opened(path) as image:
        if image.mode in ("I", "F"):
            raise UserError(
                f"{path} has 32-bit or signed pixels, whose range is unknown. "
                "Save it with 8 or 16 unsigned bits."
            )
        return _upright(image, lambda strip: strip if strip.mode == "RGB" else strip.convert("RGB"))


def pixel_count(path: File) -> int:
    """From the header alone."""
    with _opened(path) as image:
        return image.width * image.height


def find_white_level(paths: Iterable[Path]) -> int | None:
    """The top of the fewest bits that hold every 16-bit picture among `paths`. No other is decoded."""
    peaks = []
    for path in paths:
        with suppress(UserError):  # A damaged file is named when it is read for its own sake.
            if _has_16_bits(path):
                peaks.append(int(_read_16_bits(path).max()))
    return 2 ** max(8, max(peaks).bit_length()) - 1 if peaks else None


def _has_16_bits(path: File) -> bool:
    with _opened(path) as image:
        # Pillow calls 16-bit colour plain RGB, and only the decoder's arguments tell.
        return image.mode.startswith("I;16") or bool(re.search(r";16[BLN]'", str(image.tile[:1])))


def _read_16_bits(path: File) -> UInt16[np.ndarray, "height width 3"]:
    with _opened(path) as image:
        if image.mode.startswith("I;16"):
            grey = _upright(image, lambda strip: strip)
            return np.broadcast_to(grey[..., None], (*grey.shape, 3))
        image.load()  # OpenCV would pass over some damage.
    del image
    # Pillow keeps only the top 8 bits of colour, which leaves 16 levels of a 12-bit camera's.
    with _stream(path) as file:
        bgr = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if bgr is None or bgr.dtype != np.uint16:
        raise UserError(f"{path} has a kind of 16-bit pixel that cannot be read. Save it as grey or RGB.")
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, dst=bgr)


def _upright(image: PIL.Image.Image, convert: Callable[[PIL.Image.Image], PIL.Image.Image]) -> np.ndarray:
    """What `decode` gives, converted strip by strip, since Pillow would make two or three whole copies."""
    image.load()
    swapped, down, across = _STORED_AS.get(image.getexif().get(_ORIENTATION, 1), (False, 1, 1))
    (width, height), sample = image.size, np.asarray(convert(image.crop((0, 0, 1, 1))))
    shown = np.empty(((width, height) if swapped else (height, width)) + sample.shape[2:], sample.dtype)
    stored, rows = (shown.swapaxes(0, 1) if swapped else shown)[::down, ::across], -(-_STRIP_PIXELS // width)
    for top in range(0, height, rows):
        strip = image if height <= rows else image.crop((0, top, width, min(top + rows, height)))
        stored[top : top + rows] = np.asarray(convert(strip))
    return shown


def _stream(path: File) -> BinaryIO:
    return io.BytesIO(path.read()) if isinstance(path, Embedded) else Path(path).open("rb")


@contextmanager
def _opened(path: File) -> Iterator[PIL.ImageFile.ImageFile]:
    try:
        with _stream(path) as file:
            image = PIL.Image.open(file)
            if image.width * image.height > MAX_PIXELS:  # Up to twice its limit, Pillow only warns.
                raise PIL.Image.DecompressionBombError
            yield image
    except FileNotFoundError as error:
        raise UserError(f"{path} does not exist. Check the name, or put the file back.") from error
    except PIL.UnidentifiedImageError as error:
        raise UserError(
            f"{path} is empty, is not a picture, or has more than four bands. "
            "Replace it with a grey or RGB picture."
        ) from error
    except PIL.Image.DecompressionBombError as error:
        raise UserError(f"{path} has more than {MAX_PIXELS:,} pixels. Cut it into smaller parts.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{path} cannot be read ({error}). Replace it with a good copy.") from error
