"""Losses over pixels. A label outside `[0, classes)`, such as `IGNORE`, counts in no sum and no mean."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Integer


def cross_entropy(
    logits: Float[Array, "*pixels classes"], labels: Integer[Array, "*pixels"], *, self_weighted: bool = False
) -> Float[Array, ""]:
    """The mean of `-w * log softmax(logits)[label]` over the labelled pixels; zero if there are none.

    `w` is 1 (CARD Eq. 13) or, if `self_weighted`, the pixel's own top probability, which passes no
    gradient (CARD Eq. 15 and 16).
    """
    log_probabilities = jax.nn.log_softmax(logits)
    chosen = jax.nn.one_hot(labels.astype(jnp.int32), logits.shape[-1])
    losses = -jnp.sum(chosen * log_probabilities, -1)
    if self_weighted:
        losses *= lax.stop_gradient(jnp.exp(log_probabilities.max(-1)))
    count = jnp.sum((labels >= 0) & (labels < logits.shape[-1]))
    return losses.sum() / jnp.maximum(count, 1)
