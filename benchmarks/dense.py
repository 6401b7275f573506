"""The pixels-by-pixels operations as one would first write them, holding the whole matrix."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from carjax.ops.normalization import unit_vectors


def relation_loss(embeddings: Array, labels: Array, *, classes: int) -> Array:
    units, known = unit_vectors(embeddings), labels < classes
    cosines = units @ units.mT
    pairs, same = known[:, :, None] & known[:, None], labels[:, :, None] == labels[:, None]

    def mean(losses: Array, chosen: Array) -> Array:
        return losses.sum(where=chosen) / jnp.maximum(chosen.sum(dtype=jnp.float32), 1)

    return mean(jax.nn.softplus(-cosines), pairs & same) + mean(jax.nn.softplus(cosines), pairs & ~same)


def vote(embeddings: Array, voter_embeddings: Array, voter_probabilities: Array, may_vote: Array) -> Array:
    cosines = unit_vectors(embeddings) @ unit_vectors(voter_embeddings).mT
    return jax.nn.softmax(cosines, where=may_vote[:, None]) @ voter_probabilities


def attend(queries: Array, keys: Array, values: Array, *, scale: float) -> Array:
    return jax.nn.softmax(scale * queries @ keys.mT) @ values
