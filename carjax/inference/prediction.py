"""From class probabilities to a mask and a confidence map at the picture's size."""

import math
from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

import cv2
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from carjax.inference.windows import Planes, Window
from carjax.ops.planes import top_class, top_probability
from data_pipelines.dataset import Mask

_BLOCK = 2048


class Prediction(NamedTuple):
    mask: Mask
    confidence: UInt8[np.ndarray, "height width"]
    """The probability of the mask's class, where 255 is certainty."""


def from_logits(logits: Float[Array, "b height width classes"]) -> UInt8[Array, "b 2 height width"]:
    """The two planes of a `Prediction`, so that little has to leave the device."""
    confidence = jnp.round(255 * top_probability(logits.astype(jnp.float32)))
    return jnp.stack([top_class(logits).astype(jnp.uint8), confidence.astype(jnp.uint8)], 1)


def from_pieces(
    pieces: Iterable[tuple[Window, Planes]], small: tuple[int, ...], size: tuple[int, ...]
) -> Prediction:
    """The top class, after enlarging from `small` to `size` one block of one plane at a time."""
    result = Prediction(np.zeros(size, np.uint8), np.zeros(size, np.uint8))
    for window, planes in pieces:
        for block in product(*map(_blocks, window, small, size)):
            mask = result.mask[block]
            best = np.full(mask.shape, -1, np.float32)
            for number, plane in enumerate(_enlarged(planes, window, block, np.divide(small, size))):
                np.copyto(mask, np.uint8(number), where=plane > best)
                np.maximum(best, plane, out=best)
            result.confidence[block] = cv2.convertScaleAbs(best, alpha=255)
    return result


def from_planes(planes: Planes, size: tuple[int, ...]) -> Prediction:
    _, height, width = planes.shape
    return from_pieces([((slice(0, height), slice(0, width)), planes)], (height, width), size)


def _blocks(span: slice, small: int, length: int) -> list[slice]:
    """The large pixels whose centres lie within those of `span`, or beyond them at an edge."""
    first, last = (math.ceil((place + 0.5) * length / small - 0.5) for place in (span.start, span.stop - 1))
    first, last = first if span.start else 0, last if span.stop < small else length
    return [slice(start, min(start + _BLOCK, last)) for start in range(first, last, _BLOCK)]


def _enlarged(
    planes: Planes, window: Window, block: tuple[slice, ...], steps: np.ndarray
) -> Iterator[np.ndarray]:
    height, width = (span.stop - span.start for span in block)
    top, left = (
        (span.start + 0.5) * step - 0.5 - piece.start
        for span, piece, step in zip(block, window, steps, strict=True)
    )
    if (steps == 1).all():
        return iter(planes[:, int(top) : int(top) + height, int(left) : int(left) + width])
    places, flags = (
        np.array([[steps[1], 0, left], [0, steps[0], top]]),
        cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
    )
    return (
        cv2.warpAffine(plane, places, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
        for plane in planes
    )
