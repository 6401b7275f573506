"""Choosing a bounded number of frames from a video of any length."""

from bisect import bisect_left
from collections.abc import Iterable

from data_pipelines.dataset import even_sample
from data_pipelines.sources.folder.pictures import Footage

FRAMES_PER_VIDEO = 500
_REACH = 30  # What a clip spans by default.


def sample(footage: Footage) -> list[int]:
    """The numbers of at most FRAMES_PER_VIDEO frames, evenly spread."""
    numbers = even_sample(footage.numbers, FRAMES_PER_VIDEO)
    if footage.source is not None:
        # Decoding starts at a key frame. The first choice after one moves back, to have its clip there.
        for index in reversed(range(1, len(numbers))):
            if (key := footage.source.key_frame_before(numbers[index])) > numbers[index - 1]:
                numbers[index] = min(numbers[index], key + _REACH)
    return numbers


def around(footage: Footage, numbers: Iterable[int]) -> set[int]:
    """The frames that clips need: those up to each of `numbers`, or else the first of the video."""
    starts = (max(0, bisect_left(footage.numbers, number) - _REACH) for number in numbers)
    return {number for start in starts for number in footage.numbers[start : start + _REACH + 1]}
