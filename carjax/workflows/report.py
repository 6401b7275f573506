"""`carjax report`: one self-contained page for one or several runs. It reads only their folders."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from carjax.terminal import counted, percent, score_note
from carjax.workflows.report_curves import group_curves, heat_colors, run_curves
from carjax.workflows.report_pictures import data_url
from carjax.workflows.report_runs import Run, differences, open_runs, repeats, spread, unfair_differences
from data_pipelines.errors import UserError
from data_pipelines.formats import any_path, write_text

_TITLE_END = " · carjax</title>".encode()
_MAX_MATRIX_CLASSES = 40


def report(runs: str | Path | Sequence[str | Path], out: str | Path) -> Path:
    """Writes the page for finished runs to `out`, where only an earlier report is replaced."""
    opened, out = open_runs([runs] if isinstance(runs, str | os.PathLike) else runs), any_path(out)
    if out.exists() and not _is_report(out):
        raise UserError(f"{out} exists and is not a carjax report. Give --out a new file, such as runs.html.")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("carjax.workflows", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": percent, "counted": counted, "spread": lambda x: spread(list(x))}
    page = templates.get_template("report.html").render(
        sections=[_section(run) for run in opened],
        comparison=_comparison(opened) if len(opened) > 1 else None,
        heat=heat_colors(),
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    write_text(out, page)
    return out


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(4096)
    return start.startswith(b"<!doctype html>") and _TITLE_END in start


def _section(run: Run) -> dict[str, Any]:
    confusion, preview = np.array(run.results["confusion"]), run.folder.preview
    pixels = confusion.sum(1)
    return {
        "run": run,
        "note": score_note(run.results),
        "answer": _answer(run),
        "shares": (100 * pixels / max(pixels.sum(), 1)).tolist(),
        "matrix": (100 * confusion / np.maximum(pixels, 1)[:, None]).tolist(),
        "matrix_classes": sorted(np.argsort(-pixels, kind="stable")[:_MAX_MATRIX_CLASSES].tolist()),
        "curves": run_curves(run.metrics),
        "preview": data_url(preview.read_bytes(), "png") if preview.exists() and not run.exhibits else None,
    }


def _answer(run: Run) -> str:
    """To "did the unlabelled data help?"."""
    results = run.results
    if results.get("labels_only"):
        return results["labels_only"]["answer"]
    if results.get("video_model"):
        return "A video model's own steps use only labels. See the report of its key frames' segmenter."
    if results["method"] == "supervised":
        return "This run used none."
    if "estimate" in results or not results["images"]:
        return (
            "This run cannot tell. The model learned from every mask, so none is left to compare it on. "
            "To find out, add a val/ folder with masks and train in another --workdir."
        )
    return (
        "This run cannot tell. It kept no labels-only stage to compare with. "
        "The fair test is a run with --config.method=supervised."
    )


def _comparison(runs: Sequence[Run]) -> dict[str, Any]:
    groups, different = repeats(runs), differences(runs)
    return {
        "groups": groups,
        "differences": [name for name in different if name != "method"],
        "unfair": unfair_differences(runs),
        "classes": [] if "classes" in different else list(runs[0].results["per_class_iou"]),
        "curves": group_curves({name: [run.metrics for run in group] for name, group in groups.items()}),
    }
