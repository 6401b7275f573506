"""A user's folder, read with the classes and the white level that a model already has."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from carjax.inference.description import Description
from data_pipelines.dataset import IGNORE, Classes, Dataset, Mask, Record
from data_pipelines.errors import UserError, some_of
from data_pipelines.problems import refuse
from data_pipelines.sources.folder import ADDING_VIDEO
from data_pipelines.sources.folder.legend import make_legend, with_one_white
from data_pipelines.sources.folder.matching import Match, match
from data_pipelines.sources.folder.report import Report
from data_pipelines.sources.folder.split import read_split, record
from data_pipelines.sources.folder.survey import Kind, Survey
from data_pipelines.sources.folder.table import Row, read_table


def open_for(model: Description, root: Path) -> Dataset:
    """Its scored split is `val`, or without that folder `train`."""
    report, prefixes = Report(), {"train": ""} | ({"val": "val/"} if (root / "val").is_dir() else {})
    splits = {name: read_split(root / prefix, report) for name, prefix in prefixes.items()}
    surveys = [label.survey for split in splits.values() for label in split.labels.values()]
    has_table = (root / "classes.csv").exists()
    table = read_table(root / "classes.csv", report) if has_table else _table_of(model.classes, surveys)
    refuse(report.problems, str(root))

    surveys = with_one_white(surveys, table)
    legend, readers = make_legend(surveys, table), {}
    numbers = _model_numbers(legend.classes.names, model.classes.names, root)
    for survey in surveys:
        with report.catching():
            readers[survey.path] = partial(_read, match(survey, legend), numbers)
    refuse(report.problems, f"{root}, read with the classes {some_of(legend.classes.names)},")

    def records(name: str) -> Iterator[Record]:
        for picture in splits[name].chosen:
            if (label := splits[name].labels.get(picture)) or name == "train":
                read_mask = readers[label.survey.path] if label else None
                yield record(picture, prefixes[name], model.white_level, read_mask)

    def list_frames() -> Iterator[Record]:
        for name, split in splits.items():
            others = (picture for picture in split.neighbours() if picture not in split.labels)
            yield from (record(picture, prefixes[name], model.white_level) for picture in others)

    listed = {name: tuple(records(name)) for name in splits}
    return Dataset(
        "folder",
        model.classes,
        listed["train"],
        listed,
        scored_split=list(listed)[-1],
        list_frames=list_frames,
        frames_download=ADDING_VIDEO,
        white_level=model.white_level,
    )


def _table_of(classes: Classes, surveys: Sequence[Survey]) -> list[Row]:
    """Where a model stores no values, its masks may have held class numbers or colours. These tell which."""
    by_value = classes.values or all(survey.kind in (Kind.GREY, Kind.BILEVEL) for survey in surveys)
    values = (classes.values or range(len(classes))) if by_value else [None] * len(classes)
    rows = list(map(Row, classes.names, values, classes.colors))
    if by_value and len(rows) > 2 and IGNORE not in values:  # Even if all other pixels are 0.
        rows.append(Row("", IGNORE, ignored=True))
    return rows


def _model_numbers(names: Sequence[str], own: Sequence[str], root: Path) -> np.ndarray:
    """The model's number for each of the folder's classes, which are matched by name."""
    if unknown := [name for name in names if name not in own]:
        raise UserError(
            f"{root / 'classes.csv'} lists {some_of(unknown)}, but the model predicts {some_of(own)}. "
            "Use the model's names, or write yes under ignore."
        )
    numbers = np.full(IGNORE + 1, IGNORE, np.uint8)
    numbers[: len(names)] = [own.index(name) for name in names]
    return numbers


def _read(found: Match, numbers: np.ndarray) -> Mask:
    return numbers[found.read()]
