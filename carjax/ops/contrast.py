"""CAC's directional contrastive loss (Lai et al., CVPR 2021)."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Integer

from carjax.ops.blocks import map_row_blocks
from carjax.ops.matmul import matmul, transpose

_TEMPERATURE = 0.1


def contrastive_loss(
    anchors: Float[Array, "b n d"],
    positives: Float[Array, "b n d"],
    labels: Integer[Array, "b n"],
    counted: Bool[Array, "b n"],
    negatives: Float[Array, "m d"],
    negative_labels: Integer[Array, " m"],
) -> Float[Array, ""]:
    """InfoNCE of unit vectors, averaged over the `counted` anchors; zero if there are none.

    An anchor's negatives are those with another label, unless that is below 0. Only anchors get gradients.
    """
    positives, columns = lax.stop_gradient((positives, transpose(negatives)))

    @jax.checkpoint
    def losses(anchors: Array, positives: Array, labels: Array) -> Array:
        own = jnp.sum(anchors * positives, -1, keepdims=True, dtype=jnp.float32)
        others = matmul(anchors.reshape(labels.size, -1), columns).reshape(*labels.shape, -1)
        differs = (negative_labels >= 0) & (negative_labels != labels[..., None])
        return jnp.log1p(jnp.sum(jnp.exp((others - own) / _TEMPERATURE), -1, where=differs))

    each = map_row_blocks(losses, anchors, positives, labels)
    return jnp.sum(each, where=counted) / jnp.maximum(counted.sum(), 1)
