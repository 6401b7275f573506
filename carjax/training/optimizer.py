"""The optimizer of one stage."""

import jax.numpy as jnp
import optax
from jaxtyping import Array

from carjax.config import OptimizerSettings
from carjax.networks.variables import Arrays


def make_optimizer(settings: OptimizerSettings, steps: int) -> optax.GradientTransformation:
    """SGD or AdamW as PyTorch computes them, with polynomial decay over `steps`."""

    def rate(step: Array) -> Array:
        ramp = jnp.minimum((step + 1) / max(settings.ramp_steps, 1), 1)
        return settings.learning_rate * ramp * jnp.maximum(1 - step / steps, 0) ** 0.9

    def scale_by_part(updates: Arrays, _: object) -> Arrays:
        return {path: update * _multiplier(settings, path) for path, update in updates.items()}

    decay = optax.add_decayed_weights(settings.weight_decay)
    direction = (decay, optax.trace(0.9)) if settings.name == "sgd" else (optax.scale_by_adam(), decay)
    return optax.chain(*direction, optax.stateless(scale_by_part), optax.scale_by_learning_rate(rate))


def _multiplier(settings: OptimizerSettings, path: str) -> float:
    """`path` starts with the network's name, and then with `backbone` or `head` in a segmenter."""
    part = path.split("/")[1]
    if part == "backbone":
        return float(settings.train_norms or "/norm/" not in path)
    return settings.head_multiplier if part == "head" else settings.helper_multiplier
