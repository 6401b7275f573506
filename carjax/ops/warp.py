"""Moving a map along optical flow."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


def warp(source: Float[Array, "b h w c"], flow: Float[Array, "b h w 2"]) -> Float[Array, "b h w c"]:
    """Samples `source` bilinearly at `place + flow(place)`, where flow is (x, y) in cells.

    The border extends outwards. Gradients reach both arguments.
    """
    return jax.vmap(_warp_one)(source, flow)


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
