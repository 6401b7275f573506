from dataclasses import replace

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from data_pipelines.crops import Cropping, random_crop, random_overlap
from data_pipelines.dataset import IGNORE, Record

sizes = st.tuples(st.integers(1, 24), st.integers(1, 24))


def test_a_small_picture_is_padded_below_and_to_the_right(records):
    record = records(4)[3]
    crop = random_crop(record, np.random.default_rng(0), Cropping((16, 16), flip=False))
    assert crop["valid"].sum() == crop["valid"][:10, :12].sum() == 120
    np.testing.assert_array_equal(crop["image"][:10, :12], record.read_image())
    np.testing.assert_array_equal(crop["mask"], np.where(crop["valid"], 3, IGNORE))
    assert (crop["image"][~crop["valid"]] == (124, 116, 104)).all()


def test_a_record_without_a_mask_gives_none(records):
    record = replace(records(1)[0], read_mask=None)
    assert random_crop(record, np.random.default_rng(0), Cropping((4, 4))).keys() == {"image", "valid"}


def test_every_window_of_the_resized_picture_is_drawn_plain_and_mirrored(records):
    (record,) = records(1)
    resized = cv2.resize(record.read_image(), (18, 15)).astype(int)
    windows = [resized[top : top + 14, left : left + 17] for top in (0, 1) for left in (0, 1)]
    windows += [window[:, ::-1] for window in windows]
    seen = set()
    for seed in range(50):
        crop = random_crop(record, np.random.default_rng(seed), Cropping((14, 17), (1.5, 1.5)))
        errors = [np.abs(window - crop["image"]).max() for window in windows]
        assert min(errors) <= 6  # OpenCV 4 rounds positions to 1/32 of a pixel.
        seen.add(np.argmin(errors))
    assert len(seen) == len(windows)


@given(sizes, sizes, st.integers(0, 1000), st.sampled_from([0, 1]))
def test_the_mask_is_that_of_the_nearest_pixel(shape, size, seed, axis):
    # The picture is a ramp, so a resampled pixel tells where it came from to a tenth of a pixel.
    position = np.indices(shape, np.uint8)[axis]
    record = Record("ramp", lambda: np.stack([10 * position] * 3, axis=-1), lambda: position)
    crop = random_crop(record, np.random.default_rng(seed), Cropping(size, (0.3, 3.0)))
    assert crop["image"].shape == (*size, 3)
    assert np.abs(crop["image"][..., 0] / 10 - crop["mask"])[crop["valid"]].max() <= 0.51


def test_a_class_share_redraws_lopsided_crops():
    mask = np.tile(np.array([IGNORE, 0, 0, 0, 1, 1, 1, 1], np.uint8), (4, 1))
    record = Record("halves", lambda: np.stack([mask] * 3, axis=-1), lambda: mask)

    def ones(share):
        cropping = Cropping((4, 4), max_class_share=share)
        crops = [random_crop(record, np.random.default_rng(seed), cropping) for seed in range(60)]
        assert all((crop["image"][..., 0] == crop["mask"]).all() for crop in crops)
        return [(crop["mask"][0] == 1).sum() for crop in crops]

    assert set(ones(1.0)) == {0, 1, 2, 3, 4}
    assert set(ones(0.8)) == {1, 2, 3}
    assert ones(0.75).count(2) > 48  # One window in five will do, and there are 11 draws.


def test_redrawing_gives_up_on_a_single_class(records):
    crop = random_crop(records(1)[0], np.random.default_rng(0), Cropping((4, 4), max_class_share=0.75))
    assert (crop["mask"] == 0).all()


@given(st.integers(0, 1000), st.sampled_from([0.5, 1.0, 2.0]))
def test_two_overlapping_crops_show_the_same_pixels_at_the_same_places(seed, scale):
    rng = np.random.default_rng(seed)
    image = rng.integers(256, size=(40, 90, 3), dtype=np.uint8)
    crops = random_overlap(image, rng, Cropping((24, 32), (scale, scale)))
    shown = []
    for pixels, valid, ((top, _), (left, step)) in zip(*crops.values(), strict=True):
        shown.append({(top + y, left + step * x): tuple(pixels[y, x]) for y, x in np.argwhere(valid)})
    first, second = shown
    shared = first.keys() & second.keys()
    assert len(shared) >= 0.1 * len(first | second)
    assert not np.any(np.subtract(min(first), min(second)) % 8)
    np.testing.assert_allclose(*([np.int32(each[place]) for place in shared] for each in shown), atol=1)
    if scale == 1:
        assert all(tuple(image[int(y), int(x)]) == pixel for (y, x), pixel in second.items())
