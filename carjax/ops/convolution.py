"""2-D convolution: XLA's own on accelerators, and mostly matrix products on a CPU.

XLA's CPU convolution gains nothing from bfloat16, and its gradients are several times slower than
products of the same size. On a CPU, each spatial axis of the kernel is therefore handled in one of two
ways: *unfolded*, by stacking shifted copies of the input before the product, or *folded*, by adding
shifted parts of the result after it. Unfolding one axis and folding the other moves the least memory.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from carjax.ops.matmul import materialize, precision_of, product, product_over_rows, project, transpose


@partial(jax.jit, static_argnames=("stride", "dilation"))
def convolve(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c o"], *, stride: int = 1, dilation: int = 1
) -> Float[Array, "b h_out w_out o"]:
    """Convolves in the precision of `x` and returns float32.

    The kernel is square and of odd size. Zero padding centres output `i` on input `i * stride`.
    """
    return _convolve(_Taps(kernel.shape[0], stride, dilation), x, kernel)


def convolve_transposed(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c o"], *, stride: int
) -> Float[Array, "b h_out w_out o"]:
    """PyTorch's transposed convolution without padding, for a size that `stride` divides. Returns float32."""
    batch, height, width, inputs = x.shape
    overlap, outputs = len(kernel) // stride, kernel.shape[3]
    stamps = project(_rows(x), kernel.transpose(2, 0, 1, 3).reshape(inputs, -1))
    stamps = stamps.reshape(batch, height, width, overlap, stride, overlap, stride, outputs)
    tiles = sum(
        _shift(_shift(stamps[:, :, :, i, :, j], 1, i, overlap - 1 - i), 2, j, overlap - 1 - j)
        for i in range(overlap)
        for j in range(overlap)
    )
    return jnp.swapaxes(tiles, 2, 3).reshape(batch, (height + overlap - 1) * stride, -1, outputs)


def convolve_depthwise(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k 1 c"]
) -> Float[Array, "b h w c"]:
    """Filters each channel by itself, with zero padding."""
    reach = len(kernel) // 2
    shifted = (
        kernel[i, j] * _shift(_shift(x, 1, reach - i, i - reach), 2, reach - j, j - reach)
        for i in range(len(kernel))
        for j in range(len(kernel))
    )
    return sum(shifted, jnp.zeros(()))


class _Taps(NamedTuple):
    """The kernel's geometry along one axis."""

    size: int
    stride: int
    dilation: int

    @property
    def padding(self) -> int:
        return self.dilation * (self.size // 2)


def _native(taps: _Taps, x: Array, kernel: Array) -> Array:
    return lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        window_strides=(taps.stride,) * 2,
        padding=[(taps.padding,) * 2] * 2,
        rhs_dilation=(taps.dilation,) * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=precision_of(x),
    ).astype(jnp.float32)


def _native_backward(taps: _Taps, x: Array, kernel: Array, grad: Array) -> tuple[Array, Array]:
    return jax.vjp(partial(_native, taps), x, kernel)[1](grad)


def _cudnn_backward(taps: _Taps, x: Array, kernel: Array, grad: Array) -> tuple[Array, Array]:
    """XLA gives cuDNN a dilated kernel's gradient as a forward pass with a huge window, which is slow.

    On each lattice of pixels that lie `dilation` apart, the same convolution is undilated.
    """

    def lattices(x: Array) -> Array:
        batch, height, width, channels = x.shape
        step = taps.dilation
        padded = _shift(_shift(x, 1, 0, -height % step), 2, 0, -width % step)
        cells = padded.reshape(batch, -(-height // step), step, -(-width // step), step, channels)
        return cells.transpose(0, 2, 4, 1, 3, 5).reshape(batch * step**2, *cells.shape[1:4:2], channels)

    rounded = lattices(grad.astype(x.dtype)).astype(grad.dtype)
    grad_kernel = _native_backward(taps._replace(dilation=1), lattices(x), kernel, rounded)[1]
    return _native_backward(taps, x, kernel, grad)[0], grad_kernel


def _shift(x: Array, axis: int, before: int, after: int, between: int = 0) -> Array:
    """Pads one axis with zeros. A negative amount crops."""
    amounts = [(before, after, between) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), amounts)


def _unfold(taps: _Taps, x: Array, axes: tuple[int, ...]) -> Array:
    """Stacks what each tap sees along the channels: `[..., c] -> [..., size ** len(axes) * c]`."""
    if not axes:
        return x
    # Moved as integers, since XLA's CPU back end would widen bfloat16 to float32 and back.
    bits = lax.bitcast_convert_type(x, jnp.dtype(f"uint{8 * x.dtype.itemsize}"))
    places = []
    for axis in (1, 2):
        own = taps if axis in axes else _Taps(1, 1, 1)
        bits = _shift(bits, axis, own.padding, own.padding)
        places.append(np.arange(0, x.shape[axis], own.stride)[:, None] + own.dilation * np.arange(own.size))
    # XLA makes one pass of this, and four of slices and a concatenation.
    seen = (
        materialize(bits).at[:, places[0][:, None, :, None], places[1][:, None]].get(mode="promise_in_bounds")
    )
    return lax.collapse(materialize(lax.bitcast_convert_type(seen, x.dtype)), 3)


def _fold(taps: _Taps, x: Array, axes: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """The transpose of `_unfold`: adds each tap's channels back to their place in an array of `shape`."""
    for axis in axes:
        spare, width = shape[axis] - (x.shape[axis] - 1) * taps.stride - 1, x.shape[-1] // taps.size
        parts = []
        for tap in range(taps.size):
            offset = tap * taps.dilation - taps.padding
            part = lax.slice_in_dim(x, tap * width, (tap + 1) * width, axis=-1)
            parts.append(_shift(part, axis, offset, spare - offset, taps.stride - 1))
        x = sum(parts[1:], parts[0])
    return x


def _split_axes(taps: _Taps, kernel: Array) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Chooses the image axes to unfold and those to fold."""
    _, _, inputs, outputs = kernel.shape
    if taps.size == taps.stride == 1:
        return (), ()
    if taps.stride > 1 or inputs * taps.size < outputs:
        return (1, 2), ()
    if outputs * taps.size < inputs:
        return (), (1, 2)
    return (2,), (1,)


def _arrange(kernel: Array, unfolded: tuple[int, ...], folded: tuple[int, ...]) -> Array:
    """Lays the kernel out as `[unfolded taps * c, folded taps, o]`."""
    before, after = [axis - 1 for axis in unfolded], [axis - 1 for axis in folded]
    if not before and not after:
        return kernel[0, 0, :, None]
    # Folding scatters where unfolding gathers, which reverses the taps.
    arranged = jnp.flip(kernel, after).transpose(*before, 2, *after, 3)
    return arranged.reshape(-1, kernel.shape[0] ** len(after), kernel.shape[3])


def _as_matrix(arranged: Array, dtype: jnp.dtype) -> Array:
    # Fused with the reshape, the rearrangement would not be vectorised.
    return materialize(arranged.astype(dtype)).reshape(len(arranged), -1)


def _rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _cpu(taps: _Taps, x: Array, kernel: Array) -> Array:
    unfolded, folded = _split_axes(taps, kernel)
    if x.dtype == jnp.float32 and taps.size > 1 and unfolded:
        return _native(taps, x, kernel)  # It is as fast as the product alone, and needs no copies.
    patches = _unfold(taps, x, unfolded)
    result = product(_rows(patches), _as_matrix(_arrange(kernel, unfolded, folded), x.dtype))
    return _fold(taps, result.reshape(*patches.shape[:3], -1), folded, patches.shape)


def _cpu_backward(taps: _Taps, x: Array, kernel: Array, grad: Array) -> tuple[Array, Array]:
    unfolded, folded = _split_axes(taps, kernel)
    arranged, arrange_back = jax.vjp(lambda kernel: _arrange(kernel, unfolded, folded), kernel)
    # Tied to the gradient, the patches are made again, and not kept from the forward pass.
    x, grad = lax.optimization_barrier((x, grad.astype(x.dtype)))
    patches = _unfold(taps, x, unfolded)
    grad = _rows(_unfold(taps, grad, folded))
    grad_patches = product(grad, transpose(_as_matrix(arranged, x.dtype))).reshape(patches.shape)
    grad_arranged = product_over_rows(_rows(patches), grad).reshape(arranged.shape).astype(kernel.dtype)
    return _fold(taps, grad_patches, unfolded, x.shape).astype(x.dtype), arrange_back(grad_arranged)[0]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _convolve(taps: _Taps, x: Array, kernel: Array) -> Array:
    return lax.platform_dependent(x, kernel, cpu=partial(_cpu, taps), default=partial(_native, taps))


def _backward(taps: _Taps, operands: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    forms = {"cpu": _cpu_backward, "default": _native_backward}
    if taps.dilation > 1 and taps.stride == 1:
        forms["cuda"] = _cudnn_backward
    return lax.platform_dependent(*operands, grad, **{name: partial(f, taps) for name, f in forms.items()})


_convolve.defvjp(lambda taps, x, kernel: (_convolve(taps, x, kernel), (x, kernel)), _backward)
