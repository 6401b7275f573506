from collections import deque
from functools import partial

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from carjax.ops.class_queues import ClassQueues, sample_by_class

CLASSES, LIMIT = 3, 4
PIXELS = np.arange(12, dtype=np.float32).reshape(2, 6)

push, flatten = jax.jit(ClassQueues.push), jax.jit(ClassQueues.flatten)
sample = jax.jit(partial(sample_by_class, classes=CLASSES, limit=LIMIT))


def contents(queues):
    values, counts = jax.device_get(queues)
    return [row[:count].tolist() for row, count in zip(values, counts, strict=True)]


@pytest.mark.parametrize("size", [3, 7], ids=["smaller than a push", "larger than a push"])
@given(pushes=st.lists(arrays(np.int32, CLASSES, elements=st.integers(0, LIMIT)), min_size=1, max_size=6))
def test_queues_behave_like_deques(size, pushes):
    queues, deques = ClassQueues.empty(CLASSES, size, 2), [deque(maxlen=size) for _ in range(CLASSES)]
    rng = np.random.default_rng(0)
    for counts in pushes:
        new = ClassQueues(rng.random((CLASSES, LIMIT, 2), np.float32), counts)
        queues = push(queues, new)
        for recent, items in zip(deques, contents(new), strict=True):
            recent.extendleft(reversed(items))
        assert contents(queues) == [list(recent) for recent in deques]


def test_flattening_gives_each_slot_its_class_and_empty_slots_none():
    values, labels = flatten(ClassQueues(np.arange(6.0).reshape(3, 2), np.int32([2, 0, 1])))
    np.testing.assert_array_equal(values, np.arange(6))
    np.testing.assert_array_equal(labels, [0, 0, -1, -1, 2, -1])


@pytest.mark.parametrize("ignore", [np.uint8(255), np.int32(-1)], ids=repr)
@given(labels=arrays(np.int32, PIXELS.shape, elements=st.integers(-1, CLASSES - 1)), seed=st.integers(0, 99))
def test_a_sample_has_distinct_pixels_of_each_class_up_to_the_limit(ignore, labels, seed):
    drawn = sample(jax.random.key(seed), PIXELS, labels.astype(ignore.dtype))
    for k, pixels in enumerate(contents(drawn)):
        assert len(pixels) == len(set(pixels)) == min(LIMIT, np.sum(labels == k))
        assert set(pixels) <= set(PIXELS[labels == k])


def test_every_pixel_is_as_likely_to_be_drawn():
    labels = np.zeros(PIXELS.shape, np.int32)
    draws = [contents(sample(jax.random.key(seed), PIXELS, labels))[0] for seed in range(400)]
    shares = np.bincount(np.int32(draws).ravel(), minlength=PIXELS.size) / len(draws)
    np.testing.assert_allclose(shares, LIMIT / PIXELS.size, atol=0.08)


def test_gradients_reach_the_drawn_pixels_once_each():
    labels = np.int32([[0, 0, 0, 0, 0, 0], [1, 1, 255, 255, 255, 255]])

    def total(values):
        drawn = sample(jax.random.key(0), values, labels)
        return (drawn.values * drawn.filled).sum(), drawn

    gradient, drawn = jax.jit(jax.grad(total, has_aux=True))(PIXELS)
    np.testing.assert_array_equal(gradient, np.isin(PIXELS, np.concatenate(contents(drawn))))
