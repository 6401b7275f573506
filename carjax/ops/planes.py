"""Reductions over a short last axis, such as classes or colours, at every pixel.

They run on planes, with that axis first, which XLA vectorises. `Grid.upsample` also builds planes, and the
transpositions between two such operations cancel.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped


def to_planes(x: Shaped[Array, "*pixels c"]) -> Shaped[Array, "c *pixels"]:
    return jnp.moveaxis(x, -1, 0)


def from_planes(x: Shaped[Array, "c *pixels"]) -> Shaped[Array, "*pixels c"]:
    return jnp.moveaxis(x, 0, -1)


def plane_numbers(planes: Shaped[Array, "c *pixels"]) -> Int[Array, "c *pixels"]:
    return jax.lax.broadcasted_iota(jnp.int32, planes.shape, 0)


def softmax(logits: Float[Array, "*pixels classes"]) -> Float[Array, "*pixels classes"]:
    return from_planes(jax.nn.softmax(to_planes(logits), 0))


def top_score(scores: Float[Array, "*pixels classes"]) -> Float[Array, "*pixels"]:
    return to_planes(scores).max(0)


def top_class(scores: Float[Array, "*pixels classes"]) -> Int[Array, "*pixels"]:
    """`argmax`, as one pass over the planes: XLA does not vectorise its own on a CPU."""
    best, *others = to_planes(scores)
    winners = jnp.zeros(best.shape, jnp.int32)
    for number, plane in enumerate(others, start=1):
        winners, best = jnp.where(plane > best, number, winners), jnp.maximum(best, plane)
    return winners
