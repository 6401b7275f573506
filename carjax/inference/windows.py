"""Predicting in windows, at several scales and mirrored, in memory that does not grow with the picture."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32

from carjax.schema import SCALES
from data_pipelines.errors import UserError
from data_pipelines.sizes import scaled

Window = tuple[slice, slice]
Planes = Float32[np.ndarray, "classes height width"]
Weights = Float32[np.ndarray, " length"]

LARGE = 2048 * 2048
"""Above this many pixels, every network predicts in windows, and they fade into each other."""

_DEFAULT_SIDE = 1024
_BAND_BYTES = 300_000_000
_WIDEST_STRIP = 30_000  # OpenCV warps nothing wider than 32,767.


@dataclass(frozen=True)
class Averaging:
    """Probabilities are averaged over `scales`, and with `flip` over the mirror image too."""

    flip: bool = False
    scales: tuple[float, ...] = (1.0,)

    @classmethod
    def of(cls, flip: bool, scales: Iterable[float]) -> "Averaging":
        if not SCALES.holds(given := tuple(scales) if isinstance(scales, Iterable) else (scales,)):
            raise UserError(f"The scales are {scales}. Give {SCALES.text}.")
        return cls(flip, tuple(sorted(set(given))))


PLAIN = Averaging()


class View(NamedTuple):
    """One pass of the network. At every pixel, the weights of all views add up to 1."""

    window: Window
    scale: float
    flip: bool
    row_weights: Weights
    column_weights: Weights

    @property
    def size(self) -> tuple[int, int]:
        return len(self.row_weights), len(self.column_weights)

    @property
    def scaled_size(self) -> tuple[int, ...]:
        return scaled(self.size, self.scale)

    def source(self, size: tuple[int, ...], small: tuple[int, ...]) -> tuple[slice, ...]:
        """The window, which lies on a picture shrunk to `small`, on that picture at its own `size`."""
        return tuple(
            slice(round(span.start * length / shrunk), round(span.stop * length / shrunk))
            for span, length, shrunk in zip(self.window, size, small, strict=True)
        )


def views(size: tuple[int, ...], side: int | None, averaging: Averaging = PLAIN) -> list[View]:
    """From top to bottom. At every scale the network sees at most `side` pixels a side, if that is given."""
    flips = (False, True) if averaging.flip else (False,)
    passes, found = len(flips) * len(averaging.scales), []
    for scale, flip in product(averaging.scales, flips):
        is_large = math.prod(size) * scale**2 > LARGE
        reach = int((side or _DEFAULT_SIDE) / scale) if side or is_large else max(size)
        rows, columns = (_weighted_spans(length, min(reach, length), fade=is_large) for length in size)
        rows = [(span, weights / passes) for span, weights in rows]
        found += [
            View((y, x), scale, flip, down, across) for (y, down), (x, across) in product(rows, columns)
        ]
    return sorted(found, key=lambda view: view.window[0].start)


def averaged(
    predict: Callable[[Sequence[View]], Iterable[Planes]], seen: Sequence[View], classes: int
) -> Iterator[tuple[Window, Planes]]:
    """The weighted sum of all views, in pieces that are valid until the next is asked for.

    Only one band of windows is held. Where that would be too much, the picture is done in strips, and the
    windows between two strips run twice. Neighbouring pieces share a row or a column, to interpolate with.
    """
    height, width = (max(view.window[axis].stop for view in seen) for axis in (0, 1))
    band = 1 + max(view.size[0] for view in seen)
    strip = min(max(_BAND_BYTES // (4 * classes * band), *(view.size[1] for view in seen)), _WIDEST_STRIP)
    for left in range(0, max(1, width - 1), strip):
        right = min(left + strip + 1, width)
        wanted = [view for view in seen if view.window[1].start < right and view.window[1].stop > left]
        total, top = np.zeros((classes, band, right - left), np.float32), 0
        for view, planes in zip(wanted, predict(wanted), strict=True):
            rows, columns = view.window
            if (done := rows.start - 1 - top) > 0:
                yield (slice(top, rows.start), slice(left, right)), total[:, : done + 1]
                for plane in total:
                    plane[:-done] = plane[done:]
                    plane[-done:] = 0
                top += done
            inside = slice(max(left, columns.start), min(right, columns.stop))
            own = _moved(inside, -columns.start)
            weights = np.outer(view.row_weights, view.column_weights[own])
            total[:, _moved(rows, -top), _moved(inside, -left)] += planes[..., own] * weights
        yield (slice(top, height), slice(left, right)), total[:, : height - top]


def _weighted_spans(length: int, side: int, *, fade: bool) -> list[tuple[slice, Weights]]:
    """They overlap by a third and end flush with the edge. Unless they `fade`, this is UniMatch's mean."""
    starts = (*range(0, length - side, max(1, 2 * side // 3)), length - side)
    spans = [slice(start, start + side) for start in starts]
    rising = np.arange(1, side + 1, dtype=np.float32)
    shape = np.minimum(rising, rising[::-1]) if fade else np.ones_like(rising)
    total = np.zeros(length, np.float32)
    for span in spans:
        total[span] += shape
    return [(span, shape / total[span]) for span in spans]


def _moved(span: slice, step: int) -> slice:
    return slice(span.start + step, span.stop + step)
