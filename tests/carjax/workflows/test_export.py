import json
import os
import sys
from dataclasses import replace

import cv2
import jax
import numpy as np
import pytest

import carjax
from carjax.inference import portable
from carjax.inference.description import Description
from carjax.inference.model import Model, network_blueprint
from carjax.inference.model_files import write_model
from carjax.inference.onnx_graph import to_onnx
from carjax.inference.plain import plain
from carjax.networks.propagation import VideoArchitecture
from carjax.networks.segmenter import PREPROCESSING, Architecture
from data_pipelines.dataset import Classes
from data_pipelines.sources import scenes

SIZE = (45, 70)
CLASSES = Classes(("<b>", "café", "road"), ((0, 0, 0), (1, 2, 3), (9, 9, 9)), (0, 100, 200))
ABOUT = {
    "format_version": 1,
    "size": list(SIZE),
    "classes": ["<b>", "café", "road"],
    "colors": [[0, 0, 0], [1, 2, 3], [9, 9, 9]],
    "values": [0, 100, 200],
    "white_level": None,
}
RESNET = Architecture("resnet_tiny", 3, output_stride=16)
# Between them: every head, padding, both of OpenCV's roundings, windows, and attention in several blocks.
MODELS = {
    "deeplab": (replace(RESNET, layout="caffe", preprocessing=PREPROCESSING["caffe_bgr"]), {}),
    "pspnet": (
        replace(RESNET, head="pspnet", head_relu=False, output_stride=8),
        {"resize": 0.7, "window": 32},
    ),
    "dpt": (Architecture("dinov2_tiny", 3, "dpt", patch_size=8), {"resize": 0.5, "size": (46, 70)}),
    "light": (Architecture("dinov2_tiny", 3, "light", patch_size=3), {}),
    "scales": (replace(RESNET, output_stride=8), {"scales": (0.75, 1.33), "window": 80}),
}


def saved(folder, architecture=RESNET, **options):
    """A model with random weights, whose classes take turns within a picture."""
    description = Description(architecture, CLASSES, "folder", "full", "float32", **{"size": SIZE} | options)
    shapes, rng = network_blueprint(description).shapes, np.random.default_rng(0)

    def random(path, shape):
        x = rng.normal(size=shape).astype(np.float32)
        if path.endswith("kernel"):
            return (x - x.mean(-2, keepdims=True)) / np.float32(np.prod(shape[:-1]) ** 0.5)
        return 0.01 * x + np.float32(path.endswith(("scale", "var")))

    arrays = {path: random(path, x.shape) for path, x in shapes.arrays.items()}
    write_model(Model(description, shapes.filled_from(arrays)), folder)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("export") / "model")


def assert_predicts_as(folder, run, size, batch):
    """On other pictures, and at another batch size, than the export's own check."""
    images = np.stack([cv2.resize(x.read_image(), size[::-1]) for x in scenes.load().splits["val"][:batch]])
    original, results = carjax.load(folder), run(images)
    masks, confidence = np.stack([original.predict_with_confidence(image) for image in images], 1)
    assert len(np.unique(masks)) > 1
    assert results["masks"].dtype == results["confidence"].dtype == np.uint8
    assert np.mean(results["masks"] == masks) >= 0.999
    assert abs(results["confidence"].astype(int) - confidence).max() <= 2


@pytest.mark.parametrize("name", MODELS)
def test_onnx_predicts_as_carjax_does(name, tmp_path):
    architecture, options = MODELS[name]
    size = options.get("size", SIZE)
    carjax.export(saved(tmp_path / "model", architecture, **options), tmp_path / "a.onnx", format="onnx")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    import onnxruntime  # Only now that it keeps off the network.

    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    stored = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert stored == ABOUT | {"size": list(size)}
    names = ["masks", "confidence"]
    for batch in (1, 3):
        assert_predicts_as(
            tmp_path / "model",
            lambda x: dict(zip(names, session.run(names, {"images": x}), strict=True)),
            size,
            batch,
        )


@pytest.mark.parametrize("name", ["pspnet", "light"])
def test_stablehlo_predicts_as_carjax_does(name, tmp_path):
    architecture, options = MODELS[name]
    folder = saved(tmp_path / "model", architecture, **options | {"size": (20, 20)})
    carjax.export(folder, tmp_path / "out", format="stablehlo", size=SIZE)
    assert json.loads((tmp_path / "out/about.json").read_text()) == ABOUT
    exported = jax.export.deserialize(bytearray((tmp_path / "out/model.stablehlo").read_bytes()))
    assert {"cpu", "cuda", "tpu"} <= set(exported.platforms)
    assert "LayoutConstraint" not in exported.mlir_module()
    assert_predicts_as(folder, lambda x: jax.device_get(exported.call(x)), SIZE, batch=3)


@pytest.mark.parametrize("wrong", ["masks", "confidence"])
def test_an_export_that_disagrees_is_not_kept(model, wrong, tmp_path, monkeypatch):
    original = carjax.load(model)

    def write(function, images, about, path):
        def run(batch):
            masks, confidence = np.stack([original.predict_with_confidence(x) for x in batch], 1)
            results = {"masks": masks, "confidence": confidence}
            results[wrong][:, 0] ^= 8
            return results

        path.write_text("a graph")
        return run

    monkeypatch.setitem(portable.WRITERS, "onnx", write)
    with pytest.raises(carjax.UserError, match=r"on 97\.78%.*was not written"):
        carjax.export(model, tmp_path / "a.onnx", format="onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", ["carjax", "stablehlo", "onnx"])
def test_nothing_is_written_over(model, format, tmp_path):
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    for out in (tmp_path, tmp_path / "mine", tmp_path / "link"):
        with pytest.raises(carjax.UserError, match="already exists"):
            carjax.export(model, out, format=format)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "mine"]
    assert (tmp_path / "mine").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "tflite"}, "--format"),
        ({"size": SIZE}, "any size"),
        ({"format": "onnx", "size": (0, 5)}, "two whole numbers"),
        ({"format": "onnx", "size": 512}, "two whole numbers"),
        ({"format": "onnx", "size": (20_000, 20_000)}, "at most 40,000,000 pixels"),
        ({"format": "onnx", "size": (5000, 5000)}, "in 49 windows"),
    ],
)
def test_mistakes_are_named(model, options, message, tmp_path):
    with pytest.raises(carjax.UserError, match=message):
        carjax.export(model, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_video_model_is_refused(tmp_path):
    folder = saved(tmp_path / "model", VideoArchitecture("dff", RESNET, None, "dis", 3))
    with pytest.raises(carjax.UserError, match="is a video model"):
        carjax.export(folder, tmp_path / "a.onnx", format="onnx")


def test_onnx_names_its_packages(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(carjax.UserError, match="pip install onnx onnxruntime"):
        carjax.export(model, tmp_path / "a.onnx", format="onnx")
    assert not list(tmp_path.iterdir())


def test_what_has_no_translation_is_never_guessed():
    with pytest.raises(NotImplementedError, match="carries a value"):
        plain(lambda x: jax.lax.scan(lambda total, row: (total + row, row), x[0], x))(np.ones((2, 2)))
    like = jax.ShapeDtypeStruct(jax.export.symbolic_shape("batch, 2"), np.float32)
    with pytest.raises(NotImplementedError, match="no translation"):
        to_onnx(lambda x: {"y": jax.lax.cumsum(x, 1)}, "x", like)
