"""Choosing the pictures to label next."""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import cv2
import numpy as np
from jaxtyping import Float32

from carjax.inference.prediction import Prediction
from data_pipelines.dataset import Image
from data_pipelines.errors import UserError

Name = TypeVar("Name")

RULES = ("spread", "unsure")
POOL = 2000
"""Of more pictures than this, an evenly spaced part is considered, so that memory is bounded."""

_CELLS = 3
_THUMBNAIL = 96


class _Candidate(NamedTuple):
    place: int
    doubt: float
    look: Float32[np.ndarray, " features"]


class Suggester(Generic[Name]):
    """Sees every prediction once, and then names the pictures to label.

    Args:
        rule: `spread` spaces them evenly. `unsure` covers the doubtful pictures with few that are unlike.
        is_labeled: Such a picture is never suggested.
    """

    def __init__(self, count: int, rule: str, classes: int, is_labeled: Callable[[Name], bool]):
        if rule not in RULES:
            raise UserError(f"There is no way to suggest called {rule!r}. Choose {' or '.join(RULES)}.")
        if not isinstance(count, int) or not 0 <= count <= POOL // 2:
            raise UserError(f"Cannot suggest {count!r} pictures. Give a whole number from 0 to {POOL // 2}.")
        self._count, self._rule, self._classes, self._is_labeled = count, rule, classes, is_labeled
        self._pool: list[tuple[Name, _Candidate]] = []
        self._labeled: list[_Candidate] = []
        self._seen, self._stride = 0, 1

    def add(self, name: Name, place: int, image: Image, prediction: Prediction) -> None:
        """`place` orders the pictures, which may come in any order."""
        if not (labeled := self._is_labeled(name)):
            self._seen += 1
        if not self._count or (not labeled and (self._seen - 1) % self._stride):
            return
        candidate = _Candidate(place, 0.0, np.zeros(0, np.float32))
        if self._rule == "unsure":
            doubt = 1 - cv2.mean(prediction.confidence)[0] / 255
            candidate = _Candidate(place, doubt, _look(image, prediction, self._classes))
        if labeled:
            self._labeled.append(candidate)
            return
        self._pool.append((name, candidate))
        if len(self._pool) > POOL:
            self._pool, self._stride = self._pool[::2], 2 * self._stride

    def suggestions(self) -> list[Name]:
        """By `unsure`, the most useful comes first."""
        pool = sorted(self._pool, key=lambda entry: entry[1].place)
        if not (count := min(self._count, len(pool))):
            return []
        if self._rule == "spread":
            return [pool[(2 * index + 1) * len(pool) // (2 * count)][0] for index in range(count)]
        doubts, looks = zip(*((each.doubt, each.look) for _, each in pool), strict=True)
        chosen = covering(np.array(doubts), np.array(looks), [each.look for each in self._labeled], count)
        return [pool[index][0] for index in chosen]


def covering(doubts: np.ndarray, looks: np.ndarray, labeled: Sequence[np.ndarray], count: int) -> list[int]:
    """Greedily lowers the sum, over all pictures, of doubt times distance to the nearest labelled picture."""
    from scipy.spatial.distance import cdist  # Slow to import, and only this rule needs it.

    distances, chosen = cdist(looks, looks), list[int]()
    nearest = cdist(looks, np.array(labeled)).min(1) if len(labeled) else np.full(len(looks), np.inf)
    for _ in range(count):
        left = np.minimum(distances, nearest) @ doubts
        left[chosen] = np.inf
        chosen.append(int(left.argmin()))
        nearest = np.minimum(nearest, distances[chosen[-1]])
    return chosen


def _look(image: Image, prediction: Prediction, classes: int) -> Float32[np.ndarray, " features"]:
    """For each cell of a coarse grid, its mean colour and the roots of its classes' shares."""
    colors = cv2.resize(image, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA) / 255
    small = cv2.resize(prediction.mask, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_NEAREST)
    cells = small.reshape(_CELLS, -1, _CELLS, _THUMBNAIL // _CELLS).swapaxes(1, 2).reshape(_CELLS**2, -1)
    shares = [np.bincount(cell, minlength=classes) / cell.size for cell in cells]
    return np.concatenate([colors, np.sqrt(shares)], axis=None, dtype=np.float32)
