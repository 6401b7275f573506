"""DeepLabv2's head (Chen et al., 2017)."""

import jax
from flax import nnx
from jaxtyping import Array

from carjax.networks.layers import Conv
from carjax.ops.grid import Grid

_RATES_AT_STRIDE_8 = (6, 12, 18, 24)


class DeepLabHead(nnx.Module):
    """A sum of dilated 3x3 classifiers on the last level, which therefore also serves as the features."""

    def __init__(
        self, widths: tuple[int, ...], grids: tuple[Grid, ...], classes: int, *, branches: int, rngs: nnx.Rngs
    ):
        self.grid, self.width, init = grids[-1], widths[-1], jax.nn.initializers.normal(0.01)
        # A branch reaches as far in pixels at every output stride.
        rates = [int(rate * 8 // self.grid.stride) for rate in _RATES_AT_STRIDE_8[:branches]]
        self.branches = nnx.List(
            [Conv(widths[-1], classes, 3, dilation=rate, bias=True, init=init, rngs=rngs) for rate in rates]
        )

    def __call__(
        self, levels: tuple[Array, ...], images: Array, *, train: bool, rngs: nnx.Rngs | None
    ) -> tuple[Array, Array]:
        """Returns features and logits."""
        return levels[-1], self.classify(levels[-1], train=train, rngs=rngs)

    def classify(self, features: Array, *, train: bool, rngs: nnx.Rngs | None) -> Array:
        first, *others = (branch(features) for branch in self.branches)
        return sum(others, first)
