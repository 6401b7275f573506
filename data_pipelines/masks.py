"""Decoding mask files into class numbers, and writing them back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from jaxtyping import Int, Shaped

from data_pipelines.dataset import IGNORE, Classes, Color, Image, Mask
from data_pipelines.errors import UserError, some_of
from data_pipelines.images import File, decode

COLOR_TOLERANCE = 2  # Colour profiles and editors shift a channel by this much.
_STRAY_SHARE = 0.01  # Unknown colours on fewer pixels than this are smoothed edges, not a class.
_CURE = "Use the masks as published, and resize them only with nearest-neighbour sampling."


Counts = Int[np.ndarray, " 256"]
"""A mask's pixels by class number, with the ignored ones last."""


@dataclass(frozen=True)
class Encoding:
    """The class number, or IGNORE, that each value and each colour in a dataset's mask files stands for."""

    values: Mapping[int, int]
    colors: Mapping[Color, int]


@dataclass(frozen=True, eq=False)
class CheckedMask:
    """Reads a mask that was decoded with its picture when the dataset was opened, so a check need not."""

    read: Callable[[], Mask]
    size: tuple[int, ...]
    counts: Counts

    def __call__(self) -> Mask:
        return self.read()


def count_pixels(mask: Mask) -> Counts:
    return np.array(PIL.Image.fromarray(mask).histogram())


def read_mask(path: File, encoding: Encoding) -> Mask:
    """Class numbers from a grey, palette or colour file. A palette file gives its indices."""
    image = decode(path)
    if image.format == "JPEG":
        raise UserError(f"{path} is a JPEG, which blurs class numbers. Export the mask again as a PNG.")
    if encoding.values and image.mode not in ("RGB", "RGBA"):
        return from_values(values_of(image), encoding, path)
    rgb = np.asarray(image.convert("RGB"))
    if is_grey(rgb) and np.isin(rgb[..., 0], list(encoding.values)).all():
        return from_values(rgb[..., 0], encoding, path)
    return _from_colors(rgb, encoding, path)


def write_mask(path: Path, mask: Mask, classes: Classes) -> None:
    """Writes class numbers as a PNG that can lie beside the dataset's own masks.

    Its indices are `classes.values`, and its palette shows `classes.colors`. A palette ends at 255, so
    larger values give a 16-bit grey file.
    """
    values = list(classes.values or range(len(classes)))
    table = np.full(IGNORE + 1, IGNORE, np.min_scalar_type(max(values)))
    table[: len(values)] = values
    image = PIL.Image.fromarray(table[mask])
    if image.mode == "L":
        palette = np.zeros((256, 3), np.uint8)
        palette[values] = classes.colors
        image.putpalette(palette.tobytes())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, format="PNG")
    except OSError as error:
        raise UserError(f"{path} cannot be written ({error.strerror}). Choose another folder.") from error


def values_of(image: PIL.Image.Image) -> Shaped[np.ndarray, "height width"]:
    """The greys or the palette indices, without alpha."""
    return np.asarray(image.getchannel(0) if image.mode in ("LA", "PA") else image)


def distinct(values: Shaped[np.ndarray, "height width"]) -> tuple[np.ndarray, Int[np.ndarray, " count"]]:
    """The values that occur, in rising order, and how often. Counting bytes is much faster than sorting."""
    if values.dtype != np.uint8:
        return np.unique(values, return_counts=True)
    counts = count_pixels(values)
    return np.flatnonzero(counts), counts[counts > 0]


def is_grey(rgb: Image) -> bool:
    return bool((rgb == rgb[..., :1]).all())


def pack(rgb: Image) -> Int[np.ndarray, "height width"]:
    """One number for each colour. Matching the few distinct ones is far cheaper than matching every pixel."""
    return np.ravel_multi_index(tuple(rgb.transpose(2, 0, 1)), (256, 256, 256))


def unpack(packed: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape 3"]:
    return np.stack(np.unravel_index(packed, (256, 256, 256)), axis=-1)


def nearest(
    found: Int[np.ndarray, "count channels"], listed: Iterable[Sequence[int]]
) -> tuple[Int[np.ndarray, " count"], Int[np.ndarray, " count"]]:
    """Which of `listed` is nearest to each colour or value, and how far off it is in its worst channel."""
    distances = np.stack([np.abs(found - np.array(one)).max(axis=-1) for one in listed])
    return distances.argmin(axis=0), distances.min(axis=0)


def from_values(values: Shaped[np.ndarray, "height width"], encoding: Encoding, path: File) -> Mask:
    """Class numbers from the values stored in the file at `path`."""
    if unknown := [value for value in distinct(values)[0].tolist() if value not in encoding.values]:
        raise UserError(f"{path} holds values that are no class of this dataset: {some_of(unknown)}. {_CURE}")
    table = np.zeros(max(255, *encoding.values) + 1, np.uint8)
    table[list(encoding.values)] = list(encoding.values.values())
    if values.dtype == np.uint8:
        return cv2.LUT(values, table[:256])
    return table[values.astype(np.intp, order="C")]


def _from_colors(rgb: Image, encoding: Encoding, path: File) -> Mask:
    packed = pack(rgb)
    codes, counts = distinct(packed)
    found = unpack(codes)
    matches, distances = nearest(found, encoding.colors)
    stray = distances > COLOR_TOLERANCE
    if counts[stray].sum() > _STRAY_SHARE * packed.size:
        commonest = tuple(found[np.argmax(counts * stray)].tolist())
        raise UserError(
            f"{path} holds colours that are no class of this dataset, most of all {commonest}. {_CURE}"
        )
    numbers = np.array(list(encoding.colors.values()))[matches]
    return np.where(stray, IGNORE, numbers).astype(np.uint8)[np.searchsorted(codes, packed)]
