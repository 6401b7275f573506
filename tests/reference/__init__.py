"""Outputs of the authors' own PyTorch code, in float64, and the weights that it computed them with."""

import zlib
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent


def outputs(name):
    return np.load(FOLDER / f"{name}.npz")


def tensors(name):
    """With the names and shapes of the published checkpoint."""
    listed = map(str.split, (FOLDER / f"{name}_tensors.txt").read_text().splitlines())
    return {name: _tensor(name, tuple(map(int, shape.split("x")))) for name, shape in listed}


def _tensor(name, shape):
    u = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if len(shape) == 4:
        return np.float32(u * np.sqrt(3 / np.prod(shape[1:])))
    return np.float32(1 + u / 4 if name.endswith(("weight", "running_var")) else u / 10)
