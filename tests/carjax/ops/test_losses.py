from functools import partial

import jax
import numpy as np
import pytest

from carjax.ops.losses import balancing_weights, cross_entropy, hard_pixels
from tests import plain

loss_and_gradient = jax.jit(jax.value_and_grad(cross_entropy), static_argnames="self_weighted")


@pytest.fixture
def logits(normal):
    return 2 * normal(2, 3, 4, 5)


@pytest.fixture(params=[np.uint8(255), np.int32(255), np.int32(-1)], ids=repr)
def labels(request, rng):
    labels = rng.integers(5, size=(2, 3, 4), dtype=request.param.dtype)
    labels[0, 1:] = request.param
    return labels


def test_loss_and_gradient_follow_equation_13(logits, labels):
    loss, gradient = loss_and_gradient(logits, labels)
    expected = partial(plain.cross_entropy, labels=labels)
    plain.assert_close(loss, expected(logits))
    plain.assert_close(gradient, plain.gradient(expected, logits))


def test_the_weights_of_equations_15_and_16_pass_no_gradient(logits, labels):
    loss, gradient = loss_and_gradient(logits, labels, self_weighted=True)
    expected = partial(plain.cross_entropy, labels=labels, weights=plain.top_probability(logits))
    plain.assert_close(loss, expected(logits))
    plain.assert_close(gradient, plain.gradient(expected, logits))


def test_class_weights_make_a_weighted_mean(logits, labels):
    class_weights = np.float32([0.01, 0.02, 0, 0.05, 0.03])
    loss, gradient = loss_and_gradient(logits, labels, class_weights=class_weights)
    expected = partial(plain.cross_entropy, labels=labels, class_weights=class_weights)
    plain.assert_close(loss, expected(logits))
    plain.assert_close(gradient, plain.gradient(expected, logits))


@pytest.mark.parametrize(
    ("counts", "power", "ratios"),
    [
        ([16, 4, 1], 0.5, [1, 2, 4]),
        ([16, 4, 0], 0, [1, 1, 1]),
        ([5, 0, 0], 1, [1, 1e3, 1e3]),
        ([0] * 3, 1, 1),
    ],
)
def test_rarer_classes_get_larger_but_bounded_weights(counts, power, ratios):
    weights = np.asarray(jax.jit(balancing_weights)(np.float32(counts), np.float32(power)))
    np.testing.assert_allclose(weights / weights[0], ratios, rtol=1e-5)


@pytest.mark.parametrize("self_weighted", [False, True])
def test_no_labels_give_zero_loss_and_gradient(logits, self_weighted):
    labels = np.full(logits.shape[:-1], 255, np.uint8)
    loss, gradient = loss_and_gradient(logits, labels, self_weighted=self_weighted)
    assert loss == 0
    np.testing.assert_array_equal(gradient, 0)


def test_a_sure_mistake_does_not_overflow():
    loss, gradient = loss_and_gradient(np.float32([[1e4, -1e4]]), np.int32([1]), self_weighted=True)
    assert loss == 2e4
    np.testing.assert_array_equal(gradient, [[1, -1]])


@pytest.mark.parametrize("at_least", [1, 150, 1000])
def test_hard_pixels_are_those_that_a_sort_finds(at_least):
    rng = np.random.default_rng(0)
    labels = rng.choice([0, 1, 2, 255], (2, 10, 12))
    logits = rng.normal(size=(2, 10, 12, 3)) + 2 * (labels[..., None] == np.arange(3))
    valid, shares = labels < 3, np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    own = np.take_along_axis(shares, (labels % 3)[..., None], -1)[..., 0]
    threshold = max(0.7, np.sort(own[valid])[:at_least][-1])
    np.testing.assert_array_equal(hard_pixels(logits, labels, at_least=at_least), valid & (own <= threshold))
