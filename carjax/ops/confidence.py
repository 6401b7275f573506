"""Class-wise confidence banks (CARD section 3.2): a queue of recent top probabilities for each class."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Integer, PRNGKeyArray


class ConfidenceBank(NamedTuple):
    """Each row holds a class's newest confidences first, then NaN where it is not yet full."""

    confidences: Float[Array, "classes size"]

    @classmethod
    def empty(cls, classes: int, size: int = 2048) -> "ConfidenceBank":
        return cls(jnp.full((classes, size), jnp.nan))

    def push(
        self,
        key: PRNGKeyArray,
        labels: Integer[Array, "*pixels"],
        confidences: Float[Array, "*pixels"],
        *,
        limit: int = 64,
    ) -> "ConfidenceBank":
        """Adds up to `limit` random pixels of each class, so that a large class still spans many steps."""
        classes, size = self.confidences.shape
        order = jax.random.permutation(key, labels.size)
        labels, confidences = labels.ravel()[order].astype(jnp.int32), confidences.ravel()[order]
        seen = jnp.cumsum(jax.nn.one_hot(labels, classes, dtype=jnp.int32), 0)
        rank = jnp.take_along_axis(seen, labels[:, None], 1, mode="clip")[:, 0] - 1
        new = jnp.zeros((classes, limit)).at[labels, rank].set(confidences, mode="drop")
        added, slots = jnp.minimum(seen[-1], limit)[:, None], jnp.arange(size)
        source = jnp.where(slots < added, slots, slots - added + limit)
        return ConfidenceBank(jnp.take_along_axis(jnp.concatenate([new, self.confidences], 1), source, 1))

    def percentiles(self, percents: Int[Array, " n"]) -> Float[Array, "n classes"]:
        """Each class's thresholds. An empty bank gives NaN, which no confidence is above or below."""
        return jnp.nanpercentile(self.confidences, percents, axis=1)
