"""IFR's inter-frame reconstruction (Zhuang et al., CVPR 2022)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Integer

from carjax.ops.matmul import product
from carjax.ops.normalization import unit_vectors
from carjax.ops.prototypes import ABSENT, class_prototypes

_TEMPERATURE = 0.5


def reconstruct(
    target: Float[Array, "b n d"],
    source: Float[Array, "b m d"],
    source_labels: Integer[Array, "b m"],
    *,
    classes: int,
) -> Float[Array, "b n d"]:
    """Each `target` feature as a mixture of the class means of `source`, by a softmax of their cosines.

    Only classes that `source_labels` has take part, and with none the result is zero. Gradients reach both.
    """
    prototypes, present = class_prototypes(source, source_labels, classes)
    cosines = product(unit_vectors(target), unit_vectors(prototypes).mT)
    return product(jax.nn.softmax(jnp.where(present[:, None], cosines / _TEMPERATURE, ABSENT)), prototypes)
