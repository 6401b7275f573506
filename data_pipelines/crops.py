"""The geometric augmentation: a random scale, crop and flip. Colour is changed on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np

from data_pipelines.dataset import IGNORE, Image, Mask, Record
from data_pipelines.motion import coarse_flow
from data_pipelines.sizes import scaled

Example = dict[str, np.ndarray]

_PADDING_COLOR = (124, 116, 104)  # ImageNet's mean, which normalises to zero.
_REDRAWS = 10
_OVERLAP_STEP, _LEAST_OVERLAP = 8, 0.1


@dataclass(frozen=True)
class Cropping:
    """The crop's (height, width), the range that the scale is drawn from, and whether to mirror half.

    With `max_class_share` below 1, a crop with a mask is redrawn a few times, at the same scale, until no
    class covers that share of its labelled pixels. With `flow`, a history comes with its optical flow.
    Pictures are `shrunk` by `resize` as they are read.
    """

    size: tuple[int, int]
    scales: tuple[float, float] = (1.0, 1.0)
    flip: bool = True
    max_class_share: float = 1.0
    flow: bool = False
    resize: float = 1.0


def shrunk(image: Image, factor: float) -> Image:
    """By averaging, where the bilinear sampling of a crop would alias."""
    size = scaled(image.shape[1::-1], factor)
    return image if factor == 1 else cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def decoded(record: Record, factor: float) -> Record:
    """The record in memory, `shrunk`."""
    image, mask = record.read()
    image = shrunk(image, factor)
    if mask is not None and factor < 1:
        mask = cv2.resize(mask, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return replace(record, read_image=lambda: image, read_mask=None if mask is None else lambda: mask)


def blank_crop(cropping: Cropping) -> Example:
    """A crop that is all padding."""
    return {
        "image": np.tile(np.array(_PADDING_COLOR, np.uint8), (*cropping.size, 1)),
        "valid": np.zeros(cropping.size, bool),
    }


def random_crop(record: Record, rng: np.random.Generator, cropping: Cropping) -> Example:
    """A crop of the rescaled picture, padded below and to the right where that is too small.

    Only the pixels of the crop are resampled, so the cost does not grow with the picture or the scale.

    Returns:
        `image`, uint8 [H, W, 3]; `valid`, bool [H, W], false on padding; and, if the record has one,
        `mask`, uint8 [H, W], IGNORE on padding.
    """
    image, mask = record.read()
    scale = rng.uniform(*cropping.scales)
    window = _Window.draw(rng, image, scale, cropping)
    if mask is None:
        return window.cut_image(image)
    for _ in range(_REDRAWS if cropping.max_class_share < 1 else 0):
        if _is_mixed(window.cut_mask(mask), cropping.max_class_share):
            break
        window = _Window.draw(rng, image, scale, cropping)
    return window.cut_image(image) | {"mask": window.cut_mask(mask)}


def random_clip_crop(
    images: Sequence[Image], length: int, rng: np.random.Generator, cropping: Cropping
) -> Example:
    """One random scale, crop and flip of pictures of one size, then blank frames up to `length`.

    Returns:
        `image`, uint8 [T, H, W, 3], and `valid`, bool [T, H, W].
    """
    crops = []
    if images:
        window = _Window.draw(rng, images[0], rng.uniform(*cropping.scales), cropping)
        crops = [window.cut_image(image) for image in images]
    return stack(crops + [blank_crop(cropping) for _ in range(length - len(crops))])


def random_overlap(image: Image, rng: np.random.Generator, cropping: Cropping) -> Example:
    """CAC's two crops at one scale: a multiple of 8 pixels apart, with an IoU of 0.1 or more.

    Returns:
        `image`, uint8 [2, H, W, 3]; `valid`, bool [2, H, W]; and `placement`, float32 [2, 2, 2]: for each
        crop and axis, its first pixel's place in the rescaled picture, and 1, or -1 if it is mirrored.
    """
    first = _Window.draw(rng, image, rng.uniform(*cropping.scales), replace(cropping, flip=False))
    spans = first.rows, first.columns
    down, across = (span.shifts(length) for span, length in zip(spans, image.shape, strict=False))
    shared = np.outer(1 - np.abs(down) / first.rows.count, 1 - np.abs(across) / first.columns.count)
    row, column = rng.choice(np.argwhere(shared / (2 - shared) >= _LEAST_OVERLAP))
    second = replace(first, rows=first.rows.shifted(down[row]), columns=first.columns.shifted(across[column]))
    windows = [x.mirrored() if cropping.flip and rng.random() < 0.5 else x for x in (first, second)]
    return stack(
        [
            x.cut_image(image) | {"placement": np.array([x.rows.place, x.columns.place], np.float32)}
            for x in windows
        ]
    )


def random_history_crop(
    earlier: Sequence[Image], record: Record, length: int, rng: np.random.Generator, cropping: Cropping
) -> Example:
    """One random crop of a labelled frame and of those before it. The first is repeated up to `length`.

    Returns:
        `image`, uint8 [T, H, W, 3]; the last frame's `mask` and `valid`; and, if `cropping` asks for it,
        `flow`, the `coarse_flow` from each frame but the first to the one before.
    """
    image, mask = record.read()
    assert mask is not None
    window = _Window.draw(rng, image, rng.uniform(*cropping.scales), cropping)
    crops = [window.cut_image(frame) for frame in (*earlier, image) if frame.shape == image.shape]
    frames = stack(crops[:1] * (length - len(crops)) + crops)["image"]
    crop = {"image": frames, "valid": crops[-1]["valid"], "mask": window.cut_mask(mask)}
    if cropping.flow:
        crop["flow"] = np.stack([coarse_flow(frame, before) for before, frame in pairwise(frames)])
    return crop


def stack(crops: Sequence[Example]) -> Example:
    """The crops along a new first axis."""
    return {key: np.stack([crop[key] for crop in crops]) for key in crops[0]}


def _is_mixed(mask: Mask, max_share: float) -> bool:
    # With a share below 1, this also turns down a single class, and no class at all.
    counts = np.bincount(mask[mask != IGNORE], minlength=1)
    return bool(counts.max() < max_share * counts.sum())


@dataclass(frozen=True)
class _Window:
    """The part of a picture that a crop shows."""

    rows: "_Span"
    columns: "_Span"
    cropping: Cropping

    @classmethod
    def draw(cls, rng: np.random.Generator, image: Image, scale: float, cropping: Cropping) -> "_Window":
        rows = _Span.draw(rng, image.shape[0], scale, cropping.size[0])
        columns = _Span.draw(rng, image.shape[1], scale, cropping.size[1])
        window = cls(rows, columns, cropping)
        return window.mirrored() if cropping.flip and rng.random() < 0.5 else window

    def mirrored(self) -> "_Window":
        return replace(self, columns=self.columns.reversed())

    def cut_image(self, image: Image) -> Example:
        rows, columns = self.rows, self.columns
        (height, width), valid = self.cropping.size, np.zeros(self.cropping.size, bool)
        valid[: rows.count, : columns.count] = True
        cut = cv2.warpAffine(
            image,
            np.array([[columns.step, 0, columns.first], [0, rows.step, rows.first]]),
            (columns.count, rows.count),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        padding = 0, height - rows.count, 0, width - columns.count
        return {
            "image": cv2.copyMakeBorder(cut, *padding, cv2.BORDER_CONSTANT, value=_PADDING_COLOR),
            "valid": valid,
        }

    def cut_mask(self, mask: Mask) -> Mask:
        crop = np.full(self.cropping.size, IGNORE, np.uint8)
        rows, columns = self.rows, self.columns
        crop[: rows.count, : columns.count] = mask.take(rows.nearest(), 0).take(columns.nearest(), 1)
        return crop


@dataclass(frozen=True)
class _Span:
    """Where the centres of a crop's pixels lie along one axis, in the picture's pixel indices."""

    first: float
    step: float
    count: int

    @classmethod
    def draw(cls, rng: np.random.Generator, length: int, scale: float, crop: int) -> "_Span":
        scaled = max(1, round(length * scale))
        count = min(crop, scaled)
        offset = int(rng.integers(scaled - count + 1))
        step = length / scaled
        return cls((offset + 0.5) * step - 0.5, step, count)

    @property
    def place(self) -> tuple[int, int]:
        """In the rescaled picture: the first pixel, and the direction of the others."""
        return round((self.first + 0.5) / abs(self.step) - 0.5), 1 if self.step > 0 else -1

    def shifts(self, length: int) -> np.ndarray:
        """The multiples of 8 by which it can move in a picture of `length`, and still overlap itself."""
        shifts = _OVERLAP_STEP * np.arange(
            -((self.count - 1) // _OVERLAP_STEP), (self.count - 1) // _OVERLAP_STEP + 1
        )
        starts = self.place[0] + shifts
        return shifts[(starts >= 0) & (starts + self.count <= round(length / self.step))]

    def shifted(self, pixels: int) -> "_Span":
        return replace(self, first=self.first + pixels * self.step)

    def reversed(self) -> "_Span":
        return _Span(self.first + (self.count - 1) * self.step, -self.step, self.count)

    def nearest(self) -> np.ndarray:
        return np.floor(self.first + self.step * np.arange(self.count) + 0.5).astype(np.intp)
