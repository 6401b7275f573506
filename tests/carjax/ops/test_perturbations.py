from functools import partial

import jax
import numpy as np

from carjax.ops import perturbations
from tests import plain

KEY = jax.random.key(0)
FEATURES = np.random.default_rng(0).uniform(0.1, 1, (2, 10, 20, 16)).astype(np.float32)


def test_a_channel_is_dropped_or_doubled_in_a_whole_image():
    factors = np.asarray(jax.jit(perturbations.drop_channels)(KEY, FEATURES)) / FEATURES
    assert set(factors.flat) == {0, 2}
    assert (factors == factors[:, :1, :1]).all()
    assert (factors[0] != factors[1]).any()


def test_all_images_share_the_noise():
    factors = np.asarray(jax.jit(perturbations.add_noise)(KEY, FEATURES)) / FEATURES
    plain.assert_close(factors[0], factors[1])
    np.testing.assert_allclose([factors.min(), factors.max()], [0.7, 1.3], atol=0.01)


def test_the_strongest_cells_of_each_image_are_erased():
    x = FEATURES * np.float32([1, 5])[:, None, None, None]
    kept = np.asarray(jax.jit(perturbations.drop_peaks)(KEY, x)).any(-1)
    shares = x.mean(-1) / x.mean(-1).max((1, 2), keepdims=True)
    assert shares[kept].max() < min(shares[~kept].min(), 0.9)
    assert shares[~kept].min() >= 0.7


def test_the_adversarial_push_is_vats_finite_difference_in_float64():
    x, weights = FEATURES[:, :2, :2, :4], np.random.default_rng(1).normal(size=(4, 3)).astype(np.float32)
    push = partial(perturbations.push_adversarially, KEY, decode=lambda x: x @ weights)
    start = plain.float64(x) + 1e-6 * (plain.float64(jax.random.uniform(KEY, x.shape)) - 0.5)
    # The gradient of KL(p || softmax(z)) in z is softmax(z) - p.
    grad = (plain.softmax(start @ weights) - plain.softmax(plain.float64(x) @ weights)) @ weights.T
    plain.assert_close(
        jax.jit(push)(x), x + 2 * grad / np.sqrt((grad**2).sum((1, 2, 3), keepdims=True)), 1e-4
    )
    np.testing.assert_array_equal(jax.jit(jax.grad(lambda x: push(x).sum()))(x), 1)


def test_a_cutout_lies_in_its_class_and_spares_the_background():
    labels = np.zeros(FEATURES.shape[:3], int)
    labels[0, 3:8, 5:15] = 2
    erased = ~np.asarray(jax.jit(partial(perturbations.cut_out, classes=4))(KEY, FEATURES, labels)).any(-1)
    assert erased.sum() == erased[labels == 2].sum() == 2 * 4
