import re
from functools import partial

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

from carjax import UserError
from carjax.config import ModelSettings
from carjax.networks.pretrained import load_pretrained
from carjax.networks.segmenter import Architecture, Segmenter
from carjax.networks.variables import Blueprint, Variables
from carjax.networks.weight_import import import_weights
from tests import plain, reference


def load(path, classes=21, **changes):
    settings = {"output_stride": 8, "aspp_branches": 2, "layout": "auto", "preprocessing": "auto"} | changes
    return load_pretrained(ModelSettings(backbone="resnet101", weights=str(path), **settings), classes)


@pytest.fixture(scope="module")
def coco():
    """Tensors with the names and shapes of the published COCO checkpoint."""
    return reference.tensors("deeplabv2")


@pytest.fixture(scope="module")
def coco_file(coco, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "coco.safetensors"
    save_file(coco, path)
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def deeplab():
    architecture = Architecture("resnet101", 21, output_stride=8, layout="caffe", aspp_branches=2)
    return Blueprint(lambda rngs: Segmenter(architecture, rngs=rngs))


@pytest.fixture
def import_into_deeplab(deeplab):
    return partial(import_weights, shapes=deeplab.shapes, source="coco.pth")


def test_deeplabv2_matches_the_published_network(coco_file):
    published = reference.outputs("deeplabv2")
    architecture, weights = load(coco_file)
    network = Blueprint(lambda rngs: Segmenter(architecture, rngs=rngs))
    variables = Variables(*({path: weights[path] for path in shapes} for shapes in network.shapes))
    # The reference input is what the first layer sees, after the COCO weights' mean colour is taken away.
    normalized = np.random.RandomState(0).uniform(0, 1, published["input_shape"])
    images = np.float32(normalized + np.array([122.67891, 116.66877, 104.00699]))

    with jax.default_matmul_precision("highest"):
        logits = jax.jit(lambda v, x: network.bind(v)(x, train=False).logits)(variables, images)

    plain.assert_close(logits, published["output"], 1e-4)


def test_a_head_for_other_classes_is_skipped_aloud_and_settings_override_the_file(coco_file, deeplab, caplog):
    architecture, weights = load(coco_file, classes=19, layout="torchvision", preprocessing="caffe_bgr")
    paths = deeplab.shapes.params | deeplab.shapes.stats
    assert weights.keys() == {path for path in paths if not path.startswith("head/")}
    assert "has other classes, so it starts afresh" in caplog.text
    assert (architecture.layout, architecture.preprocessing.bgr) == ("torchvision", True)


def test_an_imagenet_classifier_and_batch_counts_are_passed_over(coco, import_into_deeplab):
    backbone = {name: x for name, x in coco.items() if not name.startswith("layer5")}
    extras = {"fc.weight": np.zeros((10, 2048)), "layer1.0.bn1.num_batches_tracked": np.zeros(())}
    assert len(import_into_deeplab(backbone | extras)) == len(backbone)


each_kind_of_tensor = pytest.mark.parametrize(
    "name",
    ["conv1.weight", "layer3.22.bn2.running_var", "layer5.conv2d_list.0.bias", "layer5.conv2d_list.1.weight"],
)


@each_kind_of_tensor
def test_a_missing_tensor_is_named(coco, import_into_deeplab, name):
    with pytest.raises(UserError, match=f"coco.pth.*missing: {re.escape(name)}"):
        import_into_deeplab({other: x for other, x in coco.items() if other != name})


@each_kind_of_tensor
def test_a_misshapen_tensor_is_named(coco, import_into_deeplab, name):
    with pytest.raises(UserError, match=f"coco.pth.*misshapen: {re.escape(name)}"):
        import_into_deeplab(coco | {name: coco[name][None]})


def test_the_blocks_of_a_deeper_network_are_not_dropped(coco, import_into_deeplab):
    with pytest.raises(UserError, match=r"left over: layer3\.23\.conv1\.weight"):
        import_into_deeplab(coco | {"layer3.23.conv1.weight": coco["layer3.22.conv1.weight"]})
