"""PSPNet's head (Zhao et al., 2017), as TDC and IFR use it: no auxiliary head."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from carjax.networks.layers import Conv, ConvNorm
from carjax.networks.rematerialization import recomputable
from carjax.ops.grid import Grid
from carjax.ops.pooling import adaptive_average

_BINS = (1, 2, 3, 6)
_DROPOUT = 0.1


class PSPHead(nnx.Module):
    """Joins the last level with its averages over a pyramid of bins. Without `relu`, features are signed."""

    def __init__(
        self, widths: tuple[int, ...], grids: tuple[Grid, ...], classes: int, *, relu: bool, rngs: nnx.Rngs
    ):
        inputs, stride = widths[-1], grids[-1].stride
        # PyTorch's `align_corners=False`, with which the published models were trained.
        self.grid, self.width, self.relu = Grid(stride, origin=(stride - 1) / 2), inputs // 4, relu
        self.pyramid = nnx.List([ConvNorm(inputs, self.width, rngs=rngs) for _ in _BINS])
        self.fuse = ConvNorm(inputs + len(_BINS) * self.width, self.width, 3, rngs=rngs)
        self.classifier = Conv(
            self.width, classes, bias=True, init=jax.nn.initializers.normal(0.01), rngs=rngs
        )

    def __call__(
        self, levels: tuple[Array, ...], images: Array, *, train: bool, rngs: nnx.Rngs | None
    ) -> tuple[Array, Array]:
        """Returns features, taken before the dropout, and logits."""
        features = self._features(levels[-1], train=train)
        return features, self.classify(features, train=train, rngs=rngs)

    def classify(self, features: Array, *, train: bool, rngs: nnx.Rngs | None) -> Array:
        dropout = nnx.Dropout(_DROPOUT, broadcast_dims=(1, 2), deterministic=not train)
        return self.classifier(dropout(features, rngs=rngs))

    @recomputable
    def _features(self, x: Array, *, train: bool) -> Array:
        parts = [x]
        for bins, branch in zip(_BINS, self.pyramid, strict=True):
            pooled = branch(adaptive_average(x, bins), train=train, relu=self.relu).astype(jnp.float32)
            parts.append(
                jax.image.resize(pooled, (*x.shape[:3], self.width), "bilinear", antialias=False).astype(
                    x.dtype
                )
            )
        return self.fuse(jnp.concatenate(parts, -1), train=train, relu=self.relu)
