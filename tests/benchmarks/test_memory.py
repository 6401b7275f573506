import jax
import numpy as np
import pytest

from benchmarks.memory import CLASSES, cases, temporary_bytes


@pytest.mark.parametrize("name", cases(1))
def test_the_dense_form_computes_the_same(name):
    case, rng = cases(12)[name], np.random.default_rng(0)
    draw = {
        "f": lambda shape: rng.normal(size=shape),
        "i": lambda shape: rng.choice([0, 1, 2, CLASSES], shape),
        "b": lambda shape: rng.random(shape) < 0.5,
    }
    arguments = [draw[x.dtype.kind](x.shape).astype(x.dtype) for x in case.arguments]
    with jax.default_matmul_precision("highest"):
        ours, dense = (jax.tree.leaves(jax.jit(form)(*arguments)) for form in (case.carjax, case.dense))
    for a, b in zip(ours, dense, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", cases(1))
def test_memory_is_linear_and_under_a_tenth_of_the_dense_form(name):
    case, double = cases(65 * 129)[name], cases(2 * 65 * 129)[name]
    needed = temporary_bytes(case.carjax, case.arguments)
    assert needed < temporary_bytes(case.dense, case.arguments) / 10
    assert temporary_bytes(double.carjax, double.arguments) < 2.1 * needed
