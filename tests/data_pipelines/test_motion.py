import numpy as np
import pytest

from data_pipelines.motion import coarse_flow, optical_flow
from data_pipelines.sources import scenes


def test_dis_finds_the_true_motion():
    before, after = scenes.load().train[:2]
    truth = -scenes.true_flow(after.video, after.frame)
    error = np.abs(optical_flow(after.read_image(), before.read_image()) - truth).sum(-1)
    assert np.median(error) < 0.4 * np.median(np.abs(truth).sum(-1))


@pytest.mark.parametrize("size", [(61, 83), (64, 80)])
def test_coarse_flow_is_in_cells(size):
    image = scenes.load().train[0].read_image()
    flow = coarse_flow(image[: size[0], : size[1]], image[2 : size[0] + 2, 4 : size[1] + 4])
    assert flow.shape == (16, -(-size[1] // 4), 2)
    np.testing.assert_allclose(np.median(flow, (0, 1)), [-1, -0.5], atol=0.1)


@pytest.mark.parametrize("size", [(1, 1), (5, 300), (300, 9), (16, 16), (32, 2000)])
def test_any_size_has_a_flow(size):
    image = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    np.testing.assert_allclose(optical_flow(image, image), np.zeros((*size, 2)), atol=1e-3)
