"""The curves of a report."""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np

from carjax.workflows.report_pictures import data_url

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Rows = Sequence[dict[str, Any]]

# The logged names that end alike share a panel.
_PANELS = {"loss": "Losses", "miou": "Pseudo labels against hidden masks, mIoU", "share": "Shares of pixels"}
_MAX_MARKERS = 30


def run_curves(rows: Rows) -> str | None:
    """All of one run's curves, with a line where a stage begins."""
    names = sorted({name for row in rows for name in row})
    panels = {title: [name for name in names if name.endswith(end)] for end, title in _PANELS.items()}
    if not (panels := {title: shown for title, shown in panels.items() if shown}):
        return None
    ends = {row["stage"]: row["step"] for row in rows}
    figure = _figure()
    for axes, title in zip(
        figure.subplots(1, len(panels), squeeze=False, sharex=True)[0], panels, strict=True
    ):
        for name in panels[title]:
            _plot(axes, rows, name, label=name)
        for stage, start in zip(list(ends)[1:], ends.values(), strict=False):
            axes.axvline(start, color="0.5", linestyle=":", label=f"{stage} begins")
        _finish(axes, title)
    return _as_url(figure)


def group_curves(groups: Mapping[str, Sequence[Rows]]) -> str:
    """The loss that all methods share, with one colour for each group of runs."""
    figure = _figure()
    axes = figure.subplots()
    for number, (label, runs) in enumerate(groups.items()):
        for index, rows in enumerate(runs):
            _plot(axes, rows, "supervised_loss", color=f"C{number}", label=None if index else label)
    _finish(axes, "Loss on the labelled pictures")
    return _as_url(figure)


def heat_colors() -> list[list[int]]:
    """256 RGB colours, from cold to hot."""
    return matplotlib.colormaps["inferno"](np.arange(256), bytes=True)[:, :3].tolist()


def _figure() -> "Figure":
    from matplotlib.figure import Figure  # Only now, so that training does not wait for it.

    return Figure(figsize=(12, 4), layout="constrained")


def _plot(axes: "Axes", rows: Rows, name: str, **style: Any) -> None:
    steps, values = ([row[key] for row in rows if name in row] for key in ("step", name))
    axes.plot(steps, values, marker="." if len(steps) <= _MAX_MARKERS else "", linewidth=1.2, **style)


def _finish(axes: "Axes", title: str) -> None:
    axes.set(xlabel="step", title=title)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3, fontsize="small", frameon=False)


def _as_url(figure: "Figure") -> str:
    # Without a fixed salt and date, the same curves would give another file each time.
    with matplotlib.rc_context({"svg.hashsalt": "carjax"}):
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return data_url(file.getvalue(), "svg+xml")
