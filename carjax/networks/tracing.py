"""Blocks that a network repeats are traced, differentiated and lowered once for each shape."""

from functools import partial, wraps
from typing import Any, cast

import jax
from flax import nnx
from jaxtyping import Array

from carjax.networks.rematerialization import Call


def traced_once(method: Call) -> Call:
    """Marks a module's method of one array and of hashable keywords. With `train` it may set statistics."""

    @partial(jax.jit, static_argnums=(0, 1))
    def pure(graph: nnx.GraphDef, options: tuple, state: nnx.State, x: Array) -> tuple[Array, nnx.State]:
        copy = nnx.merge(graph, state, copy=True)
        return method(copy, x, **dict(options)), nnx.state(copy, nnx.BatchStat)

    @wraps(method)
    def call(module: nnx.Module, x: Array, **options: Any) -> Array:
        graph, state = nnx.split(module)
        result, statistics = pure(graph, tuple(options.items()), state, x)
        if options.get("train"):
            nnx.update(module, statistics)
        return result

    return cast(Call, call)
