import jax
import numpy as np
import pytest

from carjax.ops.grid import Grid
from tests import plain

upsample = jax.jit(Grid.upsample, static_argnums=(0, 2))
resample = jax.jit(Grid.resample, static_argnums=(0, 2, 3))
sample = jax.jit(Grid.sample, static_argnums=(0, 2))


def test_upsampling_aligns_the_corners(normal):
    cells = normal(2, 3, 5, 2)
    plain.assert_close(upsample(Grid(8), cells, (17, 33)), plain.resize(cells, (17, 33)))


def test_other_sizes_crop_or_extend_the_map_and_never_stretch_it(normal):
    cells = normal(1, 3, 5, 2)
    expected = np.pad(plain.resize(cells, (17, 33)), [(0, 0), (0, 7), (0, 0), (0, 0)], "edge")[:, :, :32]
    plain.assert_close(upsample(Grid(8), cells, (24, 32)), expected)


def test_an_origin_in_the_middle_of_a_patch_gives_half_pixel_interpolation(normal):
    cells = normal(1, 3, 2, 2)
    expected = jax.image.resize(cells, (1, 12, 8, 2), "bilinear")
    plain.assert_close(upsample(Grid(4, origin=1.5), cells, (12, 8)), expected)


def test_halving_takes_every_second_cell(normal):
    cells = normal(1, 9, 5, 2)
    plain.assert_close(resample(Grid(4), cells, Grid(8), (5, 3)), cells[:, ::2, ::2])


@pytest.mark.parametrize(("width", "columns"), [(17, [0, 8, 16]), (16, [0, 8, 15])])
def test_sampling_takes_the_pixel_nearest_to_each_cell(rng, width, columns):
    labels = rng.integers(256, size=(2, 9, width), dtype=np.uint8)
    np.testing.assert_array_equal(sample(Grid(8), labels, (2, 3)), labels[:, ::8][..., columns], strict=True)
