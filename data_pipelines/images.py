"""Decoding picture files."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps

from data_pipelines.dataset import Image
from data_pipelines.errors import UserError


def decode(path: str | Path) -> PIL.Image.Image:
    """The whole file, turned by its EXIF tag as a viewer shows it. Pictures and masks both come this way."""
    try:
        with Path(path).open("rb") as file:
            image = PIL.Image.open(file)
            image.load()
            PIL.ImageOps.exif_transpose(image, in_place=True)
    except FileNotFoundError as error:
        raise UserError(f"{path} does not exist. Check the name, or put the file back.") from error
    except PIL.UnidentifiedImageError as error:
        raise UserError(
            f"{path} is empty, is not a picture, or has more than four bands. "
            "Replace it with a grey or RGB picture."
        ) from error
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise UserError(f"{path} cannot be read ({error}). Replace it with a good copy.") from error
    return image


def read_image(path: str | Path) -> Image:
    """A picture as 8-bit RGB. Alpha is dropped, and 16 bits are scaled by their full range."""
    image = decode(path)
    if image.mode in ("I", "F"):
        raise UserError(f"{path} has 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits.")
    if image.mode.startswith("I;16"):  # Pillow's own conversion would clip these to white.
        image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
