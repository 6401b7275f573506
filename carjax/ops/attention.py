"""Attention whose memory grows linearly with the number of pixels, forward and backward."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from carjax.ops.blocks import map_row_blocks, sum_row_blocks
from carjax.ops.exponential import plain_exp, rough_exp
from carjax.ops.matmul import matmul, product, transpose

_CUDNN_WIDTHS = range(8, 129, 8)


@partial(jax.jit, static_argnames=("scale", "block_rows"))
def attend(
    queries: Float[Array, "b n d"],
    keys: Float[Array, "b m d"],
    values: Float[Array, "b m v"],
    *,
    scale: float,
    key_bias: Float[Array, "b m"] | None = None,
    block_rows: int | None = None,
) -> Float[Array, "b n v"]:
    """`softmax(scale * queries @ keys.mT + key_bias) @ values`, in float32.

    Each of the two products runs in the precision of its inputs.
    """
    return _attend(scale, block_rows, queries, keys, values, key_bias)


def _attend_and_normalizers(
    exp: Callable[..., Array], scale: float, block_rows: int | None, *inputs: Any
) -> tuple[Array, tuple]:
    queries, keys, values, key_bias = inputs
    columns = transpose(keys)

    def attend_rows(queries: Array) -> tuple[Array, Array, Array]:
        logits = scale * matmul(queries, columns)
        if key_bias is not None:
            logits += key_bias[:, None]
        # Rounded before the sum, the weights leave one fused kernel, and are written only once.
        weights = exp(logits - (top := logits.max(-1, keepdims=True)), values.dtype)
        total = weights.sum(-1, keepdims=True, dtype=jnp.float32)
        return matmul(weights, values) / total, top, total

    result, top, total = map_row_blocks(attend_rows, queries, block_rows=block_rows)
    return result, (queries, keys, values, key_bias, result, top, total)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _attend(scale: float, block_rows: int | None, *inputs: Any) -> Array:
    # With no normalisers to keep, XLA fuses its own exponential into the product, which is faster still.
    return _attend_and_normalizers(plain_exp, scale, block_rows, *inputs)[0]


def _attend_backward(scale: float, block_rows: int | None, kept: tuple, grad: Array) -> tuple:
    """FlashAttention's (Dao et al., 2022). Going through the keys, it never transposes a block of weights."""
    queries, keys, values, key_bias, result, top, total = kept
    offsets, means = (top + jnp.log(total)).mT, jnp.sum(grad * result, -1)[:, None]
    grad = grad.astype(values.dtype)
    query_columns, grad_columns = transpose(queries), transpose(grad)

    def of_keys(keys: Array, values: Array, is_key: Array, bias: Array | None = None) -> tuple[Array, tuple]:
        logits = scale * product(keys.astype(queries.dtype), query_columns) - offsets
        logits += jnp.where(is_key, 0 if bias is None else bias, -jnp.inf)[..., None]
        weights = rough_exp(logits, values.dtype)
        logit_grads = (weights * (product(values, grad_columns) - means)).astype(queries.dtype)
        own = product(logit_grads, queries), product(weights, grad), logit_grads.sum(-1, dtype=jnp.float32)
        return product(transpose(keys.astype(queries.dtype)), logit_grads), own

    rows = keys, values, jnp.ones(keys.shape[:2], bool), *([] if key_bias is None else [key_bias])
    to_queries, (to_keys, to_values, to_bias) = sum_row_blocks(of_keys, *rows, block_rows=block_rows)
    return (
        (scale * transpose(to_queries)).astype(queries.dtype),
        (scale * to_keys).astype(keys.dtype),
        to_values.astype(values.dtype),
        None if key_bias is None else to_bias.astype(key_bias.dtype),
    )


_attend.defvjp(partial(_attend_and_normalizers, rough_exp), _attend_backward)


def attend_heads(
    queries: Float[Array, "b n heads d"],
    keys: Float[Array, "b n heads d"],
    values: Float[Array, "b n heads d"],
) -> Float[Array, "b n heads d"]:
    """Scaled dot-product attention in the precision of its inputs: fused by cuDNN on a GPU, in bfloat16."""
    if (
        jax.default_backend() == "gpu"
        and queries.dtype == jnp.bfloat16
        and queries.shape[-1] in _CUDNN_WIDTHS
    ):
        return _attend_with_cudnn(queries, keys, values)

    def attend_head(head: list[Array]) -> Array:
        return attend(*head, scale=queries.shape[-1] ** -0.5).astype(queries.dtype)

    # One head at a time keeps a block of logits in a CPU's cache.
    together = None if jax.default_backend() == "cpu" else queries.shape[2]
    heads = [jnp.moveaxis(x, 2, 0) for x in (queries, keys, values)]
    return jnp.moveaxis(jax.lax.map(attend_head, heads, batch_size=together), 0, 2)


def _attend_with_cudnn(*inputs: Array) -> Array:
    """JAX refuses the gradient for an odd length, so a masked position makes it even."""
    batch, length = inputs[0].shape[:2]
    queries, keys, values = (jnp.pad(x, [(0, 0), (0, length % 2), (0, 0), (0, 0)]) for x in inputs)
    lengths = jnp.full(batch, length, jnp.int32) if length % 2 else None
    return jax.nn.dot_product_attention(
        queries, keys, values, key_value_seq_lengths=lengths, implementation="cudnn"
    )[:, :length]
