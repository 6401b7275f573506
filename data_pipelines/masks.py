"""Decoding mask files into class numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Shaped

from data_pipelines.dataset import IGNORE, Color, Image, Mask
from data_pipelines.errors import UserError, some_of
from data_pipelines.images import decode

_COLOR_TOLERANCE = 2  # Colour profiles and editors shift a channel by this much.
_STRAY_SHARE = 0.01  # Unknown colours on fewer pixels than this are smoothed edges, not a class.
_CURE = "Use the masks as published, and resize them only with nearest-neighbour sampling."


@dataclass(frozen=True)
class Encoding:
    """The class number, or IGNORE, that each value and each colour in a dataset's mask files stands for."""

    values: Mapping[int, int]
    colors: Mapping[Color, int]


def read_mask(path: Path, encoding: Encoding) -> Mask:
    """Class numbers from a grey, palette or colour file. A palette file gives its indices."""
    image = decode(path)
    if image.format == "JPEG":
        raise UserError(f"{path} is a JPEG, which blurs class numbers. Export the mask again as a PNG.")
    if encoding.values and image.mode not in ("RGB", "RGBA"):
        values = np.asarray(image.getchannel(0) if image.mode in ("LA", "PA") else image)
        return from_values(values, encoding, path)
    rgb = np.asarray(image.convert("RGB"))
    is_grey = (rgb == rgb[..., :1]).all()
    if is_grey and np.isin(rgb[..., 0], list(encoding.values)).all():
        return from_values(rgb[..., 0], encoding, path)
    return _from_colors(rgb, encoding, path)


def from_values(values: Shaped[np.ndarray, "height width"], encoding: Encoding, path: Path) -> Mask:
    """Class numbers from the values stored in the file at `path`."""
    known = np.isin(values, list(encoding.values))
    if not known.all():
        unknown = some_of(np.unique(values[~known]).tolist())
        raise UserError(f"{path} holds values that are no class of this dataset: {unknown}. {_CURE}")
    table = np.zeros(max(encoding.values) + 1, np.uint8)
    table[list(encoding.values)] = list(encoding.values.values())
    return table[values.astype(np.intp, order="C")]


def _from_colors(rgb: Image, encoding: Encoding, path: Path) -> Mask:
    # Matching the few distinct colours is far cheaper than matching every pixel.
    packed = np.ravel_multi_index(tuple(rgb.transpose(2, 0, 1)), (256, 256, 256))
    distinct, counts = np.unique(packed, return_counts=True)
    found = np.stack(np.unravel_index(distinct, (256, 256, 256)), axis=-1)
    distances = np.abs(found[:, None] - np.array(list(encoding.colors))).max(axis=-1)
    stray = distances.min(axis=1) > _COLOR_TOLERANCE
    if counts[stray].sum() > _STRAY_SHARE * packed.size:
        commonest = tuple(found[np.argmax(counts * stray)].tolist())
        raise UserError(
            f"{path} holds colours that are no class of this dataset, most of all {commonest}. {_CURE}"
        )
    nearest = np.array(list(encoding.colors.values()))[distances.argmin(axis=1)]
    return np.where(stray, IGNORE, nearest).astype(np.uint8)[np.searchsorted(distinct, packed)]
