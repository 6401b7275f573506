"""Strong views, made on the device. Images are RGB with values from 0 to 255."""

from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Integer, PRNGKeyArray, Real

Tree = TypeVar("Tree")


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
    batch, *size = shape
    area, aspect, top, left = jax.random.uniform(key, (4, batch, 1))
    area, aspect = 0.2 + 0.3 * area, 2 ** (2 * aspect - 1)

    def span(length: int, share: Array, position: Array) -> Array:
        centres, start = (jnp.arange(length) + 0.5) / length, position * (1 - share)
        return (centres >= start) & (centres < start + share)

    rows, columns = span(size[0], jnp.sqrt(area * aspect), top), span(size[1], jnp.sqrt(area / aspect), left)
    return rows[:, :, None] & columns[:, None, :]


def random_classes(key: PRNGKeyArray, labels: Integer[Array, "b h w"], classes: int) -> Bool[Array, "b h w"]:
    """ClassMix (Olsson et al., 2021): in each image, the pixels of each class with probability one half."""
    chosen = jax.random.bernoulli(key, shape=(len(labels), 1, 1, classes))
    return jnp.any(chosen & (labels[..., None] == jnp.arange(classes)), -1)


def paste(region: Bool[Array, "b h w"], source: Tree, target: Tree) -> Tree:
    """Takes `region` from `source` and the rest from `target`, in images and their label maps alike."""
    return jax.tree.map(
        lambda a, b: jnp.where(jnp.expand_dims(region, range(3, a.ndim)), a, b), source, target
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
