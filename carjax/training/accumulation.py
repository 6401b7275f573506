"""Taking a batch in parts, one after another, so that only one part's activations exist at a time."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from carjax.methods.base import Batch
from carjax.networks.variables import Arrays
from data_pipelines.errors import UserError

Carried = TypeVar("Carried")
Metrics = dict[str, Array]


def check_parts(parts: int, name: str, batch_size: int, devices: int) -> None:
    if parts > 1 and batch_size % (parts * devices):
        raise UserError(
            f"train.micro_batches is {parts}, and each part needs a row on each of the {devices} device(s). "
            f"Lower it, or make {name} ({batch_size}) a multiple of {parts * devices}."
        )


def accumulate(
    gradients: Callable[[Carried, Batch, Array], tuple[Arrays, Metrics, Carried]],
    carried: Carried,
    batch: Batch,
    *,
    parts: int,
    like: Arrays,
) -> tuple[Arrays, Metrics, Carried]:
    """The means of `gradients(carried, part, number)` over the parts, each carrying on from the last.

    Row `i` is in part `i % parts`. So no row leaves its device, and the parts are the same on any number.
    """

    def add(before: tuple[Arrays, Carried], number: Array) -> tuple[tuple[Arrays, Carried], Metrics]:
        part = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:])[:, number], batch)
        grads, metrics, after = gradients(before[1], part, number)
        return (jax.tree.map(lambda total, x: total + x / parts, before[0], grads), after), metrics

    zeros = jax.tree.map(jnp.zeros_like, like)
    (grads, carried), metrics = jax.lax.scan(add, (zeros, carried), jnp.arange(parts))
    return grads, jax.tree.map(jnp.mean, metrics), carried
