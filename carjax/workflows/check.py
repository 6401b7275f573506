"""`carjax check`. It needs no JAX, and so starts at once."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Column, Table

from carjax import terminal
from data_pipelines.checks import Reading, readings, warn_of_damaged
from data_pipelines.dataset import IGNORE, Dataset, Record, even_sample
from data_pipelines.errors import UserError
from data_pipelines.problems import refuse
from data_pipelines.sources import open_given

_FRAME_SAMPLE = 200

_Splits = Mapping[str, Sequence[tuple[Record, Reading]]]


def check(data: str | Path) -> None:
    """Decodes all that training and scoring would, and prints what it found.

    Raises:
        UserError: Listing everything that would stop training.
    """
    problems: list[str] = []
    dataset = open_given(data, problems=problems)
    try:
        frames = dataset.frames()
    except UserError as error:
        frames = ()
        problems.append(str(error))
    splits = {name: _read(name, records) for name, records in dataset.splits.items() if records}
    sampled = _read("frames", even_sample(frames, _FRAME_SAMPLE))
    found = [pair for pairs in (*splits.values(), sampled) for pair in pairs]
    problems += [reading.problem for record, reading in found if reading.problem and record.read_mask]
    unlabeled = [reading.problem for record, reading in found if not record.read_mask]
    damaged = [problem for problem in unlabeled if problem]
    if len(damaged) == len(unlabeled):  # Training refuses this too.
        problems += damaged

    console = Console(markup=False, highlight=False, emoji=False)
    console.print(_splits_table(splits))
    if any(reading.counts is not None for _, reading in found):
        console.print(_classes_table(dataset, splits))
    lines = list(dataset.notes)
    if frames:
        lines.append(f"Clips use {len(frames):,} more video frames, of which {len(sampled):,} were checked.")
    console.print("\n".join(lines), soft_wrap=True)
    refused = dict.fromkeys(problems)
    warn_of_damaged([problem for problem in damaged if problem not in refused], len(unlabeled))
    refuse(list(refused), str(data), in_full=True)
    console.print(f"{data} is ready for training.", soft_wrap=True)


def _read(name: str, records: Sequence[Record]) -> list[tuple[Record, Reading]]:
    with terminal.progress_bar() as bar:
        tracked = bar.track(readings(records), len(records), description=f"Reading {name}")
        return list(zip(records, tracked, strict=True))


def _splits_table(splits: _Splits) -> Table:
    counts = (Column(name, justify="right") for name in ("Labelled", "Unlabelled", "Videos"))
    table = Table("Split", *counts, "Width x height")
    for name, pairs in splits.items():
        labeled = sum(reading.counts is not None for _, reading in pairs)
        sizes = Counter(reading.size for _, reading in pairs if reading.size)
        videos = {record.video for record, _ in pairs} - {None}
        table.add_row(
            name, *(f"{x:,}" for x in (labeled, sizes.total() - labeled, len(videos))), _sizes(sizes)
        )
    return table


def _sizes(sizes: Counter[tuple[int, ...]]) -> str:
    def shown(size: tuple[int, ...]) -> str:
        return f"{size[1]}x{size[0]}"

    if len(sizes) <= 1:
        return "".join(map(shown, sizes))
    smallest, largest = min(sizes, key=math.prod), max(sizes, key=math.prod)
    [(commonest, count)] = sizes.most_common(1)
    return f"{len(sizes):,} sizes, {shown(smallest)} to {shown(largest)}; {count:,} of {shown(commonest)}"


def _classes_table(dataset: Dataset, splits: _Splits) -> Table:
    """For each split, a class's share of all the masks' pixels, and how many masks show it."""
    columns = {"Class": [*dataset.classes.names, "(ignored)"]}
    for name, pairs in splits.items():
        if found := [reading.counts for _, reading in pairs if reading.counts is not None]:
            counts = np.array(found)[:, [*range(len(dataset.classes)), IGNORE]]
            columns[f"{name}\npixels"] = [_percent(share) for share in counts.sum(0) / counts.sum()]
            columns[f"{name}\nmasks"] = [f"{count:,}" for count in np.count_nonzero(counts, axis=0)]
    numbers = (Column(heading, justify="right") for heading in list(columns)[1:])
    table = Table(Column("Class", overflow="fold"), *numbers)
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    return table


def _percent(share: float) -> str:
    return "<0.01%" if 0 < share < 0.0001 else f"{share:.2%}"
