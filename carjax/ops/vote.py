"""CARD's correction of pseudo labels. The vote is attention: embeddings ask, probabilities answer."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from carjax.ops.attention import attend
from carjax.ops.grid import Grid
from carjax.ops.normalization import unit_vectors
from carjax.ops.planes import from_planes, plane_numbers, to_planes, top_class

_NO_SAY = -1e30


def vote(
    embeddings: Float[Array, "b n d"],
    voter_embeddings: Float[Array, "b m d"],
    voter_probabilities: Float[Array, "b m classes"],
    may_vote: Bool[Array, "b m"],
    *,
    temperature: float = 1.0,
    balance: float = 0.0,
) -> Float[Array, "b n classes"]:
    """CARD Eq. 10 and the sum in Eq. 11, `sum_j softmax_j(cos(f_i, f_j) / temperature) * p_j`, per image.

    The defaults are the paper's, under which a large class outvotes a closer, smaller one.
    Each voter's weight is divided by the number of voters of its class, to the power `balance`.
    An image with no voters gets zeros.
    """
    bias = jnp.where(may_vote, 0, _NO_SAY)
    if balance:
        members = jax.nn.one_hot(voter_probabilities.argmax(-1), voter_probabilities.shape[-1])
        sizes = jnp.sum(members * may_vote[..., None], 1, keepdims=True)
        bias -= balance * jnp.log(jnp.maximum(jnp.sum(members * sizes, -1), 1))
    queries, keys = (unit_vectors(x).astype(x.dtype) for x in (embeddings, voter_embeddings))
    values = voter_probabilities * may_vote[..., None]
    return attend(queries, keys, values, scale=1 / temperature, key_bias=bias)


def pixel_votes(
    votes: Float[Array, "b h w classes"], grid: Grid, labels: Int[Array, "b H W"], *, keep_borders: bool
) -> Float[Array, "b H W classes"]:
    """Interpolates the votes of cells. Alone, that would blur a border that `labels` place more finely.

    To `keep_borders`, a pixel's own class gets its best vote in the 3x3 cells around.
    """
    plain = grid.upsample(votes, labels.shape[1:])
    if not keep_borders:
        return plain
    best = lax.reduce_window(votes, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 1, 1, 1), "SAME")
    own, others = to_planes(grid.upsample(best, labels.shape[1:])), to_planes(plain)
    return from_planes(jnp.where(plane_numbers(own) == labels, own, others))


def correct_labels(
    probabilities: Float[Array, "*pixels classes"],
    votes: Float[Array, "*pixels classes"],
    noisy: Bool[Array, "*pixels"],
) -> Int[Array, "*pixels"]:
    """CARD Eq. 11 and 12: the best class of `p + votes` where `noisy`, and of `p` elsewhere."""
    return top_class(from_planes(to_planes(probabilities) + noisy * to_planes(votes)))
