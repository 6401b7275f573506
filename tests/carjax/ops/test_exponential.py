import jax
import jax.numpy as jnp
import numpy as np

from carjax.ops.exponential import rough_exp

rough = jax.jit(lambda x: rough_exp(x, jnp.bfloat16).astype(jnp.float32))


def test_the_error_is_about_that_of_rounding_and_has_no_bias():
    x = np.linspace(-80, 80, 100_001, dtype=np.float32)
    errors = rough(x) / np.exp(x.astype(np.float64)) - 1
    assert np.abs(errors).max() < 2**-8 + 2e-4
    assert abs(errors.mean()) < 5e-5


def test_masked_logits_give_zero_and_a_nan_stays():
    found = rough(np.array([-np.inf, -1e30, -200, 0, np.nan], np.float32))
    np.testing.assert_array_equal(found, [0, 0, 0, 1, np.nan])
