"""All that `Model` does to pictures of one size, as one function of arrays."""

from collections.abc import Callable
from typing import Any

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from carjax.inference.model import Model, interpolation, network_blueprint
from carjax.inference.plain import plain
from carjax.inference.windows import View, views
from data_pipelines.errors import UserError

Results = dict[str, Any]
"""`masks` and `confidence`, both uint8 `[batch, height, width]`, as in a `Prediction`."""

_MOST_WINDOWS = 16  # Each is a copy of the network's operations in an ONNX graph, though not of its weights.


def predictor(model: Model, size: tuple[int, int]) -> Callable[[UInt8[Array, "b H W 3"]], Results]:
    """Holds the weights as constants, and works at any batch size, even a symbolic one."""
    small = model._small_size(_blank(size))
    if len(seen := views(small, model.description.window, model.averaging())) > _MOST_WINDOWS:
        raise UserError(
            f"This model sees a picture of {size[1]}x{size[0]} in {len(seen)} windows, and an export holds "
            f"at most {_MOST_WINDOWS}. Give a smaller --size, and cut the pictures into tiles of that size."
        )
    segmenter = network_blueprint(model.description).bind(jax.device_get(model.variables))
    # Traced for one picture, so that the networks need not cope with a symbolic batch size.
    network = jax.jit(jax.vmap(plain(lambda image: segmenter.predict(image[None])[0])))

    def predict(images: Array) -> Results:
        parts = []
        for view in seen:
            x, (height, width) = _seen(images, view, small), view.scaled_size
            for axis, old, new in zip(
                (1, 2), (height, width), model._padded_size(_blank((height, width))), strict=True
            ):
                x = _take(x, np.pad(np.arange(old), (0, new - old), mode="symmetric"), axis)
            planes = jax.nn.softmax(jnp.moveaxis(_cut(network(x), np.s_[0:height, 0:width]), -1, 1), 1)
            planes = _resized(planes, (2, 3), view.size, interpolation((height, width), view.size))
            margins = [
                (span.start, length - span.stop) for span, length in zip(view.window, small, strict=True)
            ]
            planes *= np.outer(view.row_weights, view.column_weights)
            parts.append(jnp.pad(planes, [(0, 0), (0, 0), *margins]))
        planes = _resized(sum(parts[1:], parts[0]), (2, 3), size, cv2.INTER_LINEAR)
        return {
            "masks": planes.argmax(1).astype(jnp.uint8),
            "confidence": jnp.round(255 * planes.max(1)).astype(jnp.uint8),
        }

    return predict


def _blank(size: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(np.uint8(0), (*size, 3))


def _cut(x: Array, window: tuple[slice, ...]) -> Array:
    """With a symbolic batch size, indexing would make a gather."""
    for axis, span in enumerate(window, 1):
        x = jax.lax.slice_in_dim(x, span.start, span.stop, axis=axis)
    return x


def _seen(images: Array, view: View, small: tuple[int, ...]) -> Float[Array, "b h w 3"]:
    """The pixels under a view of the shrunk picture, rounded as OpenCV rounds them."""
    x, size = _cut(images, view.source(images.shape[1:3], small)).astype(jnp.float32), view.scaled_size
    resized = _resized(x, (1, 2), size, interpolation(x.shape[1:3], size))
    is_halved = x.shape[1:3] == (2 * size[0], 2 * size[1])
    return jnp.floor(resized + 0.5) if is_halved else jnp.round(resized)


def _resized(x: Array, axes: tuple[int, int], size: tuple[int, ...], interpolation: int) -> Array:
    """Columns first, as in OpenCV, since many sums end in exactly a half."""
    return _resized_along(_resized_along(x, axes[1], size[1], interpolation), axes[0], size[0], interpolation)


def _resized_along(x: Array, axis: int, length: int, interpolation: int) -> Array:
    """`cv2.resize` along one axis. It is linear, so resizing an identity matrix shows its weights."""
    if (old := x.shape[axis]) == length:
        return x
    weights = cv2.resize(np.eye(old, dtype=np.float32), (old, length), interpolation=interpolation)
    places = np.sort(np.argsort(-weights)[:, : np.count_nonzero(weights, axis=1).max()])
    taps = np.take_along_axis(weights, places, 1).reshape(length, -1, *[1] * (x.ndim - axis - 1))
    first, *others = (_take(x, places[:, tap], axis) * taps[:, tap] for tap in range(places.shape[1]))
    return sum(others, first)


def _take(x: Array, places: np.ndarray, axis: int) -> Array:
    is_all = np.array_equal(places, np.arange(x.shape[axis]))
    return x if is_all else jnp.take(x, places, axis, mode="clip")
