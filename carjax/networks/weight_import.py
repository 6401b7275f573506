"""Matching PyTorch checkpoints to our networks."""

import logging
import re
from collections.abc import Mapping

import numpy as np

from carjax.networks import flownet
from carjax.networks.variables import Blueprint, Variables
from carjax.networks.weight_files import Tensors
from data_pipelines.errors import UserError, some_of

_BLOCK = r"backbone/stages/(\d)/(\d+)"
_LAYERS = {
    "backbone/stem/conv": lambda: "conv1",
    "backbone/stem/norm": lambda: "bn1",
    r"backbone/deep_stem/(\d)/conv": lambda i: f"conv{i + 2}",
    r"backbone/deep_stem/(\d)/norm": lambda i: f"bn{i + 2}",
    _BLOCK + r"/convs/(\d)/conv": lambda stage, block, i: f"layer{stage + 1}.{block}.conv{i + 1}",
    _BLOCK + r"/convs/(\d)/norm": lambda stage, block, i: f"layer{stage + 1}.{block}.bn{i + 1}",
    _BLOCK + "/projection/conv": lambda stage, block: f"layer{stage + 1}.{block}.downsample.0",
    _BLOCK + "/projection/norm": lambda stage, block: f"layer{stage + 1}.{block}.downsample.1",
    r"head/branches/(\d)": lambda i: f"{_HEAD}.{i}",
}
_VARIABLES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
_HEAD = "layer5.conv2d_list"
# From our paths to the names in Hugging Face's DINOv2, in order.
_DINOV2 = {
    "^backbone/": "",
    "^embed/": "embeddings.patch_embeddings.projection/",
    "^class_token": "embeddings.cls_token",
    "^positions": "embeddings.position_embeddings",
    "^norm/": "layernorm/",
    "^blocks/": "encoder.layer/",
    "/(query|key|value)/": r"/attention.attention.\1/",
    "/output/": "/attention.output.dense/",
    r"/(fc\d)/": r"/mlp.\1/",
    r"/(layer_scale\d)": r"/\1.lambda1",
    "/(kernel|scale)$": "/weight",
    "/": ".",
}


def layout_of(tensors: Tensors) -> str:
    """The ResNet layout that these were trained in. A DeepLabv2 head marks the Caffe COCO file."""
    if any(name.startswith(_HEAD) for name in tensors):
        return "caffe"
    return "deep_stem" if "conv3.weight" in tensors else "torchvision"


def pytorch_name(path: str) -> str:
    """The checkpoint's name for a segmenter's variable."""
    layer, variable = path.rsplit("/", 1)
    for pattern, name in _LAYERS.items():
        if match := re.fullmatch(pattern, layer):
            return f"{name(*map(int, match.groups()))}.{_VARIABLES[variable]}"  # type: ignore[operator]
    raise KeyError(path)


def import_weights(tensors: Tensors, shapes: Variables, source: str) -> Tensors:
    """The backbone's variables by path, and the head's if the checkpoint has one for as many classes.

    Raises:
        UserError: If a tensor is missing or misshapen, or the checkpoint has more blocks than the backbone.
    """
    wanted = {path: x.shape for path, x in shapes.arrays.items()}
    if not _head_fits(tensors, wanted, source):
        wanted = {path: shape for path, shape in wanted.items() if path.startswith("backbone/")}
    names = {path: pytorch_name(path) for path in wanted}
    found = {path: _channels_last(tensors[name]) for path, name in names.items() if name in tensors}
    theirs = {name for name in tensors if re.match(r"layer[1-4]\..*weight$", name)}
    _check_fit(found, wanted, names, theirs, source, "torchvision or timm")
    return found


def import_dinov2(tensors: Tensors, shapes: Variables, source: str) -> Tensors:
    """The backbone's variables by path."""
    wanted = {path: x.shape for path, x in shapes.params.items() if path.startswith("backbone/")}
    names = {path: _dinov2_name(path) for path in wanted}
    found = {
        path: np.ascontiguousarray(x.reshape(len(x), -1).T if path.endswith("kernel") else x, np.float32)
        for path, name in names.items()
        if (x := tensors.get(name)) is not None
    }
    theirs = {name for name in tensors if name.startswith(("encoder.", "embeddings.register"))}
    _check_fit(found, wanted, names, theirs, source, "transformers")
    return found


def _dinov2_name(path: str) -> str:
    for pattern, replacement in _DINOV2.items():
        path = re.sub(pattern, replacement, path)
    return path


def _check_fit(
    found: Tensors,
    wanted: Mapping[str, tuple[int, ...]],
    names: Mapping[str, str],
    theirs: set[str],
    source: str,
    library: str,
) -> None:
    """`names` gives the checkpoint's name for each path, and all of `theirs` must be used."""
    problems = {
        "missing": [name for path, name in names.items() if path not in found],
        "misshapen": [names[path] for path, x in found.items() if x.shape != wanted[path]],
        "left over": sorted(theirs - set(names.values())),
    }
    if details := [f"{kind}: {some_of(listed, limit=3)}" for kind, listed in problems.items() if listed]:
        raise UserError(
            f"The tensors of {source} (model.weights) do not fit model.backbone ({'; '.join(details)}). "
            f"Give weights of that backbone, named as in {library}."
        )


def import_flownet(tensors: Tensors, source: str) -> Tensors:
    """FlowNetS's variables by path."""
    found, wrong = {}, []
    for path, wanted in Blueprint(lambda rngs: flownet.FlowNet(rngs=rngs)).shapes.params.items():
        name = flownet.pytorch_name(path)
        tensor = tensors.get(name, np.zeros(0))
        # PyTorch stores a transposed convolution's inputs first.
        found[path] = _channels_last(
            tensor.swapaxes(0, 1) if "enlarge" in path and tensor.ndim == 4 else tensor
        )
        if found[path].shape != wanted.shape:
            wrong.append(name)
    if wrong:
        raise UserError(
            f"The tensors of {source} (video.flow) are not FlowNetS's (missing or misshapen: "
            f"{some_of(wrong, limit=3)}). Give flownet_pretrained.pth from IFR's repository, or dis."
        )
    return found


def _head_fits(tensors: Tensors, wanted: Mapping[str, tuple[int, ...]], source: str) -> bool:
    """False if there is no head, or a whole one for another number of classes."""
    theirs = {tensor.shape[:1] for name, tensor in tensors.items() if name.startswith(_HEAD)}
    if len(theirs) == 1 and theirs != {wanted.get("head/branches/0/bias")}:
        logging.getLogger(__name__).warning(
            "The head in %s is another kind or has other classes, so it starts afresh.", source
        )
        return False
    return bool(theirs)


def _channels_last(tensor: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor, np.float32)
