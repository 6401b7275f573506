"""A cheap head: the encoder says what is there, and a shallow branch on the picture says where it ends."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from carjax.networks.layers import BatchNorm, Conv, ConvNorm
from carjax.ops.grid import Grid

_SEMANTIC_WIDTH, _DETAIL_WIDTH, _WIDTH = 128, 32, 64


class LightHead(nnx.Module):
    """Sums the projected levels on the last one's grid, and joins them with the picture's own at stride 4."""

    def __init__(self, widths: tuple[int, ...], grids: tuple[Grid, ...], classes: int, *, rngs: nnx.Rngs):
        self.level_grids, self.grid, self.width = grids, Grid(4), _WIDTH
        self.project = nnx.List([Conv(inputs, _SEMANTIC_WIDTH, rngs=rngs) for inputs in widths])
        self.norm = BatchNorm(_SEMANTIC_WIDTH)
        self.context = ConvNorm(_SEMANTIC_WIDTH, _DETAIL_WIDTH, 3, rngs=rngs)
        self.stem = ConvNorm(3, _DETAIL_WIDTH // 2, 3, stride=2, rngs=rngs)
        self.detail = ConvNorm(_DETAIL_WIDTH // 2, _DETAIL_WIDTH, 3, stride=2, rngs=rngs)
        self.fuse = ConvNorm(2 * _DETAIL_WIDTH, _WIDTH, 3, rngs=rngs)
        self.classifier = Conv(_WIDTH, classes, bias=True, init=jax.nn.initializers.normal(0.01), rngs=rngs)

    def __call__(
        self, levels: tuple[Array, ...], images: Array, *, train: bool, rngs: nnx.Rngs | None
    ) -> tuple[Array, Array]:
        """Returns features and logits."""
        coarse, shape = self.level_grids[-1], levels[-1].shape[1:3]
        first, *others = (
            grid.resample(project(x), coarse, shape)
            for x, grid, project in zip(levels, self.level_grids, self.project, strict=True)
        )
        semantic = jax.nn.relu(self.norm(sum(others, first), train=train)).astype(images.dtype)
        detail = self.detail(self.stem(images, train=train), train=train)
        semantic = coarse.resample(self.context(semantic, train=train), self.grid, detail.shape[1:3])
        features = self.fuse(jnp.concatenate([semantic.astype(images.dtype), detail], -1), train=train)
        return features, self.classifier(features)
