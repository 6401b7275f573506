"""Single-head attention whose memory grows linearly with the number of pixels, forward and backward."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from carjax.ops.blocks import BLOCK_ROWS, map_row_blocks
from carjax.ops.matmul import matmul, transpose


@partial(jax.jit, static_argnames=("scale", "block_rows"))
def attend(
    queries: Float[Array, "b n d"],
    keys: Float[Array, "b m d"],
    values: Float[Array, "b m v"],
    *,
    scale: float,
    key_bias: Float[Array, "b m"] | None = None,
    block_rows: int = BLOCK_ROWS,
) -> Float[Array, "b n v"]:
    """`softmax(scale * queries @ keys.mT + key_bias) @ values`, in float32.

    Each of the two products runs in the precision of its inputs.
    """
    columns = transpose(keys)

    @jax.checkpoint
    def attend_rows(queries: Array) -> Array:
        logits = scale * matmul(queries, columns)
        if key_bias is not None:
            logits += key_bias[:, None]
        weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
        return matmul(weights.astype(values.dtype), values) / weights.sum(-1, keepdims=True)

    return map_row_blocks(attend_rows, queries, block_rows=block_rows)
