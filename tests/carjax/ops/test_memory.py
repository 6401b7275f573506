"""What the compiler plans for the pixels-by-pixels operations at Cityscapes size. Nothing is run."""

from functools import cache

import jax
import jax.numpy as jnp
import pytest

from carjax.ops.attention import attend
from carjax.ops.relation import relation_loss
from carjax.ops.vote import vote

BATCH, CELLS, WIDTH, CLASSES = 8, 65 * 129, 128, 19


def dense_relation_gradient(embeddings, labels):
    def loss(x):
        units, members = x / jnp.linalg.norm(x, axis=-1, keepdims=True), jax.nn.one_hot(labels, CLASSES)
        a, same = units @ units.mT, members @ members.mT > 0
        return jax.nn.softplus(-a).mean(where=same) + jax.nn.softplus(a).mean(where=~same)

    return jax.value_and_grad(loss)(embeddings)


def relation_gradient(embeddings, labels):
    return jax.value_and_grad(relation_loss)(embeddings, labels, classes=CLASSES)


def balanced_vote(embeddings, labels):
    return vote(embeddings, embeddings, jax.nn.one_hot(labels, CLASSES), labels >= 0, balance=0.5)


def attention_gradient(embeddings, _):
    return jax.grad(lambda x: jnp.sum(attend(x, x, x, scale=0.1) ** 2))(embeddings)


@cache
def temporary_bytes(function, cells):
    embeddings = jax.ShapeDtypeStruct((BATCH, cells, WIDTH), jnp.float32)
    labels = jax.ShapeDtypeStruct((BATCH, cells), jnp.int32)
    return jax.jit(function).lower(embeddings, labels).compile().memory_analysis().temp_size_in_bytes


def test_the_relation_loss_needs_under_a_tenth_of_the_dense_memory():
    assert temporary_bytes(relation_gradient, CELLS) < temporary_bytes(dense_relation_gradient, CELLS) / 10


@pytest.mark.parametrize("function", [relation_gradient, balanced_vote, attention_gradient])
def test_memory_grows_linearly_with_the_cells(function):
    assert temporary_bytes(function, 4 * CELLS) < 4.4 * temporary_bytes(function, CELLS)
