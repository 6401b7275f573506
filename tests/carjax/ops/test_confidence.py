import jax
import numpy as np
import pytest

from carjax.ops import confidence as banks
from carjax.ops.class_queues import ClassQueues
from tests import plain

noisy_and_reliable = jax.jit(banks.noisy_and_reliable)


def bank_of(lists, size=64):
    """The unused slots hold a value that would move any percentile."""
    values = np.full((len(lists), size), 7, np.float32)
    for row, recent in zip(values, lists, strict=True):
        row[: len(recent)] = recent
    return ClassQueues(values, np.int32([len(recent) for recent in lists]))


@pytest.mark.parametrize("total", [1, 7, 60, 52_910])
def test_the_curriculum_follows_equation_7_at_every_step(total):
    steps = np.arange(total, dtype=np.int32)
    for b in (10, 60, 100):
        expected = [plain.curriculum(t, total, b) for t in range(1, total + 1)]
        np.testing.assert_array_equal(banks.noisy_percentile(steps, total, b), expected)


@pytest.mark.parametrize("ignore", [np.uint8(255), np.int32(255), np.int32(-1)], ids=repr)
@pytest.mark.parametrize(("low", "high"), [(10, 50), (60, 50), (100, 0)])
def test_noisy_and_reliable_sets_follow_equations_5_8_and_9(rng, low, high, ignore):
    lists = [rng.random(count, np.float32) for count in (64, 0, 1, 10, 33)]
    confidence = rng.random((2, 200), np.float32)
    labels = rng.integers(len(lists), size=confidence.shape, dtype=ignore.dtype)
    labels[:, :40] = ignore
    actual = noisy_and_reliable(bank_of(lists), confidence, labels, low=low, high=high)
    np.testing.assert_array_equal(actual, plain.noisy_and_reliable(lists, confidence, labels, low, high))


def test_a_new_bank_puts_no_pixel_in_either_set():
    sets = noisy_and_reliable(banks.empty_bank(2), np.float32([0, 1]), np.int32([0, 1]), low=60, high=50)
    assert not np.any(sets)


@pytest.mark.parametrize("tied", [1.0, 0.9999999, 0.7])
@pytest.mark.parametrize("percentile", [10, 50, 60])
def test_a_pixel_tied_with_its_whole_bank_is_in_neither_set(tied, percentile):
    lists = [[tied] * count for count in range(1, 65)]
    confidence, labels = np.full(64, tied, np.float32), np.arange(64)
    assert not np.any(noisy_and_reliable(bank_of(lists), confidence, labels, low=percentile, high=percentile))


def test_an_update_adds_a_capped_sample_of_each_class():
    labels = np.repeat([0, 2, 255], [banks.SAMPLES_PER_STEP + 10, 3, 5])
    confidence = np.linspace(0.5, 1, len(labels), dtype=np.float32)
    bank = jax.jit(banks.update_bank)(banks.empty_bank(3), jax.random.key(0), confidence, labels)
    values, counts = jax.device_get(bank)
    np.testing.assert_array_equal(counts, [banks.SAMPLES_PER_STEP, 0, 3])
    for k, count in enumerate(counts):
        assert set(values[k, :count]) <= set(confidence[labels == k])
