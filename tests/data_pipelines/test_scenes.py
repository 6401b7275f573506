import pickle

import numpy as np
import pytest

from data_pipelines.sources import open_dataset, scenes

DATASET = open_dataset("", "scenes")


def test_val_has_its_own_videos_and_every_class():
    val = DATASET.splits["val"]
    assert not {record.video for record in val} & {record.video for record in DATASET.train}
    shares = np.bincount(np.ravel([record.read()[1] for record in val[:24]])) / (24 * 96 * 128)
    assert len(shares) == len(DATASET.classes)
    assert shares.min() > 0.03


def test_frames_are_the_same_every_time():
    image, mask = DATASET.train[5].read()
    scenes._film.cache_clear()
    again = pickle.loads(pickle.dumps(DATASET.train[5])).read()
    assert (image.shape, image.dtype) == ((96, 128, 3), np.uint8)
    np.testing.assert_equal(again, (image, mask))


@pytest.mark.parametrize("index", [0, 9, 22, 35, 46, 62])
def test_true_flow_reproduces_the_next_frame_away_from_occlusions(index):
    now, then = DATASET.train[index : index + 2]
    (image, mask), (next_image, next_mask) = now.read(), then.read()
    flow, next_flow = (scenes.true_flow(record.video, record.frame).astype(int) for record in (now, then))
    rows, columns = np.indices(mask.shape) + flow[..., ::-1].transpose(2, 0, 1)
    target = rows.clip(0, scenes.HEIGHT - 1), columns.clip(0, scenes.WIDTH - 1)
    inside = (rows == target[0]) & (columns == target[1])
    # A pixel can only be covered by something that moves differently.
    visible = inside & (next_flow[target] == flow).all(axis=-1)

    assert visible.mean() > 0.85
    assert (mask != next_mask).mean() > 0.03
    np.testing.assert_array_equal(next_mask[target][visible], mask[visible])
    assert np.abs(next_image[target].astype(int) - image)[visible].mean() < 7  # Sensor noise.
