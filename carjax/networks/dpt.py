"""The DPT head (Ranftl et al., 2021), as UniMatch V2 puts it on DINOv2."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from carjax.networks.layers import Conv, TransposedConv
from carjax.networks.rematerialization import recomputable
from carjax.ops.grid import Grid, resize_aligned
from carjax.ops.matmul import precision_of

# PyTorch's default. Without normalisation layers, a larger start would blow up through the residual units.
_INIT = jax.nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
# By the encoder's width: that of the fusion path, and those of the four reassembled levels.
_WIDTHS = {
    64: (16, (8, 16, 32, 64)),
    384: (64, (48, 96, 192, 384)),
    768: (128, (96, 192, 384, 768)),
    1024: (256, (256, 512, 1024, 1024)),
}


def _conv(inputs: int, outputs: int, size: int, rngs: nnx.Rngs, stride: int = 1, bias: bool = True) -> Conv:
    return Conv(inputs, outputs, size, stride=stride, bias=bias, init=_INIT, rngs=rngs)


class _ResidualUnit(nnx.Module):
    def __init__(self, width: int, rngs: nnx.Rngs):
        self.first, self.second = _conv(width, width, 3, rngs), _conv(width, width, 3, rngs)

    def __call__(self, x: Array, dtype: jnp.dtype) -> Array:
        y = self.first(jax.nn.relu(x).astype(dtype))
        return x + self.second(jax.nn.relu(y).astype(dtype))


class DPTHead(nnx.Module):
    """Reassembles four levels at 4, 2, 1 and 1/2 times its size, and fuses them coarse to fine."""

    def __init__(self, widths: tuple[int, ...], grids: tuple[Grid, ...], classes: int, *, rngs: nnx.Rngs):
        self.width, inner = _WIDTHS[widths[-1]]
        stride = grids[-1].stride / 8
        self.grid = Grid(stride, origin=(stride - 1) / 2)
        self.project = nnx.List([_conv(*pair, 1, rngs) for pair in zip(widths, inner, strict=True)])
        self.quadruple = TransposedConv(inner[0], inner[0], 4, stride=4, bias=True, rngs=rngs)
        self.double = TransposedConv(inner[1], inner[1], 2, stride=2, bias=True, rngs=rngs)
        self.halve = _conv(inner[3], inner[3], 3, rngs, stride=2)
        self.adapt = nnx.List([_conv(inputs, self.width, 3, rngs, bias=False) for inputs in inner])
        self.level_units = nnx.List([_ResidualUnit(self.width, rngs) for _ in inner[:-1]])
        self.path_units = nnx.List([_ResidualUnit(self.width, rngs) for _ in inner])
        self.mix = nnx.List([_conv(self.width, self.width, 1, rngs) for _ in inner])
        self.output, self.classifier = (
            _conv(self.width, self.width, 3, rngs),
            _conv(self.width, classes, 1, rngs),
        )

    @recomputable
    def __call__(
        self, levels: tuple[Array, ...], images: Array, *, train: bool, rngs: nnx.Rngs | None
    ) -> tuple[Array, Array]:
        """Returns features and logits."""
        dtype = levels[0].dtype
        a, b, c, d = (project(x).astype(dtype) for project, x in zip(self.project, levels, strict=True))
        resampled = self.quadruple(a), self.double(b), c, self.halve(d)
        maps = [adapt(x.astype(dtype)) for adapt, x in zip(self.adapt, resampled, strict=True)]
        shapes = [tuple(2 * length for length in maps[0].shape[1:3]), *(x.shape[1:3] for x in maps)]
        path = maps[-1]
        for level in reversed(range(len(maps))):
            if level < len(self.level_units):
                path += self.level_units[level](maps[level], dtype)
            # A 1x1 convolution commutes with the resize, and costs a quarter as much before it.
            mixed = self.mix[level](self.path_units[level](path, dtype).astype(dtype))
            path = resize_aligned(mixed, shapes[level], precision_of(levels[0]))
        features = jax.nn.relu(self.output(path.astype(dtype))).astype(dtype)
        return features, self.classify(features, train=train, rngs=rngs)

    def classify(self, features: Array, *, train: bool, rngs: nnx.Rngs | None) -> Array:
        return self.classifier(features)
