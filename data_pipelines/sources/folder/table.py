"""Reading classes.csv, as people and spreadsheets write it."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from data_pipelines import files
from data_pipelines.dataset import Color
from data_pipelines.errors import UserError
from data_pipelines.sources.folder.report import Report

MAX_VALUE = 2**16 - 1
"""The largest value that a PNG file, and so a predicted mask, can hold."""

_HEADINGS = {  # Where a table has two spellings of a column, the earlier one counts.
    "name": ("name", "classname", "class", "label"),
    "value": ("value", "pixelvalue", "id", "classid", "index"),
    "r": ("r", "red"),
    "g": ("g", "green"),
    "b": ("b", "blue"),
    "ignore": ("ignore", "ignored"),
}
_YES, _NO = ("yes", "y", "true", "1", "x"), ("", "no", "n", "false", "0")


@dataclass(frozen=True)
class Row:
    """A class, or with `ignored` what counts as none, and what stands for it in the masks."""

    name: str
    value: int | None = None
    color: Color | None = None
    ignored: bool = False


def read_table(path: Path, report: Report) -> list[Row]:
    """The rows below the header, which may come after a title."""
    text = files.read_text(path)
    try:
        readings = [
            list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
            for delimiter in ",;\t|"
        ]
    except csv.Error as error:
        raise UserError(f"{path} is not a table ({error}). Save it as CSV.") from error
    headers = [(_columns(cells), lines, index) for lines in readings for index, cells in enumerate(lines)]
    columns, lines, start = max(headers, key=lambda header: len(header[0]), default=({}, [], 0))
    if not columns or len(columns.keys() & set("rgb")) in (1, 2):
        raise UserError(f"{path} has no header that can be read. Start it with name,value or name,r,g,b.")
    if not columns.keys() & {"value", "r"}:
        _refuse_unread_numbers(path, lines[start:], columns.values())
    rows: list[Row] = []
    for line, cells in enumerate(lines[start + 1 :], start + 2):
        named = {key: cells[index].strip() if index < len(cells) else "" for key, index in columns.items()}
        if any(named.values()):
            with report.catching():
                rows.append(_row(named, rows, f"{path}, line {line}"))
    return rows


def _columns(cells: Sequence[str]) -> dict[str, int]:
    """Where each known column is, if `cells` can be the header."""
    headings = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
    columns = {
        key: headings.index(spelling)
        for key, spellings in _HEADINGS.items()
        for spelling in reversed(spellings)
        if spelling in headings
    }
    return columns if "name" in columns else {}


def _refuse_unread_numbers(path: Path, lines: Sequence[Sequence[str]], known: Collection[int]) -> None:
    """Names alone stand for the values 0, 1, 2 and so on, but not if another column may say otherwise."""
    for index, (heading, *cells) in enumerate(zip_longest(*lines, fillvalue="")):
        if index not in known and any(re.match(r"[\d#(]", cell) for cell in cells):
            raise UserError(f"{path}: the column {heading!r} is unknown. Call it value, or give r,g,b.")


def _row(cells: dict[str, str], earlier: Sequence[Row], place: str) -> Row:
    def number(key: str, largest: int) -> int:
        match = re.fullmatch(r"\+?(\d{1,9})(?:[.,]00?)?", cells[key])  # But 1.000 may mean a thousand.
        if match is None or int(match[1]) > largest:
            raise UserError(f"{place}: {key} is {cells[key]!r}. Give a whole number from 0 to {largest}.")
        return int(match[1])

    if not cells["name"]:
        raise UserError(f"{place}: the name is missing. Add one, or remove the row.")
    if (ignore := cells.get("ignore", "").lower()) not in _YES + _NO:
        raise UserError(f"{place}: ignore is {ignore!r}. Write yes, or leave it empty.")
    row = Row(
        " ".join(cells["name"].split()),
        number("value", MAX_VALUE) if "value" in cells else None,
        (number("r", 255), number("g", 255), number("b", 255)) if "r" in cells else None,
        ignore in _YES,
    )
    # Beside values, colours only display, and ignored rows often share black.
    for key in ("name", "value" if "value" in cells else "color"):
        own = getattr(row, key)
        if own is not None and any(
            getattr(o, key) == own and not (o.ignored and row.ignored) for o in earlier
        ):
            raise UserError(f"{place}: {own} is listed twice. Give each class its own.")
    return row
