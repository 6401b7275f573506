"""Generated pictures, videos and weights, so that the benchmark needs no dataset and no download."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import PIL.Image

from data_pipelines.dataset import Dataset, Image
from data_pipelines.masks import write_mask
from data_pipelines.sources import scenes
from data_pipelines.videos import writing_mp4

if TYPE_CHECKING:
    from carjax.networks.variables import Variables

RESIDUAL_GAIN = 0.25
"""The first scale of each block's last norm. At 1, every block of a random teacher doubles the variance."""
FRAME_RATE = 25
_GRAIN_SIDE = 256

Size = tuple[int, int]


def weights(shapes: "Variables") -> dict[str, np.ndarray]:
    """Random kernels, and everything else as a network starts."""
    rng, arrays = np.random.default_rng(0), {}
    last = 2 if "backbone/stages/0/0/convs/2/norm/scale" in shapes.params else 1
    for path, x in shapes.arrays.items():
        if path.endswith("kernel"):
            std = (2 * x.shape[3] / x.size) ** 0.5 if x.ndim == 4 else 0.02
            arrays[path] = std * rng.standard_normal(x.shape, np.float32)
        elif path.endswith(f"/convs/{last}/norm/scale"):
            arrays[path] = np.full(x.shape, RESIDUAL_GAIN, np.float32)
        else:
            arrays[path] = np.full(x.shape, bool(re.search(r"(scale\d?|var)$", path)), np.float32)
    return arrays


@functools.cache
def generated() -> Dataset:
    return scenes.load()


def picture(number: int, size: Size) -> Image:
    """A scene with grain, which makes its file about as costly to decode as a photograph."""
    records = generated().train
    grain = np.random.default_rng(0).integers(8, size=(_GRAIN_SIDE, _GRAIN_SIDE, 3), dtype=np.uint8)
    grain = np.tile(grain, (*(-(-length // _GRAIN_SIDE) for length in size), 1))[: size[0], : size[1]]
    return cv2.add(cv2.resize(records[number % len(records)].read_image(), size[::-1]), grain)


def mixed_sizes(count: int) -> list[Size]:
    """About VOC's, and nearly all different."""
    return [
        (height, width) for height, width in np.random.default_rng(0).integers(280, 521, (count, 2)).tolist()
    ]


def write_pictures(folder: Path, sizes: Iterable[Size], suffix: str = "jpg", *, masks: bool = False) -> Path:
    """Laid out as a user's folder. Returns the folder of the pictures."""
    (images := folder / "images").mkdir(parents=True)
    for number, size in enumerate(sizes):
        PIL.Image.fromarray(picture(number, size)).save(images / f"{number:06d}.{suffix}", quality=90)
        if masks:
            mask = generated().train[number % len(generated().train)].read()[1]
            assert mask is not None
            mask = cv2.resize(mask, size[::-1], interpolation=cv2.INTER_NEAREST)
            write_mask(folder / "masks" / f"{number:06d}.png", mask, generated().classes)
    return images


def write_video(path: Path, size: Size, frames: int) -> Path:
    with writing_mp4(path, FRAME_RATE) as add:
        for number in range(frames):
            add(number / FRAME_RATE, picture(number, size))
    return path
