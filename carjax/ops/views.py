"""Strong views, made on the device. Images are RGB with values from 0 to 255."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Integer, PRNGKeyArray, Real

Tree = TypeVar("Tree")

_BOX_DRAWS = 128


class Encoded(NamedTuple):
    """Images with a frozen encoder's levels, side by side. It goes wherever a batch of images does."""

    pixels: Real[Array, "b H W 3"]
    tokens: Float[Array, "b h w d"]


def on_pixels(change: Callable[[Array], Array], images: Tree) -> Tree:
    """Changes images. Of `Encoded` ones, only what a head sees of the pixels can change."""
    return images._replace(pixels=change(images.pixels)) if isinstance(images, Encoded) else change(images)  # type: ignore[return-value, arg-type]


def jitter_colors(
    key: PRNGKeyArray, images: Real[Array, "b h w 3"], strength: float
) -> Float[Array, "b h w 3"]:
    """Changes four images in five: brightness, contrast and saturation by factors within `1 +- strength`,
    and each channel's gain by a quarter of that."""
    images = images.astype(jnp.float32)
    if not strength:
        return images
    draws = jax.random.uniform(key, (len(images), 1, 1, 7))
    changes = (draws[..., :1] < 0.8) * strength * (2 * draws[..., 1:] - 1)
    brightness, contrast, saturation = jnp.split(1 + changes[..., :3], 3, -1)
    images *= brightness * (1 + changes[..., 3:] / 4)
    mean = images.mean((1, 2, 3), keepdims=True)
    images = mean + contrast * (images - mean)
    grey = images.mean(-1, keepdims=True)
    return jnp.clip(grey + saturation * (images - grey), 0, 255)


def random_boxes(key: PRNGKeyArray, shape: tuple[int, ...]) -> Bool[Array, "b h w"]:
    """CutMix (Yun et al., 2019): in each image, a box over 20% to 50% of it, with sides within 2:1."""
    area, aspect, top, left = jax.random.uniform(key, (4, shape[0], 1))
    area, aspect = 0.2 + 0.3 * area, 2 ** (2 * aspect - 1)
    height, width = jnp.sqrt(area * aspect), jnp.sqrt(area / aspect)
    return _boxes(shape, top * (1 - height), left * (1 - width), height, width)


def unimatch_boxes(key: PRNGKeyArray, shape: tuple[int, ...]) -> Bool[Array, "b h w"]:
    """In half of the images, a box over 2% to 40%. Its aspect and corner are redrawn until it fits."""
    area, coin, aspect, top, left = jax.random.uniform(key, (5, shape[0], _BOX_DRAWS))
    area, aspect = 0.02 + 0.38 * area[:, :1], 0.3 + (1 / 0.3 - 0.3) * aspect
    height, width = jnp.sqrt(area * aspect), jnp.sqrt(area / aspect)
    first_fit = jnp.argmax((top + height <= 1) & (left + width <= 1), 1, keepdims=True)
    box = (jnp.take_along_axis(x, first_fit, 1) for x in (top, left, height, width))
    return _boxes(shape, *box) & (coin[:, :1, None] < 0.5)


def _boxes(shape: tuple[int, ...], top: Array, left: Array, height: Array, width: Array) -> Array:
    """The four are shares of the image's sides."""

    def span(length: int, start: Array, share: Array) -> Array:
        centres = (jnp.arange(length) + 0.5) / length
        return (centres >= start) & (centres < start + share)

    return span(shape[1], top, height)[:, :, None] & span(shape[2], left, width)[:, None, :]


def complementary_masks(key: PRNGKeyArray, batch: int, width: int) -> Float[Array, "2 batch width"]:
    """Factors for two views: each doubles the channels that the other drops. Half of the images keep all."""
    channels_key, images_key = jax.random.split(key)
    first = 2.0 * jax.random.bernoulli(channels_key, shape=(batch, width))
    spared = jax.random.permutation(images_key, batch)[:, None] < batch // 2
    return jnp.where(spared, 1, jnp.stack([first, 2 - first]))


def random_classes(key: PRNGKeyArray, labels: Integer[Array, "b h w"], classes: int) -> Bool[Array, "b h w"]:
    """ClassMix (Olsson et al., 2021): in each image, the pixels of each class with probability one half."""
    chosen = jax.random.bernoulli(key, shape=(len(labels), 1, 1, classes))
    return jnp.any(chosen & (labels[..., None] == jnp.arange(classes)), -1)


def paste(region: Bool[Array, "b h w"], source: Tree, target: Tree) -> Tree:
    """Takes `region` from `source` and the rest from `target`, in images, labels and coarser maps alike."""

    def choose(a: Array, b: Array) -> Array:
        stride = region.shape[1] // a.shape[1]
        cells = region[:, stride // 2 :: stride, stride // 2 :: stride]
        return jnp.where(jnp.expand_dims(cells, range(3, a.ndim)), a, b)

    return jax.tree.map(choose, source, target)


def rolled(batch: Tree, rows: int = 1) -> Tree:
    """Each row's partner for mixing. Only `rows` of them cross from one device to the next."""
    return jax.tree.map(lambda x: jnp.roll(x, rows, axis=0), batch)


def where_rows(chosen: Bool[Array, " b"], first: Tree, second: Tree) -> Tree:
    return jax.tree.map(
        lambda a, b: jnp.where(jnp.expand_dims(chosen, range(1, a.ndim)), a, b), first, second
    )


def interleave(*batches: Tree) -> Tree:
    """Joins batches a few rows at a time, so that no row leaves its device.

    A batch that is `k` times as long as the shortest gives `k` rows at a time.
    """

    def join(*arrays: Array) -> Array:
        turns, row = min(map(len, arrays)), arrays[0].shape[1:]
        return jnp.concatenate([x.reshape(turns, -1, *row) for x in arrays], 1).reshape(-1, *row)

    return jax.tree.map(join, *batches)


def deinterleave(joined: Array, lengths: Sequence[int]) -> list[Array]:
    """The batches of these lengths that `interleave` joined."""
    turns, row = min(lengths), joined.shape[1:]
    parts = jax.lax.split(joined.reshape(turns, -1, *row), [length // turns for length in lengths], axis=1)
    return [part.reshape(-1, *row) for part in parts]
