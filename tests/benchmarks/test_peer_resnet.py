"""Pretrained ResNets against PyTorch, on a real photo."""

import jax
import numpy as np
import pytest
from matplotlib import cbook
from PIL import Image

from carjax.config import ModelSettings
from carjax.networks.pretrained import load_pretrained
from carjax.networks.segmenter import Segmenter
from carjax.networks.variables import Blueprint, Variables
from carjax.networks.weight_files import read_tensors
from data_pipelines.errors import UserError

torch = pytest.importorskip("torch")

from benchmarks.peers.resnet import ResNet  # noqa: E402

MILITARY_UNIFORM = 652


@pytest.fixture(scope="module", params=["timm/resnet18.tv_in1k", "timm/resnet50.a1_in1k"])
def model(request):
    return ModelSettings(request.param.removeprefix("timm/").split(".")[0], request.param, output_stride=8)


@pytest.fixture(scope="module")
def tensors(model):
    try:
        return {name: torch.tensor(x) for name, x in read_tensors(model.weights).items()}
    except UserError as error:
        pytest.skip(str(error))


def photo(size):
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        return np.array(Image.open(file).resize(size))[None]


def pytorch_levels(model, tensors, image, output_stride):
    network = ResNet(model.backbone, output_stride=output_stride).eval()
    network.load_state_dict({name: x for name, x in tensors.items() if not name.startswith("fc.")})
    x = (image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with torch.no_grad():
        return network(torch.tensor(x).float().permute(0, 3, 1, 2))


def test_the_pytorch_resnet_recognises_the_photo(model, tensors):
    features = pytorch_levels(model, tensors, photo((192, 224)), output_stride=32)[-1].mean((2, 3))[0]
    top = (tensors["fc.weight"] @ features + tensors["fc.bias"]).topk(5).indices.tolist()
    assert top[0] == MILITARY_UNIFORM


def test_imported_weights_match_pytorch_at_every_stage(model, tensors):
    image = photo((112, 129))
    architecture, weights = load_pretrained(model, classes=2)
    blueprint = Blueprint(lambda rngs: Segmenter(architecture, rngs=rngs))
    variables = Variables(
        *(
            {
                path: np.zeros(x.shape, x.dtype) if path.startswith("head/") else weights[path]
                for path, x in part.items()
            }
            for part in blueprint.shapes
        )
    )
    with jax.default_matmul_precision("highest"):
        levels = jax.jit(lambda v, x: blueprint.bind(v)(x, train=False).levels)(variables, image)

    for ours, theirs in zip(levels, pytorch_levels(model, tensors, image, output_stride=8), strict=True):
        theirs = theirs.permute(0, 2, 3, 1).numpy()
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())
