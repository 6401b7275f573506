"""Losses over pixels. A label outside `[0, classes)`, such as `IGNORE`, counts in no sum and no mean."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Integer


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
    losses = -jnp.sum(chosen * log_probabilities, -1) * pixel_weights
    if self_weighted:
        losses *= lax.stop_gradient(jnp.exp(log_probabilities.max(-1)))
    total = chosen.sum()
    return losses.sum() / jnp.where(total > 0, total, 1)


def hard_pixels(
    logits: Float[Array, "*pixels classes"],
    labels: Integer[Array, "*pixels"],
    *,
    at_least: int,
    below: float = 0.7,
) -> Bool[Array, "*pixels"]:
    """OHEM: the pixels whose label's probability is at most `below`, or else the `at_least` hardest."""
    chosen = jax.nn.one_hot(labels.astype(jnp.int32), logits.shape[-1], dtype=bool)
    probabilities = jnp.where(
        chosen.any(-1), jax.nn.softmax(lax.stop_gradient(logits)).sum(-1, where=chosen), 2
    )

    # Bisection needs only sums, where a sort would gather the batch on one device.
    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bounds[0] + bounds[1]) / 2
        enough = jnp.sum(probabilities <= middle) >= at_least
        return jnp.where(enough, bounds[0], middle), jnp.where(enough, middle, bounds[1])

    return probabilities <= lax.fori_loop(0, 24, halve, (jnp.float32(below), jnp.float32(1)))[1]


def balancing_weights(counts: Float[Array, " classes"], power: float) -> Float[Array, " classes"]:
    """Each class's share of the pixels to the power `-power`. The floor bounds a nearly absent class."""
    return jnp.maximum(counts / jnp.maximum(counts.sum(), 1e-9), 1e-3) ** -power
