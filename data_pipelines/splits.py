"""Choosing a split, and the training images whose masks may be used."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path, PureWindowsPath

from data_pipelines.dataset import Dataset, Record
from data_pipelines.errors import UserError, some_of
from data_pipelines.files import read_lines


@dataclass(frozen=True)
class Partition:
    """The training records, in dataset order.

    Attributes:
        labeled: Those whose masks may be used.
        unlabeled: The others, with no way to read their masks, so that none can reach a loss.
        hidden: The unlabelled records with their masks, for scoring only.
    """

    labeled: tuple[Record, ...]
    unlabeled: tuple[Record, ...]
    hidden: tuple[Record, ...]


def select(splits: Mapping[str, tuple[Record, ...]], split: str, setting: str) -> tuple[Record, ...]:
    """The records of `split`, which is a name or a slice of one, such as `val[:40]`."""
    match = re.fullmatch(r"(\w+)(?:\[(-?\d+)?:(-?\d+)?\])?", split.replace(" ", ""))
    if not match or match[1] not in splits:
        raise UserError(
            f"{setting} is {split!r}. It must be one of {', '.join(splits)}, or a slice such as val[:40]."
        )
    records = splits[match[1]][slice(*(int(end) if end else None for end in match.groups()[1:]))]
    if not records:
        cause = "" if splits[match[1]] or match[1] != "hidden" else ", since training uses every mask"
        raise UserError(f"{setting} is {split}, which has no images{cause}. Choose another.")
    return records


def training_on(dataset: Dataset, split: str) -> Dataset:
    """The dataset with `split`, the setting `data.split`, as all that it trains on."""
    if split == "default":
        return dataset
    return replace(dataset, train=select(dataset.splits, split, "data.split"))


def partition(dataset: Dataset, labeled: str, fold: int) -> Partition:
    """Divides `dataset.train`.

    Args:
        labeled: "all", a count ("15"), a share ("1/30" or "0.05", rounded down) or a list file.
        fold: Seeds the draw of a count or share. In one fold, each set holds all the smaller ones.
    """
    names = [record.name for record in dataset.train if record.read_mask is not None]
    count = _count(labeled, len(names))
    chosen = _listed(labeled, names, dataset) if count is None else _drawn(names, count, fold)
    rest = [record for record in dataset.train if record.name not in chosen]
    return Partition(
        labeled=tuple(record for record in dataset.train if record.name in chosen),
        unlabeled=tuple(replace(record, read_mask=None) for record in rest),
        hidden=tuple(record for record in rest if record.read_mask is not None),
    )


def _count(labeled: str, total: int) -> int | None:
    """How many images `labeled` asks for, or None if it is no number."""
    if labeled == "all":
        return total
    try:
        # A share that was computed in Python, such as 1 / 30, arrives as 0.0333...
        number = Fraction(labeled).limit_denominator()
    except (ValueError, ZeroDivisionError):
        return None
    if labeled.strip().isdecimal():
        if 1 <= number <= total:
            return int(number)
    elif 0 < number <= 1:
        return max(1, int(number * total))
    raise UserError(
        f"data.labeled is {labeled}, but {total} training images have masks. "
        f"Give a count from 1 to {total}, or a share above 0 and up to 1, such as 1/30."
    )


def _drawn(names: Sequence[str], count: int, fold: int) -> set[str]:
    # Unlike a random generator's stream, a hash is the same in every version of every library.
    return set(sorted(names, key=lambda name: hashlib.sha256(f"{fold}/{name}".encode()).digest())[:count])


def _listed(labeled: str, names: Sequence[str], dataset: Dataset) -> set[str]:
    path = Path(labeled).expanduser()
    if not path.is_file():
        raise UserError(
            f"data.labeled is {labeled!r}, and there is no such file. "
            "Give all, a count (15), a share (1/30) or the path of a list of images."
        )
    known = {name: name for name in names}
    known = {alias: name for alias, name in dataset.aliases.items() if name in known} | known
    # A line is a record's name, or starts with the picture's path, written with either kind of slash.
    listed = {
        line: known.get(line)
        or known.get(line.rpartition(".")[0])
        or known.get(PureWindowsPath(line.split()[0]).stem)
        for line in read_lines(path)
    }
    if not listed:
        raise UserError(
            f"{path} (data.labeled) is empty. List one training image a line, such as {names[0]}."
        )
    if unknown := [repr(line) for line, name in listed.items() if name is None]:
        raise UserError(
            f"{len(unknown)} of the {len(listed)} lines in {path} (data.labeled) name no training image of "
            f"{dataset.name}: {some_of(unknown, limit=3)}. Check that data.root holds the whole dataset, and "
            f"that the list has one image a line, such as {names[0]}."
        )
    return {name for name in listed.values() if name}
