from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from carjax.ops.pooling import max_pool


def windowed_maximum(x, ceil_mode):
    padding = [(1, 2 if ceil_mode and length % 2 == 0 else 1) for length in x.shape[1:3]]
    return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), *padding, (0, 0)])


def with_gradient(pool, x, ceil_mode):
    y, backward = jax.vjp(partial(pool, ceil_mode=ceil_mode), x)
    return y, *backward(jnp.arange(y.size, dtype=y.dtype).reshape(y.shape))


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("size", [(7, 8), (2, 1)], ids=str)
def test_result_and_gradient_equal_a_windowed_maximum(normal, size, ceil_mode):
    x = normal(2, *size, 3) - 5
    actual, expected = (
        jax.jit(with_gradient, static_argnums=(0, 2))(pool, x, ceil_mode)
        for pool in (max_pool, windowed_maximum)
    )
    for part, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(part, wanted, strict=True)


@pytest.mark.parametrize(
    ("size", "ceil_mode", "pooled"),
    [((161, 161), True, (81, 81)), ((128, 256), True, (65, 129)), ((128, 256), False, (64, 128))],
)
def test_sizes_are_those_of_the_published_networks(size, ceil_mode, pooled):
    x = jax.ShapeDtypeStruct((1, *size, 64), jnp.bfloat16)
    y = max_pool.eval_shape(x, ceil_mode=ceil_mode)
    assert (y.shape, y.dtype) == ((1, *pooled, 64), jnp.bfloat16)


def test_a_tie_gives_the_whole_gradient_to_one_pixel():
    gradient = jax.jit(jax.grad(lambda x: max_pool(x).sum()))(np.zeros((1, 2, 2, 1), np.float32))
    assert sorted(np.ravel(gradient)) == [0, 0, 0, 1]
