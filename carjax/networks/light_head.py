"""A cheap head: the encoder says what is there, and a shallow branch on the picture says where it ends."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from carjax.networks.layers import BatchNorm, Conv, ConvNorm, TransposedConv
from carjax.networks.rematerialization import recomputable
from carjax.ops.grid import Grid

_PROJECTED, _CONTEXT, _BRANCH, _FUSED = 192, 128, 32, 48


class LightHead(nnx.Module):
    """Sums the projected levels, splits each cell in four, and joins that with the picture at stride 4."""

    def __init__(self, widths: tuple[int, ...], grids: tuple[Grid, ...], classes: int, *, rngs: nnx.Rngs):
        self.level_grids, self.grid, self.width = grids, Grid(4), _FUSED
        self.split_grid = Grid(grids[-1].stride / 2, origin=grids[-1].origin - grids[-1].stride / 4)
        self.project = nnx.List([Conv(inputs, _PROJECTED, rngs=rngs) for inputs in widths])
        self.norm = BatchNorm(_PROJECTED)
        self.context = ConvNorm(_PROJECTED, _CONTEXT, 3, rngs=rngs)
        self.split = TransposedConv(_CONTEXT, _BRANCH, 2, rngs=rngs)
        self.stem = ConvNorm(3, _BRANCH // 2, 3, stride=2, rngs=rngs)
        self.detail = ConvNorm(_BRANCH // 2, _BRANCH, 3, stride=2, rngs=rngs)
        self.fuse = ConvNorm(2 * _BRANCH, _FUSED, 3, rngs=rngs)
        self.classifier = Conv(_FUSED, classes, bias=True, init=jax.nn.initializers.normal(0.01), rngs=rngs)

    @recomputable
    def __call__(
        self, levels: tuple[Array, ...], images: Array, *, train: bool, rngs: nnx.Rngs | None
    ) -> tuple[Array, Array]:
        """Returns features and logits."""
        first, *others = (
            grid.resample(project(x), self.level_grids[-1], levels[-1].shape[1:3])
            for x, grid, project in zip(levels, self.level_grids, self.project, strict=True)
        )
        semantic = jax.nn.relu(self.norm(sum(others, first), train=train)).astype(images.dtype)
        semantic = self.split(self.context(semantic, train=train))
        detail = self.detail(self.stem(images, train=train), train=train)
        semantic = self.split_grid.resample(semantic, self.grid, detail.shape[1:3]).astype(images.dtype)
        features = self.fuse(jnp.concatenate([semantic, detail], -1), train=train)
        return features, self.classify(features, train=train, rngs=rngs)

    def classify(self, features: Array, *, train: bool, rngs: nnx.Rngs | None) -> Array:
        return self.classifier(features)
