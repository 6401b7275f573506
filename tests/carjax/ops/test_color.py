import cv2
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import hsv_to_rgb, rgb_to_hsv
from scipy.ndimage import gaussian_filter

from carjax.ops.color import adjust_hsv, blur, distort_colors, jitter_in_order, strong_colors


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


def test_the_jitter_applies_torchvisions_changes_in_each_images_own_order():
    rng = np.random.default_rng(0)
    images, order = rng.uniform(0, 255, (12, 3, 4, 3)), rng.random((4, 12))
    factors, degrees = rng.uniform(0.5, 1.5, (3, 12)), rng.uniform(-90, 90, 12)
    results = jax.jit(jitter_in_order)(images, factors, degrees, order)
    for index, image in enumerate(images):
        for kind in np.argsort(order[:, index]):
            if kind == 3:
                image = 255 * hsv_to_rgb(
                    (rgb_to_hsv(image / 255) + np.array([degrees[index] / 360, 0, 0])) % [1, 2, 2]
                )
            else:
                grey = image @ [[0.299], [0.587], [0.114]]
                factor = factors[kind, index]
                image = np.clip(factor * image + (1 - factor) * [0, grey.mean(), grey][kind], 0, 255)
        np.testing.assert_allclose(results[index], image, atol=2e-3)


def test_the_blur_is_gaussian():
    images, sigmas = np.random.default_rng(0).uniform(0, 255, (3, 9, 20, 3)), np.array([0, 0.6, 2])
    expected = [
        gaussian_filter(x, sigma, mode="nearest", radius=6, axes=(0, 1))
        for x, sigma in zip(images, sigmas, strict=True)
    ]
    np.testing.assert_allclose(jax.jit(blur)(images, sigmas), expected, atol=1e-3)


def test_a_fifth_of_strong_views_are_grey_and_some_are_unchanged():
    images = np.tile(np.uint8([200, 120, 40]), (2000, 1, 1, 1))
    results = np.asarray(jax.jit(strong_colors)(jax.random.key(0), images))[:, 0, 0]
    assert np.mean(np.ptp(results, axis=-1) < 0.01) == pytest.approx(0.2, abs=0.03)
    assert np.mean(np.abs(results - images[0, 0, 0]).max(-1) < 0.01) == pytest.approx(0.2 * 0.8, abs=0.03)
