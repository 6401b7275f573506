import jax
import jax.numpy as jnp
import numpy as np
import pytest

from carjax.networks.carnet import CARNet
from carjax.networks.variables import Blueprint
from carjax.ops.grid import Grid
from tests import plain

WIDTHS = (3, 4, 5, 6)


def blueprint(strides, width):
    return Blueprint(lambda rngs: CARNet(WIDTHS, tuple(map(Grid, strides)), width, rngs=rngs))


def plain_carnet(weights, levels):
    """Section 4.1 of the paper, in evaluation mode."""
    shape, branches = levels[1].shape[:3], []
    for i, x in enumerate([plain.resize(levels[0], shape[1:]), *levels[1:]]):
        mean, var, scale, bias = (
            weights[f"reduce/{i}/norm/{name}"] for name in ("mean", "var", "scale", "bias")
        )
        x = plain.float64(x).reshape(len(x), -1, WIDTHS[i]) @ weights[f"reduce/{i}/conv/kernel"][0, 0]
        x = np.maximum((x - mean) / np.sqrt(var + 1e-5) * scale + bias, 0)
        queries, keys, values = np.split(x @ weights[f"attention/{i}/project/kernel"][0, 0], 3, -1)
        branches.append(x + plain.attention(queries, keys, values, x.shape[-1] ** -0.5))
    joined = np.concatenate(branches, -1) @ weights["output/kernel"][0, 0] + weights["output/bias"]
    return joined.reshape(*shape, -1)


def test_each_level_is_reduced_and_attended_to_before_they_are_joined():
    rng, network = np.random.default_rng(0), blueprint((4, 8, 8, 8), width=4)
    variables = jax.tree.map(lambda x: np.float32(rng.uniform(-1, 1, x.shape)), network.shapes)
    variables = variables._replace(stats=jax.tree.map(np.exp, variables.stats))
    sizes = [(5, 7)] + 3 * [(3, 4)]
    levels = [rng.standard_normal((2, *size, c), np.float32) for size, c in zip(sizes, WIDTHS, strict=True)]
    embeddings = jax.jit(lambda v, x: network.bind(v)(x, train=False))(variables, levels)
    plain.assert_close(embeddings, plain_carnet(variables.params | variables.stats, levels))


@pytest.mark.parametrize(
    ("strides", "sides"),
    [((4, 8, 8, 8), (81, 41, 41, 41)), ((4, 8, 8, 8), (64, 32, 32, 32)), ((4, 8, 16, 16), (64, 32, 16, 16))],
    ids=str,
)
def test_embeddings_have_the_size_and_precision_of_the_second_level(strides, sides):
    network = blueprint(strides, width=128)
    levels = [jax.ShapeDtypeStruct((2, n, n, c), jnp.bfloat16) for n, c in zip(sides, WIDTHS, strict=True)]
    embeddings = jax.eval_shape(lambda v, x: network.bind(v)(x, train=True), network.shapes, levels)
    assert (embeddings.shape, embeddings.dtype) == ((2, sides[1], sides[1], 128), jnp.bfloat16)
