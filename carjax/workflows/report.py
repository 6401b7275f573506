"""A finished run's `preview.png` and its self-contained `report.html`."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
import PIL.Image
from matplotlib.figure import Figure

from carjax.formats import write_text
from carjax.inference.model import Model
from carjax.terminal import percent
from carjax.training.metrics_log import read_metrics
from carjax.training.run_folder import RunFolder
from data_pipelines.dataset import Record, even_sample

_PREVIEW_ROWS = 4
_TILE_WIDTH = 384


def write_report(run: RunFolder, results: dict[str, Any], model: Model, scored: Sequence[Record]) -> None:
    _preview(model, even_sample(scored, _PREVIEW_ROWS)).save(run.preview)
    pictures = {"curves": _curves(read_metrics(run.metrics)), "preview": run.preview.read_bytes()}
    templates = jinja2.Environment(loader=jinja2.PackageLoader("carjax.workflows", "."), autoescape=True)
    page = templates.get_template("report.html").render(
        name=run.path.resolve().name,
        results=results,
        colors=model.classes.colors,
        pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        percent=percent,
    )
    write_text(run.report, page)


def _preview(model: Model, records: Sequence[Record]) -> PIL.Image.Image:
    """Rows of image, truth and prediction. Ignored pixels are white."""
    palette = np.full((256, 3), 255, np.uint8)
    palette[: len(model.classes)] = model.classes.colors
    rows = []
    for record in records:
        image, mask = record.read()
        row = PIL.Image.fromarray(np.hstack([image, palette[mask], palette[model.predict(image)]]))
        size = 3 * _TILE_WIDTH, max(1, image.shape[0] * _TILE_WIDTH // image.shape[1])
        rows.append(np.asarray(row.resize(size, PIL.Image.Resampling.BOX)))
    return PIL.Image.fromarray(np.vstack(rows))


def _curves(rows: list[dict[str, Any]]) -> bytes:
    names = dict.fromkeys(name for row in rows for name in row)
    panels = {title: [name for name in names if name.endswith(title.lower())] for title in ("Loss", "mIoU")}
    panels = {title: shown for title, shown in panels.items() if shown}
    figure, png = Figure(figsize=(11, 3.5), layout="constrained"), io.BytesIO()
    for axes, (title, shown) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for name in shown:
            axes.plot(
                *np.transpose([(row["step"], row[name]) for row in rows if name in row]), ".-", label=name
            )
        axes.set(xlabel="step", title=title)
        axes.legend(frameon=False, loc="lower right" if title == "mIoU" else "upper right")
    figure.savefig(png, format="png")
    return png.getvalue()
