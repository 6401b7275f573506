"""Settling the classes of a folder, and what stands for each in its masks."""

import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from data_pipelines.dataset import IGNORE, Classes, Color
from data_pipelines.errors import UserError, some_of
from data_pipelines.masks import COLOR_TOLERANCE, Encoding, nearest
from data_pipelines.sources.folder.discovery import discover, palette_of
from data_pipelines.sources.folder.labelme import IGNORED, UNPAINTED
from data_pipelines.sources.folder.survey import Kind, Survey
from data_pipelines.sources.folder.table import MAX_VALUE, Row

_GOLDEN_TURN = 0.381966  # Hues this far apart never come round to the same place.
# Saturations and brightnesses, which tell apart the hues that come close.
_SHADES = ((0.8, 0.95), (0.9, 0.6), (0.4, 1.0), (0.5, 0.4))


@dataclass(frozen=True)
class Legend:
    """The classes, and the class number or IGNORE for each value, colour and Labelme label."""

    classes: Classes
    encoding: Encoding
    labels: Mapping[str, int]


def with_one_white(surveys: Sequence[Survey], table: Sequence[Row] | None) -> list[Survey]:
    """White is 1, 255 or 65535 by a file's depth. This gives it the value that the rest of the set uses."""
    known = _values([survey for survey in surveys if survey.kind != Kind.BILEVEL])
    if MAX_VALUE not in {row.value for row in table or ()} and (table or 255 in known):
        surveys = [_renumbered(survey, MAX_VALUE, 255) for survey in surveys]
        known = {255 if value == MAX_VALUE else value for value in known}
    objects = known - {0} or {row.value for row in table or () if row.value and not row.ignored}
    white = min(objects) if len(objects) == 1 else 1
    return [_renumbered(survey, 1, white) if survey.kind == Kind.BILEVEL else survey for survey in surveys]


def make_legend(surveys: Sequence[Survey], table: Sequence[Row] | None) -> Legend:
    """From `table`, or without one from the masks alone."""
    rows = discover(surveys) if table is None else _with_values(table, surveys)
    kept = [row for row in rows if not row.ignored]
    _check_count(kept, "The masks hold" if table is None else "classes.csv lists")
    shown = {value: color for survey in surveys for value, color in palette_of(survey).items()}

    def color_of(row: Row) -> Color:
        return row.color or _display_color(row.value or 0, shown)

    # Ignored rows come first, so that a class wins a colour that it shares with one.
    numbered = [(row, IGNORE) for row in rows if row.ignored] + [(row, n) for n, row in enumerate(kept)]
    values = {row.value: number for row, number in numbered if row.value is not None}
    if values and _values(surveys) - {0} != {255}:
        values.setdefault(255, IGNORE)
    own = tuple(row.value for row in kept if row.value is not None)
    return Legend(
        Classes(
            tuple(row.name for row in kept),
            tuple(map(color_of, kept)),
            None if own == tuple(range(len(own))) else own,
        ),
        Encoding(values, {color_of(row): number for row, number in numbered}),
        _labels(numbered, surveys),
    )


def _with_values(table: Sequence[Row], surveys: Sequence[Survey]) -> list[Row]:
    """Fills in the values that the masks use, where the table leaves them unsaid."""
    rows = list(table)
    if rows and rows[0].value is None and (rows[0].color is None or _hold_row_numbers(surveys, rows)):
        rows = [replace(row, value=number) for number, row in enumerate(rows)]
    if sorted(row.value or 0 for row in rows) == [0, 1] and _values(surveys) - {0} == {255}:
        rows = [replace(row, value=255) if row.value else row for row in rows]
    return rows


def _hold_row_numbers(surveys: Sequence[Survey], rows: Sequence[Row]) -> bool:
    """Whether grey and palette files count the rows of a table of colours, rather than show the colours."""
    unexplained = False
    for survey in surveys:
        if survey.kind not in (Kind.COLOR, Kind.SHAPES) and not survey.blurred:
            matches, distances = nearest(survey.colors, [row.color for row in rows if row.color])
            listed = distances <= (COLOR_TOLERANCE if survey.kind == Kind.PALETTE else 0)
            if survey.kind == Kind.PALETTE and (listed & (matches != survey.values)).any():
                return False
            unexplained |= bool((~listed & survey.solid & (survey.values < len(rows))).any())
    return unexplained


def _labels(numbered: Sequence[tuple[Row, int]], surveys: Sequence[Survey]) -> dict[str, int]:
    labels = {IGNORED: IGNORE} | {row.name: number for row, number in numbered}
    drawn = {label for survey in surveys for label in survey.labels}
    # What no shape covers is the class called background, or else the first, if nobody draws that.
    rest = [number for row, number in numbered if row.name.strip("_").lower() == "background"]
    rest += [number for row, number in numbered if (row.value or number) == 0 and row.name not in drawn]
    if drawn and not rest:
        raise UserError(
            "classes.csv has no class for what no Labelme shape covers. Add one called background."
        )
    return labels | {UNPAINTED: rest[0]} if drawn else labels


def _check_count(kept: Sequence[Row], subject: str) -> None:
    names = [row.name for row in kept]
    if len(kept) < 2:
        raise UserError(
            f"{subject} fewer than two classes ({some_of(names) or 'none'}), so there is nothing to tell "
            "apart. Label the background and at least one kind of object."
        )
    if len(kept) > IGNORE:
        raise UserError(
            f"{subject} more classes than the {IGNORE} that a model can have: {some_of(names)}. "
            "Merge some. If the masks number single objects, give all objects of a kind one value."
        )


def _values(surveys: Sequence[Survey]) -> set[int]:
    stored = (survey for survey in surveys if survey.kind not in (Kind.COLOR, Kind.SHAPES))
    return {value for survey in stored for (value,) in survey.meant(by_color=False)}


def _renumbered(survey: Survey, old: int, new: int) -> Survey:
    return replace(survey, values=np.where(survey.values == old, new, survey.values))


def _display_color(value: int, shown: Mapping[int, Sequence[int]]) -> Color:
    """The colour that the user's palettes show for `value`, unless it is only that grey."""
    color = shown.get(value, (value,) * 3)
    if value and set(color) == {value}:
        rgb = colorsys.hsv_to_rgb((value - 1) * _GOLDEN_TURN % 1, *_SHADES[(value - 1) // 3 % len(_SHADES)])
        color = [round(255 * part) for part in rgb]
    return color[0], color[1], color[2]
