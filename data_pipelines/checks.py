"""Reading the training data once beforehand, so that a mistake shows in seconds rather than hours."""

import logging
from collections.abc import Sequence

import grain

from data_pipelines.dataset import Record, even_sample
from data_pipelines.errors import UserError
from data_pipelines.loader import prefetch
from data_pipelines.problems import refuse
from data_pipelines.splits import Partition

_LABELED_SAMPLE = 200
_UNLABELED_SAMPLE = 16


def check_partition(partition: Partition, scored: Sequence[Record] = ()) -> None:
    """Reads the labelled and the scored pairs, evenly sampled if there are many, and a few other records.

    A damaged unlabelled picture gets only a warning, since training skips it.

    Raises:
        UserError: Listing every problem found.
    """
    unlabeled = even_sample(partition.unlabeled, _UNLABELED_SAMPLE)
    damaged = _problems(unlabeled)
    readable = {record.name for record in unlabeled} - damaged.keys()
    hidden = [record for record in partition.hidden if record.name in readable]
    pairs = even_sample(partition.labeled, _LABELED_SAMPLE) + even_sample(scored, _LABELED_SAMPLE)
    problems = _problems(pairs + hidden)
    if not readable:  # Then it is not one bad file, and training would learn from nothing but padding.
        problems |= damaged
    refuse(list(problems.values()), "The data under data.root")
    if damaged:
        logging.getLogger(__name__).warning(
            "Training will skip damaged unlabelled pictures, %d of the %d checked:\n  %s",
            len(damaged),
            len(unlabeled),
            "\n  ".join(damaged.values()),
        )


def _problems(records: Sequence[Record]) -> dict[str, str]:
    """What is wrong with each record that cannot be read, by name."""
    messages: list[str] = list(prefetch(grain.MapDataset.source(records).map(_problem)))
    return {record.name: message for record, message in zip(records, messages, strict=True) if message}


def _problem(record: Record) -> str:
    try:
        record.read()
    except UserError as error:
        return str(error)
    return ""  # Grain would drop a None.
