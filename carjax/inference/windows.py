"""Predicting a picture that is larger than the network should see at once."""

from collections.abc import Iterable
from itertools import product

import cv2
import numpy as np
from jaxtyping import Float32

from data_pipelines.dataset import Mask

Window = tuple[slice, slice]
Planes = Float32[np.ndarray, "classes height width"]


def windows(size: tuple[int, ...], side: int | None) -> list[Window]:
    """Squares that overlap by a third and end flush with the edges, as in UniMatch. None gives just one."""

    def spans(length: int) -> list[slice]:
        if side is None or length <= side:
            return [slice(0, length)]
        return [
            slice(start, start + side) for start in (*range(0, length - side, 2 * side // 3), length - side)
        ]

    return list(product(spans(size[0]), spans(size[1])))


def averaged(predictions: Iterable[tuple[Window, Planes]], classes: int, size: tuple[int, ...]) -> Planes:
    """Each pixel's mean over the windows that cover it."""
    total, counts = np.zeros((classes, *size), np.float32), np.zeros(size, np.float32)
    for window, planes in predictions:
        total[:, *window] += planes
        counts[window] += 1
    total /= counts
    return total


def likeliest(planes: Planes, size: tuple[int, ...]) -> Mask:
    """The top class at `size`. Planes are enlarged one at a time, to bound the memory."""
    best, mask = np.full(size, -1, np.float32), np.zeros(size, np.uint8)
    for number, plane in enumerate(planes):
        plane = cv2.resize(plane, size[::-1])
        mask[plane > best] = number
        np.maximum(best, plane, out=best)
    return mask
