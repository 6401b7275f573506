"""TDC's temporal-dependent classifier (Zhuang et al., CVPR 2024), for whole batches of clips at once."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Integer

from carjax.ops.matmul import product
from carjax.ops.normalization import unit_vectors

ABSENT = -1e30
"""The logit of a class that has no prototype. It is finite, so that a softmax over none stays defined."""
_PROBABILITY_FLOOR = 1e-6


def class_prototypes(
    features: Float[Array, "*frames n d"], labels: Integer[Array, "*frames n"], classes: int
) -> tuple[Float[Array, "*frames classes d"], Bool[Array, "*frames classes"]]:
    """TDC Eq. 9: each class's mean feature in each frame, and whether the class is there at all."""
    members = jax.nn.one_hot(labels, classes)
    sizes = members.sum(-2)
    return product(members.mT, features.astype(jnp.float32)) / jnp.maximum(sizes, 1)[..., None], sizes > 0


@partial(jax.jit, static_argnames="neighbours")
def prototype_loss(
    weak: Float[Array, "b t n d"],
    strong: Float[Array, "b t n d"],
    labels: Integer[Array, "b t n"],
    global_prototypes: Float[Array, "classes d"],
    global_scale: Float[Array, ""],
    context_scale: Float[Array, ""],
    *,
    neighbours: tuple[int, ...] = (-1, 1),
    targets: Integer[Array, "b t n"] | None = None,
    class_weights: Float[Array, " classes"] | None = None,
) -> Float[Array, ""]:
    """TDC Eq. 10 to 17, normalised as in the authors' code.

    A `strong` feature takes one softmax over its scaled cosines with the global prototypes and with those
    of the `weak` features in a neighbouring frame. Its loss is `-log` of the two probabilities of its label,
    added. That is averaged over a frame's pixels, summed over frames, and averaged over clips and directions.

    `neighbours` holds -1 for the frame before and 1 for the one after; with neither, only global
    prototypes are used. A label outside `[0, classes)` counts nowhere.

    `targets` are the labels of `strong`, if mixing made them differ from `labels`. With `class_weights`,
    a frame's mean weights each pixel by its target.
    """
    classes, units = len(global_prototypes), unit_vectors(strong)
    own = jax.nn.one_hot(labels if targets is None else targets, classes, dtype=bool)
    global_logits = global_scale * product(units, unit_vectors(global_prototypes).T)
    prototypes, present = class_prototypes(weak, labels, classes)

    def with_context(offset: int) -> Array:
        """Eq. 11 and 13. The authors' floor applies wherever the frame has that neighbour."""
        there = _from_neighbour(present, offset)[:, :, None]
        cosines = product(units, unit_vectors(_from_neighbour(prototypes, offset)).mT)
        log_p = _log_probability([global_logits, jnp.where(there, context_scale * cosines, ABSENT)], own)
        return jnp.where(there.any(-1), jnp.logaddexp(log_p, math.log(_PROBABILITY_FLOOR)), log_p)

    directions = [with_context(offset) for offset in neighbours] or [_log_probability([global_logits], own)]
    weights = jnp.sum(own * (1.0 if class_weights is None else class_weights), -1)
    total = weights.sum(-1)
    per_frame = jnp.sum(-weights * jnp.stack(directions).mean(0), -1) / jnp.where(total > 0, total, 1)
    return per_frame.sum(1).mean()


def _log_probability(logits: list[Array], own: Array) -> Array:
    """One softmax over all the sets of prototypes, with the label's probabilities added up."""
    of_label = jnp.stack([jnp.sum(x, -1, where=own) for x in logits])
    return jax.nn.logsumexp(of_label, 0) - jax.nn.logsumexp(jnp.concatenate(logits, -1), -1)


def _from_neighbour(x: Array, offset: int) -> Array:
    """Frame `t` gets the value of frame `t + offset`, or zeros past either end of the clip."""
    padding = [(-offset, offset, 0) if axis == 1 else (0, 0, 0) for axis in range(x.ndim)]
    return jax.lax.pad(x, jnp.zeros((), x.dtype), padding)
