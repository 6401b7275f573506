"""DINOv2's vision transformer (Oquab et al., 2024), without registers, at any input size."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from carjax.networks.layers import LayerNorm, Linear
from carjax.networks.rematerialization import recomputable
from carjax.networks.tracing import traced_once
from carjax.ops.attention import attend_heads
from carjax.ops.grid import Grid

PATCH = 14
WINDOW_PATCHES = 64
"""The longest side to attend over at once, since the cost grows with its fourth power."""
_PRETRAINED_SIDE = 37
_HEAD_WIDTH = 64


@dataclass(frozen=True)
class Size:
    width: int
    taps: tuple[int, ...]
    """The blocks whose outputs are the levels, counted from 0. The last one ends the network."""


@jax.checkpoint
def _gelu(x: Array) -> Array:
    """`jax.nn.gelu` takes `erfc`, which is slower, and keeps twice as much for its gradient."""
    return x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5))


class Block(nnx.Module):
    def __init__(self, width: int, *, rngs: nnx.Rngs):
        self.norm1, self.norm2 = LayerNorm(width), LayerNorm(width)
        self.query, self.key, self.value, self.output = (Linear(width, width, rngs=rngs) for _ in range(4))
        self.fc1, self.fc2 = Linear(width, 4 * width, rngs=rngs), Linear(4 * width, width, rngs=rngs)
        self.layer_scale1, self.layer_scale2 = nnx.Param(jnp.ones(width)), nnx.Param(jnp.ones(width))

    @traced_once
    @recomputable
    def __call__(self, x: Float[Array, "b n d"], *, dtype: DTypeLike) -> Float[Array, "b n d"]:
        """The residual stream `x` stays in float32, and products run in `dtype`."""
        y = self.norm1(x).astype(dtype)
        keys = self.key(y)
        # The softmax ignores what all keys share, but rounding would not (SageAttention, Zhang et al., 2024).
        keys -= jax.lax.stop_gradient(keys.mean(1, keepdims=True))
        heads = (
            z.astype(dtype).reshape(*x.shape[:2], -1, _HEAD_WIDTH)
            for z in (self.query(y), keys, self.value(y))
        )
        x += self.layer_scale1[...] * self.output(attend_heads(*heads).reshape(x.shape))
        y = _gelu(self.fc1(self.norm2(x).astype(dtype)))
        return x + self.layer_scale2[...] * self.fc2(y.astype(dtype))


class DINOv2(nnx.Module):
    """Returns the tapped blocks' patch tokens, through the final normalisation, as maps on `grids`.

    A patch covers `patch_size` pixels of the input, which is resampled to give the encoder its own 14.
    """

    def __init__(self, size: Size, *, patch_size: int = PATCH, rngs: nnx.Rngs):
        self.taps, self.patch_size = size.taps, patch_size
        self.widths = (size.width,) * len(size.taps)
        self.grids = (Grid(patch_size, origin=(patch_size - 1) / 2),) * len(size.taps)
        self.embed = Linear(3 * PATCH**2, size.width, rngs=rngs)
        self.class_token = nnx.Param(jnp.zeros((1, 1, size.width)))
        self.positions = nnx.Param(
            0.02 * jax.random.normal(rngs.params(), (1, 1 + _PRETRAINED_SIDE**2, size.width))
        )
        self.blocks = nnx.List([Block(size.width, rngs=rngs) for _ in range(size.taps[-1] + 1)])
        self.norm = LayerNorm(size.width)

    def __call__(
        self, images: Float[Array, "b H W 3"], dtype: DTypeLike = jnp.float32, *, train: bool
    ) -> tuple[Array, ...]:
        """The first layer computes in the precision of `images`, and the others in `dtype`."""
        patches = self._patches(images)
        batch, rows, columns, _ = patches.shape
        tokens = (self.embed(patches) + self._patch_positions(rows, columns)).reshape(
            batch, rows * columns, -1
        )
        first = jnp.repeat(self.class_token[...] + self.positions[:, :1], batch, axis=0)
        x, levels = jnp.concatenate([first, tokens], 1), []
        for index, block in enumerate(self.blocks):
            x = block(x, dtype=dtype)
            if index in self.taps:
                levels.append(self.norm(x[:, 1:]).astype(dtype).reshape(batch, rows, columns, -1))
        return tuple(levels)

    def _patches(self, images: Array) -> Float[Array, "b rows columns values"]:
        batch, height, width, _ = images.shape
        rows, columns = -(-height // self.patch_size), -(-width // self.patch_size)
        padding = (0, 0), (0, -height % self.patch_size), (0, -width % self.patch_size), (0, 0)
        planes = jnp.pad(images.astype(jnp.float32), padding, mode="edge").transpose(0, 3, 1, 2)
        planes = jax.image.resize(planes, (batch, 3, rows * PATCH, columns * PATCH), "cubic")
        patches = planes.reshape(batch, 3, rows, PATCH, columns, PATCH).transpose(0, 2, 4, 1, 3, 5)
        return patches.reshape(batch, rows, columns, -1).astype(images.dtype)

    def _patch_positions(self, rows: int, columns: int) -> Array:
        grid = self.positions[0, 1:].reshape(_PRETRAINED_SIDE, _PRETRAINED_SIDE, -1)
        shape = rows, columns, grid.shape[-1]
        return jax.image.resize(grid, shape, jax.image.ResizeMethod.CUBIC_PYTORCH, antialias=False)
