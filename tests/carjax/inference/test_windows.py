import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from carjax.inference.windows import averaged, likeliest, windows


def test_cityscapes_has_unimatchs_eight_windows():
    corners = [(rows.start, columns.start) for rows, columns in windows((1024, 2048), 798)]
    assert corners == [(top, left) for top in (0, 226) for left in (0, 532, 1064, 1250)]


@given(st.integers(1, 200), st.integers(1, 200), st.integers(32, 90))
def test_windows_of_one_size_cover_the_picture_and_average_to_it(height, width, side):
    planes = np.random.default_rng(0).random((2, height, width), np.float32)
    parts = [(window, planes[:, *window]) for window in windows((height, width), side)]
    assert {part.shape for _, part in parts} == {(2, min(height, side), min(width, side))}
    np.testing.assert_allclose(averaged(parts, 2, (height, width)), planes, rtol=1e-6)


def test_the_likeliest_class_is_taken_after_enlarging():
    planes = np.random.default_rng(0).random((3, 4, 5), np.float32)
    expected = np.argmax([cv2.resize(plane, (21, 13)) for plane in planes], 0)
    np.testing.assert_array_equal(likeliest(planes, (13, 21)), expected)
