"""CCT's auxiliary decoders. Their weights are stacked, so that one traced program serves them all."""

import math

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from carjax.ops.grid import Grid

Weights = tuple[Array, Array, Array]


class AuxiliaryDecoders(nnx.Module):
    """Each is a projection to the classes, then rounds of 1x1 convolution, ReLU and pixel shuffle."""

    def __init__(self, count: int, width: int, grid: Grid, classes: int, *, rngs: nnx.Rngs):
        rounds = max(1, round(math.log2(grid.stride)))
        stride = grid.stride / 2**rounds
        self.grid = Grid(stride, origin=grid.origin - (grid.stride - stride) / 2)

        def he_normal(*shape: int) -> Array:
            return jax.random.normal(rngs.params(), shape) * math.sqrt(2 / shape[-2])

        self.project = nnx.Param(he_normal(count, width, classes))
        # ICNR: a cell's four parts start with one kernel, so that the shuffle leaves no checkerboard.
        self.kernels = nnx.Param(jnp.tile(he_normal(count, rounds, classes, classes), 4))
        self.biases = nnx.Param(jnp.zeros((count, rounds, 4 * classes)))

    @property
    def weights(self) -> Weights:
        return self.project[...], self.kernels[...], self.biases[...]


def decode(weights: Weights, features: Float[Array, "b h w d"]) -> Float[Array, "b H W classes"]:
    """One decoder's logits, on the decoders' `grid`."""
    project, kernels, biases = weights
    x = features @ project
    for kernel, bias in zip(kernels, biases, strict=True):
        batch, height, width, classes = x.shape
        x = jax.nn.relu(x @ kernel + bias).reshape(batch, height, width, 2, 2, classes)
        x = x.swapaxes(2, 3).reshape(batch, 2 * height, 2 * width, classes)
    return x
