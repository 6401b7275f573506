import jax
import numpy as np
import pytest

from carjax.networks.dpt import DPTHead
from carjax.networks.variables import Blueprint
from carjax.ops.grid import Grid


def head(width, classes):
    return Blueprint(lambda rngs: DPTHead((width,) * 4, (Grid(14, 6.5),) * 4, classes, rngs=rngs))


def test_the_head_for_dinov2_small_has_the_published_size():
    assert round(sum(x.size for x in head(384, 21).shapes.params.values()) / 1e6, 1) == 2.7


def test_it_matches_a_plain_pytorch_version():
    torch = pytest.importorskip("torch")
    functional, rng, network = torch.nn.functional, np.random.default_rng(0), head(64, 3)
    variables = jax.tree.map(
        lambda x: np.float32(rng.normal(size=x.shape) / max(3, np.prod(x.shape[:-1]) ** 0.5)), network.shapes
    )
    levels = np.float32(rng.normal(size=(4, 2, 3, 5, 64)))
    weights = {path: torch.tensor(x) for path, x in variables.params.items()}

    def conv(name, x, **options):
        kernel = weights[f"{name}/kernel"].permute(3, 2, 0, 1)
        return functional.conv2d(
            x, kernel, weights.get(f"{name}/bias"), padding=kernel.shape[2] // 2, **options
        )

    def enlarge(name, x, stride):
        return functional.conv_transpose2d(
            x, weights[f"{name}/kernel"].permute(2, 3, 0, 1), weights[f"{name}/bias"], stride
        )

    def unit(name, x):
        return x + conv(f"{name}/second", conv(f"{name}/first", x.relu()).relu())

    a, b, c, d = (conv(f"project/{i}", torch.tensor(x).permute(0, 3, 1, 2)) for i, x in enumerate(levels))
    maps = [enlarge("quadruple", a, 4), enlarge("double", b, 2), c, conv("halve", d, stride=2)]
    maps = [conv(f"adapt/{i}", x) for i, x in enumerate(maps)]
    path = maps[3]
    for i, size in zip((3, 2, 1, 0), [(3, 5), (6, 10), (12, 20), (24, 40)], strict=True):
        path = path if i == 3 else path + unit(f"level_units/{i}", maps[i])
        path = conv(
            f"mix/{i}",
            functional.interpolate(unit(f"path_units/{i}", path), size, mode="bilinear", align_corners=True),
        )
    expected = conv("classifier", conv("output", path).relu()).permute(0, 2, 3, 1)

    logits = jax.jit(
        lambda variables: network.bind(variables)(tuple(levels), None, train=False, rngs=None)[1]
    )(variables)
    np.testing.assert_allclose(logits, expected, atol=1e-4)
