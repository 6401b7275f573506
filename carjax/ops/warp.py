"""Moving a map along optical flow."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from carjax.ops.grid import Grid


def warp(source: Float[Array, "b h w c"], flow: Float[Array, "b h w 2"]) -> Float[Array, "b h w c"]:
    """Samples `source` bilinearly at `place + flow(place)`, where flow is (x, y) in cells.

    The border extends outwards. Gradients reach both arguments.
    """
    return jax.vmap(_warp_one)(source, flow)


def flow_between(
    own: Float[Array, "b 2 2"], other: Float[Array, "b 2 2"], grid: Grid, shape: tuple[int, ...]
) -> tuple[Float[Array, "b h w 2"], Bool[Array, "b h w"]]:
    """From each cell of a crop to the same spot in another crop of its picture, and whether that is inside.

    A placement holds, for rows and then columns, where a crop's first pixel lies and the step to its next.
    """
    cells = jnp.stack(jnp.indices(shape), -1)
    (start, step), (other_start, other_step) = (
        jnp.moveaxis(x, -1, 0)[:, :, None, None] for x in (own, other)
    )
    in_picture = start + step * (grid.origin + grid.stride * cells)
    there = ((in_picture - other_start) / other_step - grid.origin) / grid.stride
    return (there - cells)[..., ::-1], jnp.all((there > -0.5) & (there < jnp.array(shape) - 0.5), -1)


def _warp_one(source: Array, flow: Array) -> Array:
    height, width, _ = source.shape
    y, x = jnp.indices((height, width)) + jnp.stack([flow[..., 1], flow[..., 0]])
    top, left = jnp.floor(y), jnp.floor(x)

    def at(row: Array, column: Array) -> Array:
        # Whole cells are gathered, where `map_coordinates` would gather each channel by itself.
        return source[jnp.clip(row, 0, height - 1).astype(int), jnp.clip(column, 0, width - 1).astype(int)]

    down, right = (y - top)[..., None], (x - left)[..., None]
    upper, lower = ((1 - right) * at(row, left) + right * at(row, left + 1) for row in (top, top + 1))
    return (1 - down) * upper + down * lower
