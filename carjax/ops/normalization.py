"""Batch and layer normalisation, and unit vectors."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

EPSILON = 1e-5

Channels = Float[Array, " c"]


def _channel_mean(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1]).mean(0)


@jax.jit
def normalize(
    x: Float[Array, "... c"], mean: Channels, var: Channels, scale: Channels, bias: Channels
) -> Array:
    """`(x - mean) / sqrt(var + EPSILON) * scale + bias`, as one multiply-add for each element."""
    gain = scale * lax.rsqrt(var + EPSILON)
    return x * gain + (bias - mean * gain)


@jax.jit
def batch_normalize(x: Float[Array, "... c"], scale: Channels, bias: Channels) -> tuple[Array, Array, Array]:
    """Normalises by the batch's own statistics. Also returns that mean and variance, without gradient."""
    values = lax.stop_gradient(x)
    mean = _channel_mean(values)
    var = jnp.maximum(_channel_mean(values * values) - mean * mean, 0)
    return _normalize_by_own(x, mean, var, scale, bias), mean, var


@jax.custom_vjp
def _normalize_by_own(x: Array, mean: Array, var: Array, scale: Array, bias: Array) -> Array:
    return normalize(x, mean, var, scale, bias)


def _backward(operands: tuple[Array, ...], grad: Array) -> tuple[Array | None, ...]:
    """Includes the paths through the mean and the variance, with two reductions in all."""
    x, mean, var, scale, _ = operands
    count, inverse_std = x.size // x.shape[-1], lax.rsqrt(var + EPSILON)
    mean_grad = _channel_mean(grad)
    correlation = (_channel_mean(grad * x) - mean_grad * mean) * inverse_std
    gain = scale * inverse_std
    slope = gain * correlation * inverse_std
    grad_x = grad * gain - x * slope + (mean * slope - mean_grad * gain)
    return grad_x, None, None, correlation * count, mean_grad * count


_normalize_by_own.defvjp(lambda *operands: (normalize(*operands), operands), _backward)


@jax.jit
@jax.checkpoint
def layer_normalize(x: Float[Array, "... c"], scale: Channels, bias: Channels) -> Array:
    """The gradient keeps only `x`, where it would otherwise keep four arrays of that size."""
    x -= x.mean(-1, keepdims=True)
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * scale + bias


def unit_vectors(x: Float[Array, "... d"]) -> Float[Array, "... d"]:
    """Scales each vector to length one in float32. A zero vector stays zero, with a finite gradient."""
    x = x.astype(jnp.float32)
    return x * lax.rsqrt(jnp.sum(x * x, -1, keepdims=True) + 1e-12)
