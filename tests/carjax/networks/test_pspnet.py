import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx

from carjax.config import ModelSettings
from carjax.networks.pretrained import load_pretrained
from carjax.networks.pspnet import PSPHead
from carjax.networks.segmenter import Architecture, Segmenter
from carjax.networks.variables import Blueprint
from carjax.networks.weight_import import pytorch_name
from carjax.ops.grid import Grid


def drawn_head(relu):
    blueprint = Blueprint(lambda rngs: PSPHead((16,), (Grid(8),), 3, relu=relu, rngs=rngs))
    rng = np.random.default_rng(0)
    variables = jax.tree.map_with_path(
        lambda path, x: np.float32(rng.uniform(-0.5, 0.5, x.shape) + path[-1].key.endswith("var")),
        blueprint.shapes,
    )
    return blueprint, variables, np.float32(rng.normal(size=(2, 7, 10, 16)))


@pytest.mark.parametrize("relu", [True, False])
def test_the_head_matches_pytorch(relu):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    blueprint, variables, x = drawn_head(relu)
    weights = {path: torch.from_numpy(array) for path, array in (variables.params | variables.stats).items()}

    def conv(x, name):
        return functional.conv2d(
            x, weights[f"{name}/kernel"].permute(3, 2, 0, 1), weights.get(f"{name}/bias"), padding="same"
        )

    def block(x, name):
        norm = (weights[f"{name}/norm/{part}"] for part in ("mean", "var", "scale", "bias"))
        y = functional.batch_norm(conv(x, f"{name}/conv"), *norm)
        return y.relu() if relu else y

    def resize(x, size):
        return functional.interpolate(x, size, mode="bilinear", align_corners=False)

    level = torch.from_numpy(x).permute(0, 3, 1, 2)
    pyramid = [
        resize(block(functional.adaptive_avg_pool2d(level, bins), f"pyramid/{i}"), (7, 10))
        for i, bins in enumerate([1, 2, 3, 6])
    ]
    expected = resize(conv(block(torch.cat([level, *pyramid], 1), "fuse"), "classifier"), (56, 80))

    def pixel_logits(variables, x):
        head = blueprint.bind(variables)
        return head.grid.upsample(head((x,), None, train=False, rngs=None)[1], (56, 80))

    np.testing.assert_allclose(jax.jit(pixel_logits)(variables, x), expected.permute(0, 2, 3, 1), atol=1e-5)


def test_dropout_changes_the_logits_and_not_the_features():
    blueprint, variables, x = drawn_head(relu=False)

    @jax.jit
    def run(variables, key):
        return blueprint.bind(variables)((x.repeat(8, 0),), None, train=True, rngs=nnx.Rngs(key))

    (features, logits), (other_features, other_logits) = (run(variables, jax.random.key(i)) for i in (0, 1))
    np.testing.assert_array_equal(features, other_features)
    assert np.any(logits != other_logits)


def test_deep_stem_weights_choose_their_layout(tmp_path):
    deep = Architecture("resnet18", 11, head="pspnet", layout="deep_stem")
    shapes = Blueprint(lambda rngs: Segmenter(deep, rngs=rngs)).shapes.under("backbone")
    tensors = {
        pytorch_name(f"backbone/{path}"): np.zeros(x.shape[::-1], np.float32)
        for path, x in (shapes.params | shapes.stats).items()
    }
    named = ("conv1", "conv2", "conv3", "layer1.0.downsample.0")
    published = [(64, 3, 3, 3), (64, 64, 3, 3), (128, 64, 3, 3), (64, 128, 1, 1)]
    assert [tensors[f"{name}.weight"].shape for name in named] == published
    safetensors.numpy.save_file(tensors, tmp_path / "deep.safetensors")
    settings = ModelSettings("resnet18", str(tmp_path / "deep.safetensors"), head="pspnet")
    architecture, weights = load_pretrained(settings, classes=11)
    assert (architecture, len(weights)) == (deep, len(tensors))
