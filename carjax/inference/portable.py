"""The formats that run without carjax: StableHLO and ONNX."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import jax
import numpy as np

from carjax.inference.fixed_size import Results, predictor
from carjax.inference.model import Model
from data_pipelines.errors import UserError
from data_pipelines.formats import FORMAT_VERSION, write_json, written_whole
from data_pipelines.sources import scenes

Predictor = Callable[[Any], Results]

# Shares of the pixels. Masks get more room, since rounding decides the many ties of a barely trained model.
_SAME_CLASS, _SAME_CONFIDENCE = 0.99, 0.999
_CONFIDENCE_STEPS = 2  # Of 255. Both sides round, and OpenCV interpolates in fixed point.


def write_portable(model: Model, out: Path, format: str, size: tuple[int, int]) -> float:
    """Keeps the export only if it predicts as `model` does in float32, and says on how many pixels."""
    model = Model(replace(model.description, precision="float32"), model.variables)
    function, classes = predictor(model, size), model.classes
    images = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *size, 3), np.uint8)
    about = {
        "size": size,
        "classes": classes.names,
        "colors": classes.colors,
        "values": classes.values or list(range(len(classes))),
        "white_level": model.description.white_level,
    }
    with written_whole(out) as partial:
        same, near = _agreement(model, WRITERS[format](function, images, about, partial), size)
        if same < _SAME_CLASS or near < _SAME_CONFIDENCE:
            raise UserError(
                f"The {format} export has the model's class on {same:.2%} of the pixels and its confidence "
                f"on {near:.2%}, so {out} was not written. That is a fault of carjax or of the runtime. "
                "Use another --format."
            )
    return same


def _write_stablehlo(function: Predictor, images: Any, about: dict[str, Any], folder: Path) -> Predictor:
    exported = jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "rocm", "tpu"))(images)
    folder.mkdir()
    (folder / "model.stablehlo").write_bytes(exported.serialize())
    write_json(folder / "about.json", about)
    return jax.export.deserialize(bytearray((folder / "model.stablehlo").read_bytes())).call


def _write_onnx(function: Predictor, images: Any, about: dict[str, Any], path: Path) -> Predictor:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or else onnxruntime reports to its makers.
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        raise UserError("The format onnx needs two more packages: pip install onnx onnxruntime") from error
    from carjax.inference.onnx_graph import to_onnx

    graph = to_onnx(function, "images", images)
    entries = {"format_version": FORMAT_VERSION} | about
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in entries.items()})
    path.write_bytes(graph.SerializeToString())
    onnx.checker.check_model(path)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda batch: dict(zip(names, session.run(names, {"images": batch}), strict=True))


WRITERS = {"stablehlo": _write_stablehlo, "onnx": _write_onnx}
"""Each writes its format, and returns what it then reads back from the disk."""


def _agreement(model: Model, exported: Predictor, size: tuple[int, int]) -> tuple[float, float]:
    """Confidence counts too, since a model may well see a single class in these generated pictures."""
    records = scenes.load().train
    images = np.stack([cv2.resize(records[place].read_image(), size[::-1]) for place in (0, -1)])
    masks, confidence = np.stack([model.predict_with_confidence(image) for image in images], 1)
    results = jax.device_get(exported(images))
    is_near = abs(results["confidence"].astype(int) - confidence) <= _CONFIDENCE_STEPS
    return float(np.mean(results["masks"] == masks)), float(is_near.mean())
