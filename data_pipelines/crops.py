"""The geometric augmentation: a random scale, crop and flip. Colour is changed on the device."""

from dataclasses import dataclass

import cv2
import numpy as np

from data_pipelines.dataset import IGNORE, Record

Example = dict[str, np.ndarray]

_PADDING_COLOR = (124, 116, 104)  # ImageNet's mean, which normalises to zero.


@dataclass(frozen=True)
class Cropping:
    """The crop's (height, width), the range that the scale is drawn from, and whether to mirror half."""

    size: tuple[int, int]
    scales: tuple[float, float] = (1.0, 1.0)
    flip: bool = True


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
    rows = _Span.draw(rng, image.shape[0], scale, cropping.size[0])
    columns = _Span.draw(rng, image.shape[1], scale, cropping.size[1])
    if cropping.flip and rng.random() < 0.5:
        columns = columns.reversed()

    crop = blank_crop(cropping)
    filled = np.s_[: rows.count, : columns.count]
    crop["valid"][filled] = True
    crop["image"][filled] = cv2.warpAffine(
        image,
        np.array([[columns.step, 0, columns.first], [0, rows.step, rows.first]]),
        (columns.count, rows.count),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    if mask is not None:
        crop["mask"] = np.full(cropping.size, IGNORE, np.uint8)
        crop["mask"][filled] = mask[rows.nearest()][:, columns.nearest()]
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

    def reversed(self) -> "_Span":
        return _Span(self.first + (self.count - 1) * self.step, -self.step, self.count)

    def nearest(self) -> np.ndarray:
        return np.floor(self.first + self.step * np.arange(self.count) + 0.5).astype(np.intp)
