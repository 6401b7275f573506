"""Layers over the operations in `carjax.ops`.

Weights are float32. A layer computes in the precision of its input, so a network's precision is set by
one cast of the image.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from carjax.ops.convolution import convolve, convolve_transposed
from carjax.ops.matmul import project
from carjax.ops.normalization import batch_normalize, layer_normalize, normalize

_HE_NORMAL = jax.nn.initializers.variance_scaling(2.0, "fan_out", "normal")
_MOMENTUM = 0.1


class Conv(nnx.Module):
    """A square convolution with a float32 result."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int = 1,
        *,
        stride: int = 1,
        dilation: int = 1,
        bias: bool = False,
        init: nnx.Initializer = _HE_NORMAL,
        rngs: nnx.Rngs,
    ):
        self.stride, self.dilation = stride, dilation
        self.kernel = nnx.Param(init(rngs.params(), (size, size, inputs, outputs), jnp.float32))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, x: Array) -> Array:
        y = convolve(x, self.kernel[...], stride=self.stride, dilation=self.dilation)
        return y if self.bias is None else y + self.bias[...]


class TransposedConv(nnx.Module):
    """A square transposed convolution without padding, with a float32 result."""

    def __init__(
        self, inputs: int, outputs: int, size: int, *, stride: int = 2, bias: bool = False, rngs: nnx.Rngs
    ):
        self.stride = stride
        # Each output sees only `(size / stride) ** 2` of the taps.
        init = jax.nn.initializers.variance_scaling(stride**2, "fan_in", "normal")
        self.kernel = nnx.Param(init(rngs.params(), (size, size, inputs, outputs), jnp.float32))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, x: Array) -> Array:
        y = convolve_transposed(x, self.kernel[...], stride=self.stride)
        return y if self.bias is None else y + self.bias[...]


class Linear(nnx.Module):
    """With a float32 result."""

    def __init__(self, inputs: int, outputs: int, *, rngs: nnx.Rngs):
        self.kernel = nnx.Param(0.02 * jax.random.normal(rngs.params(), (inputs, outputs)))
        self.bias = nnx.Param(jnp.zeros(outputs))

    def __call__(self, x: Array) -> Array:
        return (project(x.reshape(-1, x.shape[-1]), self.kernel[...]) + self.bias[...]).reshape(
            *x.shape[:-1], -1
        )


class LayerNorm(nnx.Module):
    def __init__(self, width: int):
        self.scale, self.bias = nnx.Param(jnp.ones(width)), nnx.Param(jnp.zeros(width))

    def __call__(self, x: Array) -> Array:
        return layer_normalize(x, self.scale[...], self.bias[...])


class BatchNorm(nnx.Module):
    """Batch normalisation with PyTorch's momentum and unbiased running variance.

    Under `jax.jit` the batch axis is global, so the statistics span all devices.
    """

    def __init__(self, width: int):
        self.scale, self.bias = nnx.Param(jnp.ones(width)), nnx.Param(jnp.zeros(width))
        self.mean, self.var = nnx.BatchStat(jnp.zeros(width)), nnx.BatchStat(jnp.ones(width))

    def __call__(self, x: Array, *, train: bool) -> Array:
        if not train:
            return normalize(x, self.mean[...], self.var[...], self.scale[...], self.bias[...])
        y, mean, var = batch_normalize(x, self.scale[...], self.bias[...])
        count = x.size // x.shape[-1]
        self.mean[...] += _MOMENTUM * (mean - self.mean[...])
        self.var[...] += _MOMENTUM * (var * (count / max(count - 1, 1)) - self.var[...])
        return y


class ConvNorm(nnx.Module):
    """Convolution, batch normalisation, an optional shortcut and ReLU, back in the input's precision."""

    def __init__(
        self, inputs: int, outputs: int, size: int = 1, *, stride: int = 1, dilation: int = 1, rngs: nnx.Rngs
    ):
        self.conv = Conv(inputs, outputs, size, stride=stride, dilation=dilation, rngs=rngs)
        self.norm = BatchNorm(outputs)

    def __call__(self, x: Array, *, train: bool, shortcut: Array | None = None, relu: bool = True) -> Array:
        y = self.norm(self.conv(x), train=train)
        if shortcut is not None:
            y += shortcut
        return (jax.nn.relu(y) if relu else y).astype(x.dtype)
