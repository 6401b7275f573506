"""The carjax format: a folder with `model.safetensors` and `model.json`."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

from carjax.formats import read_json, write_json
from carjax.inference.description import Description
from carjax.inference.model import Model, network_blueprint
from carjax.inference.video_model import as_model
from carjax.networks.weight_files import read_safetensors
from data_pipelines.errors import UserError, some_of


def is_model(folder: Path) -> bool:
    return (folder / "model.json").is_file()


def write_model(model: Model, folder: Path) -> None:
    """The model appears whole or not at all, and nothing is ever written over."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists. Choose a new folder for the model, or remove that one.")
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    # safetensors would scramble an array that is not contiguous.
    arrays = {path: np.ascontiguousarray(x) for path, x in model.variables.arrays.items()}
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
        partial = Path(scratch, "model")
        partial.mkdir()
        (partial / "model.safetensors").write_bytes(safetensors.numpy.save(arrays))
        write_json(partial / "model.json", model.description.to_json())
        if not folder.exists():
            partial.replace(folder)
            return
        # An empty folder stays, since a shell may be in it. The file that marks a model comes last.
        for name in ("model.safetensors", "model.json"):
            shutil.move(partial / name, folder / name)


def read_model(folder: Path) -> Model:
    try:
        description = Description.from_json(read_json(folder / "model.json"))
        shapes = network_blueprint(description).shapes
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder / 'model.json'} is damaged ({error!r}). Export the model again.") from error
    arrays = read_safetensors(folder / "model.safetensors")
    expected = {(path, x.shape) for path, x in shapes.arrays.items()}
    if wrong := sorted({path for path, _ in expected ^ {(path, x.shape) for path, x in arrays.items()}}):
        raise UserError(
            f"model.safetensors and model.json in {folder} disagree on {some_of(wrong, limit=3)}. "
            "Export the model again."
        )
    return as_model(description, shapes.filled_from(arrays))
