"""Reductions over a short last axis, such as classes or colours, at every pixel.

They run on planes, with that axis first, which XLA vectorises. `Grid.upsample` also builds planes, and the
transpositions between two such operations cancel.
"""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Shaped

from carjax.ops.matmul import materialize


def to_planes(x: Shaped[Array, "*pixels c"]) -> Shaped[Array, "c *pixels"]:
    return jnp.moveaxis(x, -1, 0)


def from_planes(x: Shaped[Array, "c *pixels"]) -> Shaped[Array, "*pixels c"]:
    return jnp.moveaxis(x, 0, -1)


def plane_numbers(planes: Shaped[Array, "c *pixels"]) -> Int[Array, "c *pixels"]:
    return lax.broadcasted_iota(jnp.int32, planes.shape, 0)


@jax.jit
def plane_max(planes: Float[Array, "c *pixels"]) -> Float[Array, "*pixels"]:
    """Without a gradient."""
    return _across(jnp.maximum, jnp.max, lax.stop_gradient(planes))


@jax.custom_jvp
@jax.jit
def plane_sum(planes: Float[Array, "c *pixels"]) -> Float[Array, "*pixels"]:
    return _across(jnp.add, jnp.sum, planes)


plane_sum.defjvps(lambda tangent, *_: tangent.sum(0))


def _across(pair: Callable[[Array, Array], Array], whole: Callable[..., Array], planes: Array) -> Array:
    """A CPU goes plane by plane, which is ten times as fast as the library that XLA gives reductions to."""
    return lax.platform_dependent(
        planes, cpu=lambda x: materialize(reduce(pair, list(x))), default=partial(whole, axis=0)
    )


def softmax(logits: Float[Array, "*pixels classes"]) -> Float[Array, "*pixels classes"]:
    weights = _weights(logits)
    return from_planes(weights / plane_sum(weights))


def top_probability(logits: Float[Array, "*pixels classes"]) -> Float[Array, "*pixels"]:
    """The largest of the `softmax`."""
    return 1 / plane_sum(_weights(logits))


def _weights(logits: Array) -> Array:
    planes = to_planes(logits)
    return jnp.exp(planes - plane_max(planes))


def top_class(scores: Float[Array, "*pixels classes"]) -> Int[Array, "*pixels"]:
    """`argmax`, as one pass over the planes: XLA does not vectorise its own on a CPU."""
    best, *others = to_planes(scores)
    winners = jnp.zeros(best.shape, jnp.int32)
    for number, plane in enumerate(others, start=1):
        winners, best = jnp.where(plane > best, number, winners), jnp.maximum(best, plane)
    return winners
