import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from carjax.inference.scores import Scores
from data_pipelines.dataset import IGNORE, Classes


def classes(count):
    return Classes(tuple(map(str, range(count))), ((0, 0, 0),) * count)


def scores(count, *pairs):
    return Scores.of(classes(count), [tuple(np.array(x, np.uint8) for x in pair) for pair in pairs])


def test_one_matrix_spans_the_set_and_ignored_pixels_count_nowhere():
    result = scores(3, ([0, 0, 1, IGNORE], [0, 1, 1, 2]), ([1, 1], [1, 1]))
    assert result.per_class_iou == {"0": 50, "1": 75, "2": None}
    assert (result.miou, result.pixel_accuracy) == (62.5, 80)


def test_a_class_that_no_mask_shows_stays_out_of_the_mean_but_its_false_alarms_cost():
    assert scores(2, ([0, 0], [0, 1])).per_class_iou == {"0": 50, "1": None}


def test_nothing_to_score_gives_no_score():
    assert (scores(2).miou, scores(2).pixel_accuracy) == (None, None)


@given(st.integers(2, 200), st.integers(0, 1000))
def test_iou_is_intersection_over_union(count, seed):
    truth, prediction = np.random.default_rng(seed).integers(count, size=(2, 500))
    expected = [
        100 * np.sum((truth == k) & (prediction == k)) / np.sum((truth == k) | (prediction == k))
        for k in np.unique(truth)
    ]
    assert scores(count, (truth, prediction)).miou == pytest.approx(np.mean(expected))
