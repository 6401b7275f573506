"""Choosing the video frames that make up each training record's clip."""

import logging
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from data_pipelines.dataset import Dataset, Record, by_video
from data_pipelines.errors import UserError, some_of


@dataclass(frozen=True)
class Clip:
    """The frames around one training record.

    Attributes:
        name: That record's name.
        candidates: Frames of one video, in order, with no way to read their masks.
        length: How many frames a batch holds for the clip. Padding makes up for too few candidates.
    """

    name: str
    candidates: tuple[Record, ...]
    length: int

    def draw(self, rng: np.random.Generator) -> list[Record]:
        """Up to `length` of the candidates, in order."""
        chosen = rng.permutation(len(self.candidates))[: self.length]
        return [self.candidates[index] for index in sorted(chosen)]


@dataclass(frozen=True)
class Overlap:
    """A picture to be cropped twice."""

    name: str
    record: Record


Source = Record | Clip | Overlap
Streams = Mapping[str, Sequence[Source]]
"""What training draws its batches from, by name."""


class NoClips(UserError):
    """No training image has another frame near it."""


def training_clips(dataset: Dataset, *, frames: int, span: int, max_gap: int) -> Sequence[Clip]:
    """One clip for every training record, labelled or not, in dataset order.

    Args:
        frames: How many frames each draw takes.
        span: How many frame numbers the candidates cover, unless that leaves fewer than `frames` of them.
        max_gap: The largest step in frame number from one candidate to the next.
    """
    stills = [replace(record, read_mask=None) for record in dataset.train]
    # Decoded frames replace the stills, which may have been compressed or resized in another way.
    videos = by_video([*stills, *dataset.frames()])
    runs = {
        (video, number): run
        for video, records in videos.items()
        for run in unbroken_runs(list(records), max_gap)
        for number in run
    }

    def candidates(still: Record) -> tuple[Record, ...]:
        if still.video is None or still.frame is None:
            return (still,)
        numbers = _around(still.frame, runs[still.video, still.frame], frames, span)
        return tuple(videos[still.video][number] for number in numbers)

    clips = tuple(Clip(still.name, candidates(still), frames) for still in stills)
    if frames > 1 and all(len(clip.candidates) == 1 for clip in clips):
        raise _no_neighbours(dataset, [list(records) for records in videos.values()], max_gap)
    # A still among videos is meant to have no neighbours.
    if short := [clip.name for clip in clips if len(clip.candidates) < frames and clip.candidates[0].video]:
        logging.getLogger(__name__).warning(
            f"{len(short):,} of the {len(clips):,} clips have fewer than {frames} frames (data.clip_frames) "
            f"and will be padded: {some_of(short, limit=3)}."
        )
    return clips


def unbroken_runs(numbers: list[int], max_gap: int) -> Iterator[list[int]]:
    """Splits rising frame numbers wherever they step by more than `max_gap`."""
    start = 0
    for end in range(1, len(numbers) + 1):
        if end == len(numbers) or numbers[end] - numbers[end - 1] > max_gap:
            yield numbers[start:end]
            start = end


def _around(number: int, run: list[int], frames: int, span: int) -> list[int]:
    """The `span` frame numbers that end at `number` or start the run, or else the `frames` nearest."""
    first = max(number - span + 1, run[0])
    window = run[bisect_left(run, first) : bisect_left(run, first + span)]
    if len(window) >= frames:
        return window
    index = bisect_left(run, number)
    near = run[max(0, index - frames) : index + frames]
    return sorted(sorted(near, key=lambda other: abs(other - number))[:frames])


def _no_neighbours(dataset: Dataset, videos: list[list[int]], max_gap: int) -> NoClips:
    gaps = [int(np.diff(numbers).min()) for numbers in videos if len(numbers) > 1]
    cures = [dataset.frames_download] if dataset.frames_download else []
    if gaps:
        cures.append(f"raise data.clip_gap to at least {min(gaps)}")
    cures.append("choose a method for stills, or for tdc set data.clip_frames to 1")
    return NoClips(
        f"No training image of {dataset.name} has another frame of its video within {max_gap} frames "
        "(data.clip_gap), so there are no clips. Do one of these:" + "".join(f"\n  {cure}" for cure in cures)
    )
