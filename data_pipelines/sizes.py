"""Sizes of pictures."""

import math
from collections.abc import Sequence

from data_pipelines.dataset import Record, even_sample

_SAMPLE = 16


def scaled(size: tuple[int, ...], factor: float) -> tuple[int, ...]:
    return tuple(max(1, round(length * factor)) for length in size)


def typical_size(records: Sequence[Record]) -> tuple[int, int]:
    """The height and width of the picture with the median area, in an even sample."""
    sizes = [record.read_image().shape[:2] for record in even_sample(records, _SAMPLE)]
    return sorted(sizes, key=math.prod)[len(sizes) // 2]
