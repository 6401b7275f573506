"""The optimizer of one stage."""

import functools

import jax.numpy as jnp
import optax
from jaxtyping import Array

from carjax.config import OptimizerSettings
from carjax.networks.variables import Arrays

_SCHEDULES = {
    "poly": lambda progress: jnp.maximum(1 - progress, 0) ** 0.9,
    "slow_start": lambda progress: jnp.where(progress < 1 / 40, 0.1, 1),
    "halfway": lambda progress: jnp.where(progress < 1 / 2, 1, 0.1),
}


def make_optimizer(settings: OptimizerSettings, steps: int) -> optax.GradientTransformation:
    """SGD or AdamW as PyTorch computes them, with a schedule over `steps`."""

    def descend(updates: Arrays, step: Array, params: object = None) -> tuple[Arrays, Array]:
        ramp = jnp.minimum((step + 1) / max(settings.ramp_steps, 1), 1)
        remaining = _SCHEDULES[settings.schedule](step / steps)

        @functools.cache
        def descent(multiplier: float) -> Array:
            first = settings.learning_rate * multiplier
            final = min(settings.final_learning_rate, first)
            return -ramp * (final + (first - final) * remaining)

        return {path: descent(_multiplier(settings, path)) * x for path, x in updates.items()}, step + 1

    decay = optax.add_decayed_weights(settings.weight_decay)
    direction = (decay, optax.trace(0.9)) if settings.name == "sgd" else (optax.scale_by_adam(), decay)
    return optax.chain(*direction, optax.GradientTransformation(lambda _: jnp.zeros((), jnp.int32), descend))


def _multiplier(settings: OptimizerSettings, path: str) -> float:
    """`path` is the name of a network, then of its part. Learned `scales` keep the backbone's rate."""
    part = path.split("/")[1]
    if part == "backbone":
        is_batch_norm = "/norm/" in path and "/backbone/norm/" not in path  # That is DINOv2's last layer.
        return float(settings.train_norms or not is_batch_norm)
    return {"head": settings.head_multiplier, "scales": 1.0}.get(part, settings.helper_multiplier)
