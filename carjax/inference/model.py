"""A trained segmenter, ready to predict."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from carjax import hardware
from carjax.inference.description import Description
from carjax.networks.variables import Blueprint, Variables
from data_pipelines.dataset import Image, Mask
from data_pipelines.errors import UserError
from data_pipelines.images import read_image

Tag = TypeVar("Tag")
Picture = Image | str | os.PathLike[str]

MAX_PIXELS = 25_000_000


class Model:
    """Predicts masks of class numbers, which index `classes.names`, at the size of the picture."""

    def __init__(self, description: Description, variables: Variables):
        self.description, self.classes = description, description.classes
        self.variables = jax.device_put(variables, hardware.shardings()[0])

    def predict(self, image: Picture) -> Mask:
        """The mask of a uint8 `[height, width, 3]` RGB array, or of a picture file."""
        [(_, mask)] = self.predict_all([(None, image)])
        return mask

    def predict_video(self, frames: Iterable[Picture]) -> Iterator[Mask]:
        """One mask for each frame, in order."""
        return map(self.predict, frames_in(frames))

    def predict_all(self, tagged: Iterable[tuple[Tag, Picture]]) -> Iterator[tuple[Tag, Mask]]:
        """Predicts one picture on each device. Pictures wait for others of their size, hence the tags."""
        waiting: dict[tuple[int, ...], list[tuple[Tag, Image]]] = defaultdict(list)
        for tag, picture in tagged:
            image = as_image(picture)
            size = tuple(map(_padded_length, image.shape[:2]))
            waiting[size].append((tag, image))
            if len(waiting[size]) == jax.device_count():
                yield from self._predict_batch(size, waiting.pop(size))
        for size, group in waiting.items():
            yield from self._predict_batch(size, group)

    def _predict_batch(
        self, size: tuple[int, ...], group: list[tuple[Tag, Image]]
    ) -> Iterator[tuple[Tag, Mask]]:
        batch = np.zeros((jax.device_count(), *size, 3), np.uint8)
        for row, (_, image) in enumerate(group):
            batch[row] = padded(image)
        masks = np.asarray(_jitted_predict(self.description)(self.variables, batch))
        for (tag, image), mask in zip(group, masks, strict=False):
            yield tag, mask[: image.shape[0], : image.shape[1]].copy()


@functools.cache
def network_blueprint(description: Description) -> Blueprint[Any]:
    dtype = hardware.compute_dtype(description.precision)
    return Blueprint(lambda rngs: description.architecture.build(dtype=dtype, rngs=rngs))


@functools.cache
def _jitted_predict(description: Description) -> Callable[[Variables, np.ndarray], Array]:
    blueprint = network_blueprint(description)

    def predict(variables: Variables, images: Array) -> Array:
        return blueprint.bind(variables).predict(images).argmax(-1).astype(jnp.uint8)

    return jax.jit(predict, in_shardings=hardware.shardings())


def frames_in(video: Iterable[Picture]) -> Iterable[Picture]:
    if isinstance(video, str | os.PathLike):
        raise UserError(
            f"predict_video takes a video's frames, as arrays or paths, and not the file {video}."
        )
    return video


def padded(image: Image) -> Image:
    """Mirrored below and to the right, so that the edge of the picture has a natural surrounding."""
    padding = [(0, _padded_length(length) - length) for length in image.shape[:2]]
    return np.pad(image, [*padding, (0, 0)], mode="symmetric")


def _padded_length(length: int) -> int:
    """Rounds up to one of four lengths an octave, so that mixed sizes need few compilations."""
    unit = max(32, 2 ** (length.bit_length() - 3))
    return -(-length // unit) * unit


def as_image(picture: Picture) -> Image:
    image = (
        read_image(Path(picture).expanduser())
        if isinstance(picture, str | os.PathLike)
        else np.asarray(picture)
    )
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise UserError(
            f"Give a path or a uint8 RGB array [height, width, 3], not {image.dtype} {list(image.shape)}."
        )
    if image.shape[0] * image.shape[1] > MAX_PIXELS:
        raise UserError(
            f"The picture is {image.shape[1]}x{image.shape[0]}, and the limit is {MAX_PIXELS:,} pixels. "
            "Shrink it, or cut it into tiles."
        )
    return image
