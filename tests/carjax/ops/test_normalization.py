from functools import partial

import jax
import numpy as np
import pytest

from carjax.ops.normalization import batch_normalize, normalize, unit_vectors
from tests import plain


def plain_batch_norm(x, scale, bias):
    x = plain.float64(x)
    return (x - x.mean((0, 1, 2))) / np.sqrt(x.var((0, 1, 2)) + 1e-5) * scale + bias


@jax.jit
def with_gradients(inputs, cotangent):
    y, backward = jax.vjp(lambda inputs: batch_normalize(**inputs)[0], inputs)
    return y, *backward(cotangent)


@pytest.fixture
def inputs(normal):
    return {"x": 3 + 2 * normal(2, 3, 4, 5), "scale": normal(5), "bias": normal(5)}


def test_result_and_gradients_match_plain_batch_normalization(inputs, normal):
    cotangent, dense = 1 + normal(*inputs["x"].shape), partial(plain_batch_norm, **inputs)
    result, gradients = with_gradients(inputs, cotangent)
    plain.assert_close(result, dense())
    for name, value in inputs.items():
        expected = plain.gradient(lambda x, name=name: np.sum(cotangent * dense(**{name: x})), value)
        plain.assert_close(gradients[name], expected)


def test_the_returned_statistics_give_the_same_result(inputs):
    result, mean, var = batch_normalize(**inputs)
    plain.assert_close(mean, inputs["x"].mean((0, 1, 2)))
    plain.assert_close(var, inputs["x"].var((0, 1, 2)))
    plain.assert_close(normalize(**inputs, mean=mean, var=var), result)


def test_constant_channels_stay_finite(inputs, normal):
    inputs["x"][:] = [0, 0.1, 77.7, -123.4, 999.9]
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(with_gradients(inputs, normal(2, 3, 4, 5))))


def test_unit_vectors_keep_their_direction_and_zero_stays_zero():
    plain.assert_close(jax.jit(unit_vectors)(np.float32([[3, -4], [0, 0]])), [[0.6, -0.8], [0, 0]])
