from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from carjax.ops.relation import relation_loss
from tests import plain

CLASSES, PIXELS = 3, 13


@partial(jax.jit, static_argnames=("scale", "margin", "block_rows"))
def loss_and_gradient(embeddings, labels, **options):
    return jax.value_and_grad(relation_loss)(embeddings, labels, classes=CLASSES, **options)


def assert_matches_plain(embeddings, labels, *, block_rows=5, tolerance=1e-5, **options):
    loss, gradient = loss_and_gradient(embeddings, labels, block_rows=block_rows, **options)
    expected = partial(plain.relation_loss, labels=labels, classes=CLASSES, **options)
    plain.assert_close(loss, expected(embeddings), tolerance)
    plain.assert_close(gradient, plain.gradient(expected, embeddings), tolerance)


@pytest.fixture
def embeddings(normal):
    return normal(2, PIXELS, 4)


@pytest.fixture
def labels(rng):
    return rng.integers(CLASSES, size=(2, PIXELS), dtype=np.int32)


@pytest.mark.parametrize("block_rows", [PIXELS, 5, 1], ids=["one block", "ragged blocks", "single rows"])
def test_loss_and_gradient_follow_equations_1_to_4(embeddings, labels, block_rows):
    assert_matches_plain(embeddings, labels, block_rows=block_rows)


def test_scale_and_margin_act_inside_the_sigmoid(embeddings, labels):
    assert_matches_plain(embeddings, labels, scale=10.0, margin=0.5)


@pytest.mark.parametrize("ignore", [np.uint8(255), np.int32(255), np.int32(-1)], ids=repr)
def test_unlabelled_pixels_are_in_no_pair_as_in_equation_6(embeddings, labels, ignore):
    labels = labels.astype(ignore.dtype)
    labels[0, ::2] = labels[1, :3] = ignore
    assert_matches_plain(embeddings, labels)


def test_images_of_one_class_each_have_no_negative_pairs(embeddings, labels):
    labels[0], labels[1] = 0, 1
    assert_matches_plain(embeddings, labels)


def test_no_labels_give_zero_loss_and_gradient(embeddings, labels):
    loss, gradient = loss_and_gradient(embeddings, np.full_like(labels, 255), block_rows=5)
    assert loss == 0
    np.testing.assert_array_equal(gradient, 0)


def test_zero_embeddings_are_undecided_and_have_a_finite_gradient(embeddings, labels):
    loss, gradient = loss_and_gradient(0 * embeddings, labels, block_rows=5)
    assert loss == pytest.approx(2 * np.log(2))
    assert np.isfinite(gradient).all()


def test_the_gradient_follows_the_weight_of_the_loss(embeddings, labels):
    gradient = jax.jit(jax.grad(lambda x: -3 * relation_loss(x, labels, classes=CLASSES)))(embeddings)
    plain.assert_close(gradient, -3 * loss_and_gradient(embeddings, labels, block_rows=5)[1])


@given(arrays(np.int32, (2, PIXELS), elements=st.sampled_from([0, 1, 2, 255])), st.integers(0, 2**32))
def test_any_labelling_matches_the_plain_loss(labels, seed):
    embeddings = np.random.default_rng(seed).standard_normal((2, PIXELS, 4), np.float32)
    loss, _ = loss_and_gradient(embeddings, labels, block_rows=5)
    plain.assert_close(loss, plain.relation_loss(embeddings, labels, CLASSES))


@pytest.mark.parametrize(
    ("shape", "block_rows"),
    [((2, 13, 4), 5), ((1, 13, 4), 5), ((1, 13, 4), 13), ((2, 3, 4), 1), ((1, 1, 4), 5), ((2, 5, 1), 5)],
    ids=str,
)
def test_bfloat16_runs_at_any_shape(shape, block_rows, normal, rng):
    embeddings, labels = normal(*shape).astype(jnp.bfloat16), rng.integers(CLASSES, size=shape[:2])
    loss, gradient = loss_and_gradient(embeddings, labels, block_rows=block_rows)
    expected = partial(plain.relation_loss, labels=labels, classes=CLASSES)
    assert (loss.dtype, gradient.dtype) == (jnp.float32, jnp.bfloat16)
    plain.assert_close(loss, expected(embeddings), 0.01)
    np.testing.assert_allclose(np.float32(gradient), plain.gradient(expected, embeddings), 0.02, 2e-3)
