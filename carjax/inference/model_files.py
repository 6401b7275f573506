"""The carjax format: a folder with `model.safetensors` and `model.json`."""

from pathlib import Path

import numpy as np
import safetensors.numpy

from carjax.inference.description import Description
from carjax.inference.model import Model, network_blueprint
from carjax.inference.video_model import as_model
from carjax.networks.weight_files import read_safetensors
from data_pipelines.errors import UserError, some_of
from data_pipelines.formats import read_json, write_bytes, write_json, written_whole


def is_model(folder: Path) -> bool:
    return (folder / "model.json").is_file()


def write_model(model: Model, folder: Path) -> None:
    # safetensors would scramble an array that is not contiguous.
    arrays = {path: np.ascontiguousarray(x) for path, x in model.variables.arrays.items()}
    with written_whole(folder) as partial:
        partial.mkdir()
        write_bytes(partial / "model.safetensors", safetensors.numpy.save(arrays))
        write_json(partial / "model.json", model.description.to_json())
        # The same description and the same bytes predict the same, so there is no need to run it.
        copy = read_model(partial)
        if copy.description != model.description or any(
            np.asarray(x).tobytes() != arrays[path].tobytes() for path, x in copy.variables.arrays.items()
        ):
            raise UserError(f"The model did not read back as it was written to {folder}. Try another disk.")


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
