"""A trained segmenter, ready to predict."""

import functools
import math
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
from carjax.inference.windows import averaged, likeliest, windows
from carjax.networks.variables import Blueprint, Variables
from carjax.ops.planes import softmax, top_class
from data_pipelines.crops import shrunk
from data_pipelines.dataset import Image, Mask
from data_pipelines.errors import UserError
from data_pipelines.images import read_image
from data_pipelines.videos import frames_of

Tag = TypeVar("Tag")
Picture = Image | str | os.PathLike[str]
Video = Iterable[Picture] | str | os.PathLike[str]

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

    def predict_video(self, frames: Video) -> Iterator[Mask]:
        """One mask for each frame, in order. `frames` yields pictures, or names a video file."""
        return map(self.predict, frames_in(frames))

    def predict_all(self, tagged: Iterable[tuple[Tag, Picture]]) -> Iterator[tuple[Tag, Mask]]:
        """Predicts one picture on each device. Pictures wait for others of their size, hence the tags."""
        waiting: dict[tuple[int, ...], list[tuple[Tag, Image]]] = defaultdict(list)
        for tag, picture in tagged:
            image = self.as_image(picture)
            if self.description.resize < 1 or max(image.shape[:2]) > (self.description.window or math.inf):
                yield tag, self._predict_in_windows(image)
                continue
            size = self._padded_size(image)
            waiting[size].append((tag, image))
            if len(waiting[size]) == jax.device_count():
                yield from self._run(waiting.pop(size), as_masks=True)
        for group in waiting.values():
            yield from self._run(group, as_masks=True)

    def as_image(self, picture: Picture) -> Image:
        """Reads a file as training did, and refuses what cannot be predicted."""
        if isinstance(picture, str | os.PathLike):
            name, image = str(picture), read_image(Path(picture).expanduser(), self.description.white_level)
        else:
            name, image = "The picture", np.asarray(picture)
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise UserError(
                f"Give a path or a uint8 RGB array [height, width, 3], not {image.dtype} {list(image.shape)}."
            )
        if image.shape[0] * image.shape[1] > (limit := int(MAX_PIXELS / self.description.resize**2)):
            raise UserError(
                f"{name} is {image.shape[1]}x{image.shape[0]}, and the "
                f"limit is {limit:,} pixels. Shrink it, or cut it into tiles."
            )
        return image

    def _predict_in_windows(self, image: Image) -> Mask:
        small, devices = shrunk(image, self.description.resize), jax.device_count()
        parts = [(window, small[window]) for window in windows(small.shape[:2], self.description.window)]
        groups = (parts[start : start + devices] for start in range(0, len(parts), devices))
        predictions = (each for group in groups for each in self._run(group, as_masks=False))
        return likeliest(averaged(predictions, len(self.classes), small.shape[:2]), image.shape[:2])

    def _run(self, group: list[tuple[Tag, Image]], *, as_masks: bool) -> Iterator[tuple[Tag, np.ndarray]]:
        """Masks, or else planes of probabilities, for up to one picture a device."""
        batch = np.zeros((jax.device_count(), *self._padded_size(group[0][1]), 3), np.uint8)
        batch[: len(group)] = [self._padded(image) for _, image in group]
        results = np.asarray(_jitted_predict(self.description, as_masks)(self.variables, batch))
        for (tag, image), result in zip(group, results, strict=False):
            yield tag, result[..., : image.shape[0], : image.shape[1]].copy()

    def _padded(self, image: Image) -> Image:
        """Mirrored below and to the right, so that the edge of the picture has a natural surrounding."""
        padding = [(0, new - old) for new, old in zip(self._padded_size(image), image.shape, strict=False)]
        return np.pad(image, [*padding, (0, 0)], mode="symmetric")

    def _padded_size(self, image: Image) -> tuple[int, ...]:
        """Rounds up to one of a few lengths an octave, so that mixed sizes need few compilations."""
        network = self.description.segmenter

        def padded(length: int) -> int:
            unit = max(32, 2 ** (length.bit_length() - 3))
            if network.is_transformer:  # Attention makes padding dearer, so its steps are finer.
                unit = network.patch_size * max(4, 2 ** ((length // network.patch_size).bit_length() - 4))
            return min(-(-length // unit) * unit, max(length, self.description.window or 2 * length + unit))

        return tuple(map(padded, image.shape[:2]))


@functools.cache
def network_blueprint(description: Description) -> Blueprint[Any]:
    dtype = hardware.compute_dtype(description.precision)
    return Blueprint(lambda rngs: description.architecture.build(dtype=dtype, rngs=rngs))


@functools.cache
def _jitted_predict(description: Description, as_masks: bool) -> Callable[[Variables, np.ndarray], Array]:
    blueprint = network_blueprint(description)

    def predict(variables: Variables, images: Array) -> Array:
        logits = blueprint.bind(variables).predict(images)
        return top_class(logits).astype(jnp.uint8) if as_masks else jnp.moveaxis(softmax(logits), -1, 1)

    return jax.jit(predict, in_shardings=hardware.shardings())


def frames_in(video: Video) -> Iterable[Picture]:
    return frames_of(Path(video).expanduser()) if isinstance(video, str | os.PathLike) else video
