import jax
import jax.numpy as jnp
import numpy as np
import pytest

from carjax.networks.segmenter import PREPROCESSING, Architecture, Segmenter
from carjax.networks.variables import Blueprint
from tests import plain


def blueprint(dtype=jnp.float32, **architecture):
    return Blueprint(
        lambda rngs: Segmenter(Architecture("resnet_tiny", 5, **architecture), dtype=dtype, rngs=rngs)
    )


def output_shapes(network, size):
    images = jax.ShapeDtypeStruct((2, *size, 3), jnp.uint8)
    return jax.eval_shape(lambda variables, x: network.bind(variables)(x, train=True), network.shapes, images)


@pytest.mark.parametrize(
    ("layout", "output_stride", "size", "levels"),
    [
        ("caffe", 8, (321, 505), [(81, 127)] + 3 * [(41, 64)]),
        ("caffe", 8, (256, 512), [(65, 129)] + 3 * [(33, 65)]),
        ("caffe", 8, (512, 1024), [(129, 257)] + 3 * [(65, 129)]),
        ("torchvision", 8, (256, 512), [(64, 128)] + 3 * [(32, 64)]),
        ("torchvision", 16, (256, 321), [(64, 81), (32, 41), (16, 21), (16, 21)]),
    ],
    ids=str,
)
def test_feature_sizes_are_those_of_the_published_networks(layout, output_stride, size, levels):
    output = output_shapes(blueprint(layout=layout, output_stride=output_stride), size)
    assert [level.shape[1:3] for level in output.levels] == levels
    assert output.logits.shape == (2, *levels[-1], 5)
    assert output.pixel_logits.shape == (2, *size, 5)


def test_bfloat16_keeps_weights_and_logits_in_float32():
    network = blueprint(jnp.bfloat16)
    output = output_shapes(network, (33, 33))
    assert {x.dtype.name for x in output.levels} == {"bfloat16"}
    assert {x.dtype.name for x in jax.tree.leaves([network.shapes, output.pixel_logits])} == {"float32"}


@pytest.mark.parametrize(
    ("preprocessing", "expected"),
    [
        ("imagenet", (np.array([1, 0, 0.2]) - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)),
        ("caffe_rgb", [255 - 122.679, -116.669, 51 - 104.007]),
        ("caffe_bgr", [51 - 104.007, -116.669, 255 - 122.679]),
    ],
)
def test_the_backbone_sees_the_colours_that_its_weights_expect(preprocessing, expected):
    segmenter = blueprint(preprocessing=PREPROCESSING[preprocessing]).abstract
    segmenter.backbone = lambda x, dtype, train: (x,)
    segmenter.head = lambda levels, images, **_: (*levels, *levels)
    output = jax.jit(lambda x: segmenter(x, train=False))(np.uint8([[[[255, 0, 51]]]]))
    plain.assert_close(np.ravel(output.features), expected)
