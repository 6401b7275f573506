"""Losses over pixels. A label outside `[0, classes)`, such as `IGNORE`, counts in no sum and no mean."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Integer

from carjax.ops.planes import plane_max, plane_numbers, plane_sum, softmax, to_planes

_HARD_BELOW = 0.7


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
    planes, labels = to_planes(logits), labels.astype(jnp.int32)
    shifted = planes - plane_max(planes)
    normalizer = plane_sum(jnp.exp(shifted))
    losses = (jnp.log(normalizer) - _of_label(shifted, labels)) * pixel_weights
    if self_weighted:
        losses /= lax.stop_gradient(normalizer)
    table = jnp.ones(len(planes)) if class_weights is None else jnp.asarray(class_weights)
    weights = table.at[labels].get(mode="fill", fill_value=0, wrap_negative_indices=False)
    total = weights.sum()
    return jnp.sum(weights * losses) / jnp.where(total > 0, total, 1)


def _of_label(planes: Array, labels: Array) -> Array:
    """Zero where the label is no class."""
    return plane_sum(jnp.where(plane_numbers(planes) == labels, planes, 0))


def hard_pixels(
    logits: Float[Array, "*pixels classes"],
    labels: Integer[Array, "*pixels"],
    *,
    at_least: int,
) -> Bool[Array, "*pixels"]:
    """OHEM: the pixels whose label's probability is at most 0.7, or else the `at_least` hardest."""
    planes, labels = to_planes(softmax(lax.stop_gradient(logits))), labels.astype(jnp.int32)
    probabilities = jnp.where((labels >= 0) & (labels < len(planes)), _of_label(planes, labels), 2)

    # Bisection needs only sums, where a sort would gather the batch on one device.
    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bounds[0] + bounds[1]) / 2
        enough = jnp.sum(probabilities <= middle) >= at_least
        return jnp.where(enough, bounds[0], middle), jnp.where(enough, middle, bounds[1])

    return probabilities <= lax.fori_loop(0, 24, halve, (jnp.float32(_HARD_BELOW), jnp.float32(1)))[1]


def balancing_weights(counts: Float[Array, " classes"], power: float) -> Float[Array, " classes"]:
    """Each class's share of the pixels to the power `-power`. The floor bounds a nearly absent class."""
    return jnp.maximum(counts / jnp.maximum(counts.sum(), 1e-9), 1e-3) ** -power


def probability_error(
    logits: Float[Array, "*pixels classes"],
    target: Float[Array, "*pixels classes"],
    valid: Bool[Array, "*pixels"],
) -> Float[Array, ""]:
    """The mean of `(softmax(logits) - target) ** 2` over classes and valid pixels; zero if there are none."""
    errors = to_planes(softmax(logits) - target) ** 2
    return jnp.sum(plane_sum(errors) / len(errors), where=valid) / jnp.maximum(valid.sum(), 1)


def sigmoid_ramp(step: Array, steps: float) -> Array | float:
    """Laine and Aila's `exp(-5 (1 - step / steps) ** 2)`, which stays at 1 from `steps` on."""
    return jnp.exp(-5 * (1 - jnp.minimum(step / steps, 1)) ** 2) if steps else 1.0
