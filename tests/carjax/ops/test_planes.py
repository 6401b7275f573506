import jax
import numpy as np
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from carjax.ops import planes


@jax.jit
def reductions(scores):
    return (
        planes.top_class(scores),
        planes.plane_max(planes.to_planes(scores)),
        planes.softmax(scores),
        planes.top_probability(scores),
    )


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 2, 21]))
def test_they_match_numpy_with_ties_going_to_the_first_class(seed, classes):
    scores = np.float32(np.random.default_rng(seed).integers(-3, 3, (2, 3, 4, classes)))
    top_class, top_score, softmax, top_probability = reductions(scores)
    np.testing.assert_array_equal(top_class, scores.argmax(-1))
    np.testing.assert_array_equal(top_score, scores.max(-1))
    np.testing.assert_allclose(softmax, scipy.special.softmax(scores, -1), rtol=1e-5)
    np.testing.assert_allclose(top_probability, softmax.max(-1), rtol=1e-5)
