import cv2
import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from carjax.ops.color import adjust_hsv, distort_colors


@given(st.floats(0.5, 1.5), st.floats(-36, 36))
def test_saturation_and_hue_match_opencv(saturation, degrees):
    image = np.random.default_rng(0).integers(0, 6, (16, 16, 3)).astype(np.float32) / 5
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    hsv[..., 0], hsv[..., 1] = (hsv[..., 0] + degrees) % 360, np.minimum(hsv[..., 1] * saturation, 1)
    result = jax.jit(adjust_hsv)(255 * image, saturation=saturation, degrees=degrees)
    np.testing.assert_allclose(result, 255 * cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), atol=0.01)


def test_each_frame_is_distorted_in_its_own_way_and_one_in_sixteen_not_at_all():
    frames = np.broadcast_to(np.uint8([[200, 90, 30], [250, 250, 5]]), (4000, 1, 2, 3))
    result = np.asarray(jax.jit(distort_colors)(jax.random.key(0), frames))
    unchanged = np.isclose(result, frames, atol=1e-3).all((1, 2, 3))
    assert abs(unchanged.mean() - 1 / 16) < 0.015
    assert len(np.unique(result[~unchanged], axis=0)) > 0.95 * np.sum(~unchanged)
    assert (result.min(), result.max()) == (0, 255)
