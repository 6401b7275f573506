import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from carjax.inference.video_scores import consistency
from data_pipelines.sources import scenes

STILL = np.zeros((4, 6, 3), np.uint8)


def slowly_changing(rng, frames, values):
    changes = np.cumsum(rng.random((frames, 4, 6)) < 0.06, 0)
    return np.uint8(values)[(changes + rng.integers(3, size=(4, 6))) % len(values)]


@given(st.integers(0, 2**32 - 1))
def test_scores_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    videos = [(slowly_changing(rng, n, [0, 1, 255]), slowly_changing(rng, n, [0, 1, 2])) for n in (20, 9, 3)]
    scores = consistency(
        [[(STILL, *pair) for pair in zip(*video, strict=True)] for video in videos], classes=4
    )
    for window in (8, 16):
        shares = []
        for truths, predictions in videos:
            for start in range(len(truths) - window + 1):
                true, predicted = (x[start : start + window] for x in (truths, predictions))
                if (still := (true == true[0]).all(0) & (true[0] != 255)).any():
                    shares.append((predicted == predicted[0]).all(0)[still].mean())
        assert scores[f"mvc{window}"] == pytest.approx(100 * np.mean(shares))
    before, after = (np.concatenate([x[part] for _, x in videos]) for part in (np.s_[:-1], np.s_[1:]))
    ious = [((before == k) & (after == k)).sum() / ((before == k) | (after == k)).sum() for k in range(3)]
    assert scores["tc"] == pytest.approx(100 * np.mean(ious))


def test_tc_rewards_masks_that_move_with_the_picture():
    frames = [record.read() for record in scenes.load().train[:8]]
    moving = consistency([[(image, None, mask) for image, mask in frames]], 6)
    backwards = consistency([[(a[0], None, b[1]) for a, b in zip(frames, frames[::-1], strict=True)]], 6)
    assert moving["tc"] > backwards["tc"] + 15
    assert moving["mvc8"] is None


def test_nothing_to_read_gives_no_score():
    assert consistency([], 3) == {"tc": None, "mvc8": None, "mvc16": None}
