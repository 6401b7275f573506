"""Reading the data once beforehand, so that a mistake shows in seconds rather than hours."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from data_pipelines.dataset import Record, even_sample
from data_pipelines.errors import DamagedShards, UserError
from data_pipelines.masks import CheckedMask, Counts, count_pixels
from data_pipelines.problems import in_threads, refuse
from data_pipelines.splits import Partition

_UNLABELED_SAMPLE = 16


class Reading(NamedTuple):
    """A record's size and its mask's pixels by class number, or else why it cannot be read."""

    size: tuple[int, ...] = ()
    counts: Counts | None = None
    problem: str = ""


def readings(records: Sequence[Record]) -> Iterator[Reading]:
    return in_threads(_reading, records)


def check_partition(partition: Partition, scored: Sequence[Record] = ()) -> None:
    """Reads every labelled and every scored pair, and an even sample of the other records.

    A damaged unlabelled picture gets only a warning, since training skips it.

    Raises:
        UserError: Listing every problem found.
    """
    unlabeled = even_sample(partition.unlabeled, _UNLABELED_SAMPLE)
    damaged = _problems(unlabeled)
    readable = {record.name for record in unlabeled} - damaged.keys()
    hidden = [record for record in partition.hidden if record.name in readable]
    problems = _problems([*partition.labeled, *scored, *hidden])
    if not readable:  # Then it is not one bad file, and training would learn from nothing but padding.
        problems |= damaged
    refuse(list(problems.values()), "The data under data.root")
    warn_of_damaged(list(damaged.values()), len(unlabeled))


def warn_of_damaged(problems: Sequence[str], checked: int) -> None:
    if problems:
        logging.getLogger(__name__).warning(
            "Training will skip damaged unlabelled pictures, %d of the %d checked:\n  %s",
            len(problems),
            checked,
            "\n  ".join(dict.fromkeys(problems)),
        )


def _problems(records: Sequence[Record]) -> dict[str, str]:
    """What is wrong with each record that cannot be read, by name."""
    found = zip(records, readings(records), strict=True)
    return {record.name: reading.problem for record, reading in found if reading.problem}


def _reading(record: Record) -> Reading:
    if isinstance(record.read_mask, CheckedMask):
        return Reading(record.read_mask.size, record.read_mask.counts)
    try:
        image, mask = record.read()
    except DamagedShards:
        raise
    except UserError as error:
        return Reading(problem=str(error))
    return Reading(image.shape[:2], None if mask is None else count_pixels(mask))
