"""An exponential that is no more exact than its result can hold."""

import math

import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float32

# A float32 of this size holds whole numbers only, and its lowest bits then serve as a biased exponent.
_ROUNDER = 1.5 * 2**23 + 127
_LOWEST_POWER = -127.0  # Its exponent's bits are all zero, and so is the result.
_CUBIC = (0.05583, 0.24264, 0.69314, 0.99993)
"""Within 2e-4 of `2 ** x` from -0.5 to 0.5, where bfloat16 rounds by up to 4e-3."""


def plain_exp(x: Float32[Array, "..."], dtype: DTypeLike) -> Array:
    return jnp.exp(x).astype(dtype)


def rough_exp(x: Float32[Array, "..."], dtype: DTypeLike) -> Array:
    """`plain_exp` for `x` below 88, without a gradient. For bfloat16 a CPU takes under half the time."""
    if jnp.dtype(dtype) != jnp.bfloat16:
        return plain_exp(x, dtype)
    return lax.platform_dependent(x, cpu=_by_cubic, default=jnp.exp).astype(dtype)


def _by_cubic(x: Array) -> Array:
    power = jnp.maximum(x * math.log2(math.e), _LOWEST_POWER)
    whole = lax.round(power, lax.RoundingMethod.TO_NEAREST_EVEN)
    scale = lax.bitcast_convert_type(
        lax.bitcast_convert_type(whole + _ROUNDER, jnp.uint32) << 23, jnp.float32
    )
    rest, (a, b, c, d) = power - whole, _CUBIC
    return scale * (((a * rest + b) * rest + c) * rest + d)
