import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from carjax.ops.warp import warp
from data_pipelines.motion import warp_mask
from data_pipelines.sources import scenes

jitted_warp = jax.jit(warp)


def plain_warp(source, flow):
    places = np.indices(flow.shape[:2]) + np.float64([flow[..., 1], flow[..., 0]])
    planes = np.float64(source).transpose(2, 0, 1)
    return np.dstack([map_coordinates(plane, places, order=1, mode="nearest") for plane in planes])


@given(st.integers(0, 2**32 - 1), st.floats(0, 12))
def test_warp_is_bilinear_with_an_extended_border(seed, reach):
    rng = np.random.default_rng(seed)
    source, flow = rng.normal(size=(2, 5, 7, 3)), reach * rng.uniform(-1, 1, (2, 5, 7, 2))
    np.testing.assert_allclose(jitted_warp(source, flow), list(map(plain_warp, source, flow)), atol=2e-5)


def test_the_gradient_of_the_flow_matches_finite_differences():
    rng = np.random.default_rng(0)
    source, (flow, direction) = rng.normal(size=(5, 7, 3)), rng.uniform(-2, 2, (2, 5, 7, 2))
    gradient = jax.grad(lambda flow: warp(source[None], flow[None]).sum())(flow)
    change = (plain_warp(source, flow + 1e-7 * direction) - plain_warp(source, flow)).sum() / 1e-7
    assert np.sum(gradient * direction) == pytest.approx(change, rel=1e-4)


@pytest.mark.parametrize("index", [0, 42, 163, 324])
def test_true_motion_carries_a_mask_to_the_next_frame(index):
    before, after = scenes.load().train[index : index + 2]
    flow = -scenes.true_flow(after.video, after.frame)
    carried = np.asarray(jitted_warp(np.eye(6)[before.read_mask()][None], flow[None]))[0].argmax(-1)

    # A pixel was in view if it came from inside the frame, from a layer that moved as it does.
    places = np.indices(flow.shape[:2]) + np.intp([flow[..., 1], flow[..., 0]])
    inside = np.all((places >= 0) & (places < np.reshape(flow.shape[:2], (2, 1, 1))), 0)
    source_flow = scenes.true_flow(before.video, before.frame)[tuple(places * inside)]
    seen = inside & np.all(source_flow == -flow, -1)
    assert seen.mean() > 0.85
    np.testing.assert_array_equal(carried[seen], after.read_mask()[seen])
    assert np.mean(before.read_mask()[seen] != after.read_mask()[seen]) > 0.01
    np.testing.assert_array_equal(warp_mask(before.read_mask(), flow), carried)
