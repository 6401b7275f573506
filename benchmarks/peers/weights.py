"""carjax's weights as the peers name and lay them out."""

import re

import numpy as np
import torch
from torch import Tensor

from carjax.networks.variables import Variables
from carjax.networks.weight_import import pytorch_name

_RENAMES = {
    r"segmenter/head/branches/(\d)/": r"head.\1.",
    r"segmenter/head/(pyramid|fuse)/": r"head.\1.",
    r"^(head.pyramid.\d)/": r"\1.",
    r"^(head\..*)conv/": r"\g<1>0.",
    r"^(head\..*)norm/": r"\g<1>1.",
    r"segmenter/head/classifier/": "head.classifier.",
    r"prototypes/": "",
    r"relation/reduce/(\d)/conv/": r"levels.\1.reduce.",
    r"relation/reduce/(\d)/norm/": r"levels.\1.norm.",
    r"relation/attention/(\d)/project/": r"levels.\1.project.",
    r"relation/output/": "output.",
    r"kernel$|scale$": "weight",
    r"(mean|var)$": r"running_\1",
}


def _of_dinov2(variables: Variables) -> dict[str, Tensor]:
    """The peers of DINOv2 and its heads keep carjax's names, but make queries, keys and values at once."""
    tensors = {}
    for path, array in (variables.params | variables.stats).items():
        x = torch.tensor(np.asarray(array))
        if re.search("(quadruple|double|split)/kernel", path):
            x = x.permute(2, 3, 0, 1)
        elif path.endswith("kernel"):
            x = x.permute(3, 2, 0, 1) if x.ndim == 4 else x.T
        name = re.sub("/(mean|var)$", r"/running_\1", re.sub("/(kernel|scale)$", "/weight", path))
        tensors[name.replace("double", "twice").replace("/", ".")] = x
    for name in [name for name in tensors if ".query." in name]:
        parts = [tensors.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        tensors[name.replace("query", "qkv")] = torch.cat(parts)
    return tensors


def as_state_dict(variables: Variables, network: str) -> dict[str, Tensor]:
    """`network` is its name in the method: `segmenter`, `relation` or `prototypes`."""
    if "backbone/class_token" in variables.params:
        return _of_dinov2(variables)

    def rename(path: str) -> str:
        if path.startswith("segmenter/backbone/"):
            return "backbone." + pytorch_name(path.removeprefix("segmenter/"))
        for pattern, name in _RENAMES.items():
            path = re.sub(pattern, name, path)
        return path

    tensors = {
        rename(f"{network}/{path}"): torch.tensor(np.asarray(x))
        for path, x in (variables.params | variables.stats).items()
    }
    return {name: x.permute(3, 2, 0, 1) if x.ndim == 4 else x for name, x in tensors.items()}
