"""Blocks that a network repeats are traced, differentiated and lowered once for each shape."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar, cast

import jax
from flax import nnx
from jaxtyping import Array

Call = TypeVar("Call", bound=Callable[..., Any])


def on_a_copy(
    method: Callable[..., Any], graph: nnx.GraphDef, state: nnx.State, *arguments: Any, **options: Any
) -> tuple[Any, nnx.State]:
    """A split module's method as a pure function, which also returns the batch statistics."""
    copy = nnx.merge(graph, state, copy=True)
    return method(copy, *arguments, **options), nnx.state(copy, nnx.BatchStat)


def traced_once(method: Call) -> Call:
    """Marks a module's method of one array and of hashable keywords. With `train` it may set statistics."""

    @partial(jax.jit, static_argnums=(0, 1))
    def pure(graph: nnx.GraphDef, options: tuple, state: nnx.State, x: Array) -> tuple[Array, nnx.State]:
        return on_a_copy(method, graph, state, x, **dict(options))

    @wraps(method)
    def call(module: nnx.Module, x: Array, **options: Any) -> Array:
        graph, state = nnx.split(module)
        result, statistics = pure(graph, tuple(options.items()), state, x)
        if options.get("train"):
            nnx.update(module, statistics)
        return result

    return cast(Call, call)
