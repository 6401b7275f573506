"""Losses over pixels. A label outside `[0, classes)`, such as `IGNORE`, counts in no sum and no mean."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Integer


def cross_entropy(
    logits: Float[Array, "*pixels classes"],
    labels: Integer[Array, "*pixels"],
    *,
    self_weighted: bool = False,
    class_weights: Float[Array, " classes"] | None = None,
    pixel_weights: Float[Array, "*pixels"] | float = 1.0,
) -> Float[Array, ""]:
    """The mean of `-w * log softmax(logits)[label]` over the labelled pixels; zero if there are none.

    `w` is `pixel_weights` times, if `self_weighted`, the pixel's own top probability, which passes no
    gradient (CARD Eq. 13, 15 and 16). With `class_weights`, the mean weights each pixel by its label.
    """
    log_probabilities = jax.nn.log_softmax(logits)
    chosen = jax.nn.one_hot(labels.astype(jnp.int32), logits.shape[-1])
    if class_weights is not None:
        chosen *= class_weights
    losses = -pixel_weights * jnp.sum(chosen * log_probabilities, -1)
    if self_weighted:
        losses *= lax.stop_gradient(jnp.exp(log_probabilities.max(-1)))
    total = chosen.sum()
    return losses.sum() / jnp.where(total > 0, total, 1)


def balancing_weights(counts: Float[Array, " classes"], power: float) -> Float[Array, " classes"]:
    """Each class's share of the pixels to the power `-power`. The floor bounds a nearly absent class."""
    return jnp.maximum(counts / jnp.maximum(counts.sum(), 1e-9), 1e-3) ** -power
