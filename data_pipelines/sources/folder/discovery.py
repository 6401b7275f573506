"""Finding the classes in the masks, where there is no classes.csv."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data_pipelines.dataset import IGNORE
from data_pipelines.errors import UserError, some_of
from data_pipelines.files import natural_order
from data_pipelines.masks import COLOR_TOLERANCE
from data_pipelines.sources.folder.labelme import IGNORED, UNPAINTED
from data_pipelines.sources.folder.survey import BLUR, Kind, Mark, Survey
from data_pipelines.sources.folder.table import Row


def discover(surveys: Sequence[Survey]) -> list[Row]:
    """The table that the user might have written."""
    painted = [survey for survey in surveys if survey.kind != Kind.SHAPES]
    by_color = _are_colored(painted)
    marks = _marks([survey for survey in painted if by_color or survey.kind != Kind.COLOR], by_color)
    if len(marks) != 2 and (blurred := [survey.path for survey in painted if survey.blurred]):
        raise UserError(
            f"{some_of(blurred, limit=3)}: JPEG or smooth resizing has blurred the classes, and they are not "
            "plainly two. List them in classes.csv, or export the masks again as PNG, resized only with "
            "nearest-neighbour sampling."
        )
    if by_color:
        void = {color for survey in painted for value, color in palette_of(survey).items() if value == IGNORE}
        rows = [Row(f"#{r:02x}{g:02x}{b:02x}", None, (r, g, b), (r, g, b) in void) for r, g, b in marks]
    else:
        rows = [Row(f"class {value}", value, ignored=value == IGNORE) for (value,) in marks]
    if len(rows) <= 2:  # Then 255 is the object.
        rows = [replace(row, ignored=False) for row in rows]
    return _with_labels(rows, surveys) if len(painted) < len(surveys) else rows


def palette_of(survey: Survey) -> dict[int, Mark]:
    """The colour of each index that a palette file uses."""
    if survey.kind != Kind.PALETTE or survey.blurred:
        return {}
    return dict(zip(survey.values.tolist(), map(tuple, survey.colors.tolist()), strict=True))


def _are_colored(surveys: Sequence[Survey]) -> bool:
    greys = [survey for survey in surveys if survey.kind in (Kind.GREY, Kind.BILEVEL)]
    others = [survey for survey in surveys if survey.kind not in (Kind.GREY, Kind.BILEVEL)]
    if not set(_marks(greys, True)) <= set(_marks(others, True)):
        return False  # Greys that no other file shows are ids.
    palettes = [palette_of(survey) for survey in surveys]
    entries = {entry for palette in palettes for entry in palette.items()}
    # A program that builds a palette for each file gives one colour several indices.
    are_distinct = all(len(set(palette.values())) == len(palette) for palette in palettes)
    are_shuffled = are_distinct and len({color for _, color in entries}) < len(entries)
    return are_shuffled or any(survey.kind == Kind.COLOR for survey in surveys)


def _marks(surveys: Sequence[Survey], by_color: bool) -> list[Mark]:
    """The marks of all files, in order. Two that are close are one, unless some file holds both."""
    marks: set[Mark] = set()
    for survey in sorted(surveys, key=lambda survey: survey.blurred):
        reach = BLUR if survey.blurred else COLOR_TOLERANCE if by_color else 0
        own = set(survey.meant(by_color))
        others = np.array(list(marks - own))
        marks |= {m for m in own - marks if not len(others) or abs(others - m).max(axis=1).min() > reach}
        if len(marks) > 4 * IGNORE:  # Far too many already, and comparing more would take minutes.
            break
    return sorted(marks)


def _with_labels(rows: Sequence[Row], surveys: Sequence[Survey]) -> list[Row]:
    """Names the classes after Labelme's labels. Painted masks beside them must have the same order."""
    labels = {label for survey in surveys for label in survey.labels} - {UNPAINTED, IGNORED, "background"}
    names = ["background", *sorted(labels, key=natural_order)]
    values = [row.value for row in rows if not row.ignored]
    if set(values) <= set(range(len(names))):
        return [Row(name, value) for value, name in enumerate(names)]
    if len(values) == len(names) == 2:
        return [replace(row, name=name) for row, name in zip(rows, names, strict=False)]
    raise UserError(
        f"Nothing says which of Labelme's labels ({some_of(names)}) goes with which class of the painted "
        f"masks ({some_of([row.name for row in rows])}). List the names and values in classes.csv."
    )
