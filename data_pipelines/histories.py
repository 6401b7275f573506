"""Unbroken stretches of video: the frames just before a labelled one, and whole runs."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from data_pipelines.clips import Clip, unbroken_runs
from data_pipelines.dataset import Dataset, Record, by_video
from data_pipelines.errors import UserError, some_of

MAX_STEP = 10
"""Frames that are always further apart than this, in frame numbers, are stills: flow cannot link them."""


@dataclass(frozen=True)
class History(Clip):
    """A labelled frame. The candidates are the frames just before it, and `length` counts it too."""

    record: Record

    def draw(self, rng: np.random.Generator) -> list[Record]:
        """The earlier frames of one sample."""
        return Clip(self.name, self.candidates, self.length - 1).draw(rng)


def histories(
    dataset: Dataset,
    records: Sequence[Record],
    *,
    reach: int,
    length: int | None = None,
    among: Sequence[Record] | None = None,
) -> list[History]:
    """Each of `records` with up to `reach` frames before it, back to the first that is missing.

    Args:
        length: Of a drawn sample. By default it takes them all.
        among: The stills that may be used, with the unlabelled frames that go with them. By default, all.
    """
    among = list(chain(*dataset.splits.values())) if among is None else among
    stills = [replace(record, read_mask=None) for record in among]
    places = {
        (frame.video, frame.frame): (run, index)
        for run in _runs(dataset, stills, dataset.frames(among))
        for index, frame in enumerate(run)
    }

    def before(record: Record) -> tuple[Record, ...]:
        run, index = places.get((record.video, record.frame), ([], 0))
        return tuple(run[max(0, index - reach) : index])

    return [History(record.name, before(record), length or reach + 1, record) for record in records]


def labeled_clips(labeled: Sequence[Record], clips: Sequence[Clip]) -> list[History]:
    """Each labelled record with one other frame of its clip, which may also be a later one."""
    around = {clip.name: clip.candidates for clip in clips}
    return [
        History(x.name, tuple(other for other in around[x.name] if other.frame != x.frame), 2, x)
        for x in labeled
    ]


def with_earlier_frames(
    dataset: Dataset, found: Sequence[History], frames: int, purpose: str
) -> Sequence[History]:
    """Those of `found` that have at least `frames` earlier frames. The others are named in a warning."""
    kept = [history for history in found if len(history.candidates) >= frames]
    need = "the frame" if frames == 1 else f"the {frames} frames"
    if not kept:
        most = max(len(history.candidates) for history in found)
        download = dataset.frames_download or f"give videos whose frames are at most {MAX_STEP} apart"
        cure = f"Lower the key interval to {most + 1}" if most else f"Label later frames, or {download}"
        raise UserError(
            f"None of the {len(found):,} labelled frames {purpose} has {need} just before it, which this "
            f"video model needs. {cure}."
        )
    if short := [history.name for history in found if len(history.candidates) < frames]:
        logging.getLogger(__name__).warning(
            f"Leaving out {len(short):,} of the {len(found):,} labelled frames {purpose}, for want of {need} "
            f"just before them: {some_of(short, limit=3)}."
        )
    return kept


def sequences(dataset: Dataset, records: Sequence[Record]) -> list[list[Record]]:
    """The runs of two or more consecutive frames among `records` and the unlabelled frames of theirs."""
    return [run for run in _runs(dataset, dataset.frames(records), records) if len(run) > 1]


def _runs(dataset: Dataset, *groups: Iterable[Record]) -> Iterator[list[Record]]:
    """Of two records in one place, that of the later group is kept."""
    # A video's step is its smallest anywhere, so that a sparse choice of its frames does not pass for a run.
    everything = by_video(chain(dataset.list_frames(), *dataset.splits.values()))
    for video, frames in by_video(chain(*groups)).items():
        step = np.diff(list(everything.get(video, frames))).min(initial=MAX_STEP)
        for run in unbroken_runs(list(frames), step):
            yield [frames[number] for number in run]
