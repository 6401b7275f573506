"""CCT's changes to a feature map (Ouali et al., CVPR 2020). Gradients pass through the features alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Integer, PRNGKeyArray

from carjax.ops.normalization import unit_vectors

Features = Float[Array, "b h w d"]

_CUTOUT_SHARE = 0.4
_PUSH_LENGTH = 2.0


def drop_channels(key: PRNGKeyArray, x: Features) -> Features:
    return 2 * x * jax.random.bernoulli(key, shape=(len(x), 1, 1, x.shape[-1]))


def add_noise(key: PRNGKeyArray, x: Features) -> Features:
    """Up to 30% of each value, the same in every image."""
    return x * jax.random.uniform(key, x.shape[1:], minval=0.7, maxval=1.3)


def drop_peaks(key: PRNGKeyArray, x: Features) -> Features:
    """Erases the cells whose mean reaches 70% to 90% of the image's highest."""
    means = x.mean(-1, keepdims=True)
    return x * (means < jax.random.uniform(key, minval=0.7, maxval=0.9) * means.max((1, 2), keepdims=True))


def push_adversarially(key: PRNGKeyArray, x: Features, decode: Callable[[Features], Array]) -> Features:
    """VAT: one power iteration towards the change of each image that moves `softmax(decode(x))` most.

    The iteration is the KL divergence's Hessian times a random direction. CCT takes that as a finite
    difference with a step of 1e-6, which float32 rounds away, so this takes its limit.
    """
    logits, forward = jax.linearize(decode, fixed := lax.stop_gradient(x))
    change, p = forward(jax.random.uniform(key, x.shape) - 0.5), jax.nn.softmax(logits)
    [direction] = jax.linear_transpose(forward, fixed)(p * (change - jnp.sum(p * change, -1, keepdims=True)))
    # Scaled to its largest value first, since a saturated softmax leaves it too small to square.
    direction = direction / jnp.maximum(jnp.abs(direction).max((1, 2, 3), keepdims=True), 1e-30)
    return x + _PUSH_LENGTH * lax.stop_gradient(unit_vectors(direction.reshape(len(x), -1)).reshape(x.shape))


def cut_out(key: PRNGKeyArray, x: Features, labels: Integer[Array, "b h w"], classes: int) -> Features:
    """For each class but 0, erases a random box with 0.4 of the sides of the box around that class."""
    members = labels[:, None] == jnp.arange(1, classes)[:, None, None]

    def span(occupied: Array, draw: Array) -> Array:
        centres = jnp.arange(occupied.shape[-1]) + 0.5
        low = jnp.min(jnp.where(occupied, centres - 0.5, len(centres)), -1, keepdims=True)
        size = jnp.maximum(jnp.max(jnp.where(occupied, centres + 0.5, 0), -1, keepdims=True) - low, 0)
        start = low + draw * (1 - _CUTOUT_SHARE) * size
        return (centres >= start) & (centres < start + _CUTOUT_SHARE * size)

    down, across = jax.random.uniform(key, (2, *members.shape[:2], 1))
    boxes = span(members.any(3), down)[..., None] & span(members.any(2), across)[:, :, None]
    return x * ~boxes.any(1)[..., None]
