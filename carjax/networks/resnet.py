"""ResNet (He et al., 2016), with dilation in place of the strides past `output_stride`."""

from dataclasses import dataclass

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from carjax.networks.layers import ConvNorm
from carjax.networks.rematerialization import recomputable
from carjax.networks.tracing import traced_once
from carjax.ops.grid import Grid
from carjax.ops.pooling import max_pool


@dataclass(frozen=True)
class Depth:
    blocks: tuple[int, ...]
    bottleneck: bool
    width: int = 64


class Block(nnx.Module):
    """A chain of convolutions added to its input."""

    def __init__(self, convs: list[ConvNorm], projection: ConvNorm | None):
        self.convs, self.projection = nnx.List(convs), nnx.data(projection)

    @traced_once
    @recomputable
    def __call__(self, x: Array, *, train: bool) -> Array:
        shortcut = x if self.projection is None else self.projection(x, train=train, relu=False)
        *inner, last = self.convs
        for conv in inner:
            x = conv(x, train=train)
        return last(x, train=train, shortcut=shortcut)


class ResNet(nnx.Module):
    """Returns the outputs of the four stages, which have `widths` channels and lie on `grids`.

    In the `torchvision` layout, each kernel keeps the spacing that it has in the undilated network.
    `deep_stem` is the same after a stem of three 3x3 convolutions. `caffe` is the published DeepLabv2: a
    bottleneck strides in its first 1x1 convolution, pooling rounds up, and a stage's dilation starts at its
    first convolution.
    """

    def __init__(self, depth: Depth, *, output_stride: int = 8, layout: str = "torchvision", rngs: nnx.Rngs):
        self.caffe, deep = layout == "caffe", layout == "deep_stem"
        stem_widths = [depth.width, 2 * depth.width] if deep else []
        self.stem = ConvNorm(3, depth.width, 3 if deep else 7, stride=2, rngs=rngs)
        self.deep_stem = nnx.List([ConvNorm(depth.width, width, 3, rngs=rngs) for width in stem_widths])
        nominal = [4 * 2**stage for stage in range(len(depth.blocks))]
        strides = [min(stride, output_stride) for stride in nominal]
        self.grids = tuple(Grid(stride) for stride in strides)
        self.widths = tuple(depth.width * 2**stage * (4 if depth.bottleneck else 1) for stage in range(4))
        self.stages: nnx.List[nnx.List[Block]] = nnx.List()
        inputs, last_stride, last_dilation = depth.width * (2 if deep else 1), 4, 1
        for count, width, stride, full in zip(depth.blocks, self.widths, strides, nominal, strict=True):
            dilation = full // stride
            entry = (stride // last_stride, dilation if self.caffe else last_dilation)
            blocks = [self._block(depth, inputs, width, *entry, dilation, rngs)]
            blocks += [
                self._block(depth, width, width, 1, dilation, dilation, rngs) for _ in range(count - 1)
            ]
            self.stages.append(nnx.List(blocks))
            inputs, last_stride, last_dilation = width, stride, dilation

    def _block(
        self,
        depth: Depth,
        inputs: int,
        width: int,
        stride: int,
        first_dilation: int,
        dilation: int,
        rngs: nnx.Rngs,
    ) -> Block:
        if depth.bottleneck:
            early, late = (stride, 1) if self.caffe else (1, stride)
            convs = [
                ConvNorm(inputs, width // 4, stride=early, rngs=rngs),
                ConvNorm(width // 4, width // 4, 3, stride=late, dilation=first_dilation, rngs=rngs),
                ConvNorm(width // 4, width, rngs=rngs),
            ]
        else:
            convs = [
                ConvNorm(inputs, width, 3, stride=stride, dilation=first_dilation, rngs=rngs),
                ConvNorm(width, width, 3, dilation=dilation, rngs=rngs),
            ]
        keeps_shape = stride == 1 and inputs == width
        return Block(convs, None if keeps_shape else ConvNorm(inputs, width, stride=stride, rngs=rngs))

    @recomputable
    def _to_stride_4(self, x: Array, *, train: bool) -> Array:
        for conv in (self.stem, *self.deep_stem):
            x = conv(x, train=train)
        return max_pool(x, ceil_mode=self.caffe)

    def __call__(
        self, images: Float[Array, "b h w 3"], dtype: DTypeLike = jnp.float32, *, train: bool
    ) -> tuple[Array, ...]:
        """The stem and the first stage compute in the precision of `images`, and the others in `dtype`."""
        x, levels = self._to_stride_4(images, train=train), []
        for stage in self.stages:
            for block in stage:
                x = block(x, train=train)
            levels.append(x := x.astype(dtype))
        return tuple(levels)
