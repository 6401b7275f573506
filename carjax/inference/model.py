"""A trained segmenter, ready to predict."""

import functools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice, starmap
from pathlib import Path
from typing import Any, TypeVar

import cv2
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from carjax import hardware
from carjax.inference.description import Description
from carjax.inference.prediction import Prediction, from_logits, from_pieces, from_planes
from carjax.inference.steadying import Steadier
from carjax.inference.windows import PLAIN, Averaging, Planes, View, Window, averaged, views
from carjax.networks.variables import Blueprint, Variables
from carjax.ops.planes import softmax
from data_pipelines.crops import shrunk
from data_pipelines.dataset import Image, Mask
from data_pipelines.errors import UserError
from data_pipelines.files import PICTURE_SUFFIXES, walk
from data_pipelines.images import MAX_PIXELS, read_image
from data_pipelines.sizes import scaled
from data_pipelines.videos import frames_of, in_frame_order

Tag = TypeVar("Tag")
Result = TypeVar("Result")
Picture = Image | str | os.PathLike[str]
Video = Iterable[Picture] | str | os.PathLike[str]
Scales = Iterable[float] | None
Follower = Callable[[Picture], Prediction]

MAX_FRAME_PIXELS = 40_000_000
"""The most that is carried from one frame to the next. It holds 8K video."""


class Model:
    """Predicts masks of class numbers, which index `classes.names`, at the size of the picture."""

    def __init__(self, description: Description, variables: Variables):
        self.description, self.classes = description, description.classes
        replicated, self._divided = hardware.shardings(jax.local_devices())  # Each host predicts alone.
        self.variables = jax.device_put(variables, replicated)

    def predict(self, image: Picture, *, flip: bool = False, scales: Scales = None) -> Mask:
        """The mask of a uint8 `[height, width, 3]` RGB array, or of a picture file.

        Probabilities are averaged over `scales`, or the model's own, and with `flip` over mirror images too.
        """
        return self.predict_with_confidence(image, flip=flip, scales=scales).mask

    def predict_with_confidence(
        self, image: Picture, *, flip: bool = False, scales: Scales = None
    ) -> Prediction:
        [(_, prediction)] = self.predictions([(None, image)], self.averaging(flip, scales))
        return prediction

    def predict_video(
        self, frames: Video, *, steady: bool = True, flip: bool = False, scales: Scales = None
    ) -> Iterator[Mask]:
        """One mask for each frame, in order. `frames` yields pictures, or names a video file or a folder.

        `steady` mixes in what the last frame showed. A video model does that in its own way.
        """
        predictions = self.predict_video_with_confidence(frames, steady=steady, flip=flip, scales=scales)
        return (prediction.mask for prediction in predictions)

    def predict_video_with_confidence(
        self, frames: Video, *, steady: bool = True, flip: bool = False, scales: Scales = None
    ) -> Iterator[Prediction]:
        return map(self.follower(self.averaging(flip, scales), steady=steady), frames_in(frames))

    def averaging(self, flip: bool = False, scales: Scales = None) -> Averaging:
        return Averaging.of(flip, self.description.scales if scales is None else scales)

    def follower(self, averaging: Averaging, *, steady: bool) -> Follower:
        """A function that is given the frames of one video in turn."""
        steadier = Steadier()

        def follow(frame: Picture) -> Prediction:
            image = self.as_image(frame)
            if not steady or math.prod(image.shape[:2]) > MAX_FRAME_PIXELS:
                return next(self.predictions([(None, image)], averaging))[1]
            small = shrunk(image, self.description.resize)
            planes = np.empty((len(self.classes), *small.shape[:2]), np.float32)
            for window, piece in self._pieces(image, averaging):
                planes[:, *window] = piece
            return from_planes(steadier(small, planes), image.shape[:2])

        return follow

    def predict_all(self, tagged: Iterable[tuple[Tag, Picture]]) -> Iterator[tuple[Tag, Mask]]:
        return ((tag, prediction.mask) for tag, prediction in self.predictions(tagged, self.averaging()))

    def predictions(
        self, tagged: Iterable[tuple[Tag, Picture]], averaging: Averaging
    ) -> Iterator[tuple[Tag, Prediction]]:
        """Predicts one picture on each device. Pictures wait for others of their size, hence the tags."""
        return _one_ahead(self._started(tagged, averaging))

    def _started(
        self, tagged: Iterable[tuple[Tag, Picture]], averaging: Averaging
    ) -> Iterator[Iterable[tuple[Tag, Prediction]]]:
        waiting: dict[tuple[int, ...], list[tuple[Tag, Image]]] = defaultdict(list)

        def started(group: list[tuple[Tag, Image]]) -> Iterator[tuple[Tag, Prediction]]:
            tags, images = zip(*group, strict=True)
            return zip(tags, starmap(Prediction, self._run(images, as_masks=True)), strict=True)

        for tag, picture in tagged:
            image = self.as_image(picture)
            size, small = image.shape[:2], self._small_size(image)
            if averaging != PLAIN or small != size or len(views(size, self.description.window)) > 1:
                yield [(tag, from_pieces(self._pieces(image, averaging), small, size))]
                yield []  # It may be huge, so it is handed over before the next is read.
                continue
            waiting[padded := self._padded_size(image)].append((tag, image))
            if len(waiting[padded]) == jax.local_device_count():
                yield started(waiting.pop(padded))
        yield from map(started, waiting.values())

    def as_image(self, picture: Picture) -> Image:
        """Reads a file as training did, and refuses what cannot be predicted."""
        if isinstance(picture, str | os.PathLike):
            return read_image(Path(picture).expanduser(), self.description.white_level)
        image = np.asarray(picture)
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
            raise UserError(
                f"Give a path or a uint8 RGB array [height, width, 3], not {image.dtype} {list(image.shape)}."
            )
        refuse_above(MAX_PIXELS, image)
        return image

    def _small_size(self, image: Image) -> tuple[int, ...]:
        return scaled(image.shape[:2], self.description.resize)

    def _pieces(self, image: Image, averaging: Averaging) -> Iterator[tuple[Window, Planes]]:
        """Probabilities at the `_small_size`. Each window is shrunk by itself, which spares a whole copy."""
        small = self._small_size(image)

        def seen(view: View) -> Image:
            part = _resized(image[view.source(image.shape[:2], small)], view.scaled_size)
            return part[:, ::-1] if view.flip else part

        def started(wanted: Sequence[View]) -> Iterator[Iterator[Planes]]:
            for _, alike in groupby(wanted, lambda view: view.scale):
                while group := list(islice(alike, jax.local_device_count())):
                    yield self._run([seen(view) for view in group], as_masks=False)

        def predict(wanted: Sequence[View]) -> Iterator[Planes]:
            for view, planes in zip(wanted, _one_ahead(started(wanted)), strict=True):
                planes = planes[..., ::-1] if view.flip else planes
                yield planes if view.scale == 1 else np.stack([_resized(x, view.size) for x in planes])

        return averaged(predict, views(small, self.description.window, averaging), len(self.classes))

    def _run(self, images: Sequence[Image], *, as_masks: bool) -> Iterator[np.ndarray]:
        """Mask and confidence, or else planes of probabilities, for up to one picture a device.

        The devices start at once, and only reading the results waits for them.
        """
        batch = np.zeros((jax.local_device_count(), *self._padded_size(images[0]), 3), np.uint8)
        batch[: len(images)] = [self._padded(image) for image in images]
        placed = jax.device_put(batch, self._divided)
        results = _jitted_predict(self.description, as_masks)(self.variables, placed)
        return (np.asarray(results)[i, :, : len(x), : x.shape[1]].copy() for i, x in enumerate(images))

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
def _jitted_predict(description: Description, as_masks: bool) -> Callable[[Variables, Array], Array]:
    blueprint = network_blueprint(description)

    def predict(variables: Variables, images: Array) -> Array:
        logits = blueprint.bind(variables).predict(images)
        return from_logits(logits) if as_masks else jnp.moveaxis(softmax(logits), -1, 1)

    shardings = hardware.shardings(jax.local_devices())
    return jax.jit(predict, in_shardings=shardings, compiler_options=hardware.compiler_options())


def _one_ahead(batches: Iterable[Iterable[Result]]) -> Iterator[Result]:
    """Starts the next batch before it waits for one, so that the host and the devices work side by side."""
    earlier: Iterable[Result] = ()
    for batch in batches:
        yield from earlier
        earlier = batch
    yield from earlier


def frames_in(video: Video) -> Iterable[Picture]:
    if not isinstance(video, str | os.PathLike):
        return video
    if not (path := Path(video).expanduser()).is_dir():
        return frames_of(path)
    if not (frames := [x for x in walk(path) if x.parent == path and x.suffix.lower() in PICTURE_SUFFIXES]):
        raise UserError(f"{path} holds no frames. Give a video file, or the folder that the frames are in.")
    return in_frame_order(frames)


def refuse_above(limit: int, image: Image) -> None:
    if image.shape[0] * image.shape[1] > limit:
        raise UserError(
            f"The picture is {image.shape[1]}x{image.shape[0]}, and the limit is {limit:,} pixels. "
            "Shrink it, or cut it into smaller parts."
        )


def _resized(x: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    if x.shape[:2] == size:
        return x
    if (way := interpolation(x.shape[:2], size)) == cv2.INTER_LINEAR and x.dtype == np.uint8:
        # OpenCV would enlarge bytes in fixed point, whose rounding an export cannot follow.
        return cv2.convertScaleAbs(_resized(x.astype(np.float32), size))
    return cv2.resize(x, size[::-1], interpolation=way)


def interpolation(old: Sequence[int], new: Sequence[int]) -> int:
    return cv2.INTER_AREA if math.prod(new) < math.prod(old) else cv2.INTER_LINEAR
