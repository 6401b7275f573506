"""Working through a pixels-by-pixels matrix a few rows at a time."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

Sum = TypeVar("Sum")
Tree = TypeVar("Tree")

BLOCK_ROWS = 256
"""On a CPU, whose cache should hold a block."""
_ACCELERATOR_BLOCK_ROWS = 2048


def map_row_blocks(function: Callable[..., Tree], *arrays: Array, block_rows: int | None = None) -> Tree:
    """Applies `function` to blocks of `[batch, rows, ...]` arrays and joins its results along the rows.

    The last block is padded with zeros, so rows must not affect each other.
    """
    return sum_row_blocks(lambda *block: (None, function(*block)), *arrays, block_rows=block_rows)[1]


def sum_row_blocks(
    function: Callable[..., tuple[Sum, Tree]], *arrays: Array, block_rows: int | None = None
) -> tuple[Sum, Tree]:
    """As `map_row_blocks`, for a function with two results. The first is added up over the blocks."""
    rows = arrays[0].shape[1]
    block_rows = block_rows or (BLOCK_ROWS if jax.default_backend() == "cpu" else _ACCELERATOR_BLOCK_ROWS)
    count = -(-rows // block_rows)
    if count == 1:
        return function(*arrays)
    size = -(-rows // count)

    def split(x: Array) -> Array:
        padded = jnp.pad(x, [(0, count * size - rows if axis == 1 else 0) for axis in range(x.ndim)])
        return padded.reshape(x.shape[0], count, size, *x.shape[2:]).swapaxes(0, 1)

    def join(x: Array) -> Array:
        return x.swapaxes(0, 1).reshape(x.shape[1], count * size, *x.shape[3:])[:, :rows]

    def add_block(total: Sum, block: list[Array]) -> tuple[Sum, Tree]:
        term, result = function(*block)
        return jax.tree.map(jnp.add, total, term), result

    blocks = [split(x) for x in arrays]
    term, _ = jax.eval_shape(function, *(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in blocks))
    total, results = lax.scan(add_block, jax.tree.map(jnp.zeros_like, term), blocks)
    return total, jax.tree.map(join, results)
