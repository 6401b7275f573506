from dataclasses import replace

import jax
import numpy as np
import optax
import pytest

from carjax.config import OptimizerSettings
from carjax.training.optimizer import make_optimizer
from tests import plain

STEPS = 8
SETTINGS = OptimizerSettings(
    learning_rate=0.1, head_multiplier=2.0, helper_multiplier=5.0, weight_decay=0.2, train_norms=True
)
BACKBONE_NORM = "segmenter/backbone/stem/norm/scale"
MULTIPLIERS = {
    "segmenter/backbone/stem/conv/kernel": 1,
    BACKBONE_NORM: 1,
    "segmenter/backbone/norm/scale": 1,
    "segmenter/head/branches/0/bias": 2,
    "relation/reduce/0/norm/scale": 5,
}


def sgd(weights, gradients, rates, decay):
    velocity = 0
    for gradient, rate in zip(gradients, rates, strict=True):
        velocity = 0.9 * velocity + gradient + decay * weights
        weights = weights - rate * velocity
    return weights


def adamw(weights, gradients, rates, decay):
    m = v = 0
    for t, (gradient, rate) in enumerate(zip(gradients, rates, strict=True), start=1):
        m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        direction = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        weights = weights * (1 - rate * decay) - rate * direction
    return weights


def optimize(settings):
    """Random weights, their random gradients at each step, and the weights after those steps."""
    rng, optimizer = np.random.default_rng(0), make_optimizer(settings, STEPS)
    start, gradients = (
        {path: rng.standard_normal(shape, np.float32) for path in MULTIPLIERS} for shape in (3, (STEPS, 3))
    )

    def step(carry, gradient):
        weights, state = carry
        updates, state = optimizer.update(gradient, state, weights)
        return (optax.apply_updates(weights, updates), state), None

    (end, _), _ = jax.lax.scan(step, (start, optimizer.init(start)), gradients)
    return start, gradients, end


@pytest.mark.parametrize("rule", [sgd, adamw])
@pytest.mark.parametrize(
    ("ramp_steps", "ramp"), [(0, 1), (4, [0.25, 0.5, 0.75, 1, 1, 1, 1, 1])], ids=["no ramp", "ramp"]
)
def test_each_part_follows_the_plain_rule_at_its_own_decaying_rate(rule, ramp_steps, ramp):
    start, gradients, end = optimize(replace(SETTINGS, name=rule.__name__, ramp_steps=ramp_steps))
    rates = 0.1 * (1 - np.arange(STEPS) / STEPS) ** 0.9 * ramp
    for path, multiplier in MULTIPLIERS.items():
        expected = rule(start[path], plain.float64(gradients[path]), multiplier * rates, decay=0.2)
        plain.assert_close(end[path], expected, 1e-4)


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_frozen_norms_of_the_backbone_neither_learn_nor_decay(name):
    start, _, end = optimize(replace(SETTINGS, name=name, train_norms=False))
    assert [path for path in start if np.array_equal(start[path], end[path])] == [BACKBONE_NORM]
