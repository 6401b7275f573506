import numpy as np
import pytest
from flax import nnx

from carjax.networks.layers import BatchNorm
from tests import plain


@pytest.fixture
def batches():
    return 1 + 2 * np.random.default_rng(0).standard_normal((2, 2, 1, 3, 4), np.float32)


@nnx.jit(static_argnames="train")
def apply(norm, x, *, train):
    return norm(x, train=train)


def test_running_statistics_move_a_tenth_of_the_way_to_the_unbiased_ones(batches):
    norm, mean, var = BatchNorm(4), 0, 1
    for x in batches:
        plain.assert_close(apply(norm, x, train=True), (x - x.mean((0, 1, 2))) / x.std((0, 1, 2)), 1e-4)
        mean, var = 0.9 * mean + 0.1 * x.mean((0, 1, 2)), 0.9 * var + 0.1 * x.var((0, 1, 2), ddof=1)
    plain.assert_close(norm.mean[...], mean)
    plain.assert_close(norm.var[...], var)


def test_evaluation_uses_the_running_statistics_and_keeps_them(batches):
    norm = BatchNorm(4)
    norm.mean[...], norm.var[...], norm.scale[...], norm.bias[...] = np.float32(
        [4 * [x] for x in (1, 4, 3, 5)]
    )
    for x in batches:
        plain.assert_close(apply(norm, x, train=False), (x - 1) / 2 * 3 + 5)
