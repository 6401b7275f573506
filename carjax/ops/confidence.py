"""Class-wise confidence banks (CARD section 3.2): the teacher's recent top probabilities for each class."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Integer, PRNGKeyArray, Real

from carjax.ops.class_queues import ClassQueues, sample_by_class

BANK_SIZE = 2048
# Capped, so that the bank of a large class spans as many steps as that of a small one.
SAMPLES_PER_STEP = 64


def empty_bank(classes: int) -> ClassQueues:
    return ClassQueues.empty(classes, BANK_SIZE)


def update_bank(
    bank: ClassQueues,
    key: PRNGKeyArray,
    confidence: Float[Array, "*pixels"],
    labels: Integer[Array, "*pixels"],
) -> ClassQueues:
    return bank.push(
        sample_by_class(key, confidence, labels, classes=len(bank.counts), limit=SAMPLES_PER_STEP)
    )


def noisy_percentile(step: Integer[Array, ""], total: int, upper: int) -> Integer[Array, ""]:
    """CARD Eq. 7, `ceil(b / 10 * t / T) * 10` with `t = step + 1`: from 10 to `upper` in equal phases."""
    return -(-(upper // 10) * (step + 1) // total) * 10


def noisy_and_reliable(
    bank: ClassQueues,
    confidence: Float[Array, "*pixels"],
    labels: Integer[Array, "*pixels"],
    *,
    low: Real[Array, ""] | float,
    high: float,
) -> tuple[Bool[Array, "*pixels"], Bool[Array, "*pixels"]]:
    """CARD Eq. 5, 8 and 9: R is below the `low` percentile of its class's bank, and Q above the `high` one.

    A pixel with no class, or whose class has an empty bank, is in neither.
    """
    thresholds = _percentiles(bank, jnp.array([low, high], jnp.float32))
    below, above = thresholds.at[:, labels].get(mode="fill", fill_value=jnp.nan, wrap_negative_indices=False)
    return confidence < below, confidence > above


def _percentiles(bank: ClassQueues, percents: Float[Array, " n"]) -> Float[Array, "n classes"]:
    """NaN for an empty class. Unlike `jnp.nanpercentile`, exact between equal values, so ties stay ties."""
    ordered = jnp.sort(jnp.where(bank.filled, bank.values, jnp.inf), axis=1, stable=False).T
    position = percents[:, None] * (bank.counts - 1) / 100
    lower, upper = (jnp.take_along_axis(ordered, i(position).astype(int), 0) for i in (jnp.floor, jnp.ceil))
    return jnp.where(bank.counts > 0, lower + position % 1 * (upper - lower), jnp.nan)
