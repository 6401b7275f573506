"""`carjax export`."""

from pathlib import Path

from carjax.formats import local_path
from carjax.inference.model_files import write_model
from carjax.workflows.load import load


def export(model: str | Path, out: str | Path, step: int | None = None) -> None:
    """Writes the segmenter of a run, or a copy of an exported one, to the new folder `out`."""
    write_model(load(model, step), local_path(out))
