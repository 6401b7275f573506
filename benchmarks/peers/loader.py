"""A `DataLoader` with Pillow and a process for each core. Like carjax, it resamples only the crop."""

import os
import random
from collections.abc import Iterator

import av
import numpy as np
import PIL.Image
from PIL.Image import Image, Resampling, Transpose
from torch.utils.data import DataLoader, Dataset

from benchmarks.speed.case import Side
from benchmarks.speed.loaders import LENGTH, SCALES, STORED_BATCHES, Loading, mask_beside
from benchmarks.speed.stand_ins import FRAME_RATE
from data_pipelines.dataset import IGNORE

_MAX_WORKERS = 8


class Crops(Dataset):
    def __init__(self, loading: Loading):
        self._loading, self._paths = loading, sorted(loading.pictures.glob("*"))

    def __len__(self) -> int:
        return 100 * LENGTH

    def __getitem__(self, index: int) -> list[np.ndarray]:
        loading = self._loading
        if not loading.frames:
            path = self._paths[index % loading.length]
            return self._cropped([PIL.Image.open(path), PIL.Image.open(mask_beside(path))])
        first = random.randrange(loading.length - loading.span + 1)
        numbers = sorted(random.sample(range(first, first + loading.span), loading.frames))
        if not self._paths:
            return self._cropped(list(self._decoded(numbers)))
        return self._cropped([PIL.Image.open(self._paths[number]) for number in numbers])

    def _decoded(self, numbers: list[int]) -> Iterator[Image]:
        with av.open(str(self._loading.pictures)) as container:
            container.seek(numbers[0] * av.time_base // FRAME_RATE)
            for frame in container.decode(video=0):
                if (number := round((frame.time or 0) * FRAME_RATE)) in numbers:
                    yield frame.to_image()
                if number == numbers[-1]:
                    return

    def _cropped(self, pictures: list[Image]) -> list[np.ndarray]:
        scale, mirrored, (height, width) = random.uniform(*SCALES), random.random() < 0.5, self._loading.crop
        whole = pictures[0].size
        size = min(width, int(scale * whole[0])), min(height, int(scale * whole[1]))
        left, top = (
            random.random() * max(0, old - new / scale) for old, new in zip(whole, size, strict=True)
        )
        box = left, top, min(left + size[0] / scale, whole[0]), min(top + size[1] / scale, whole[1])

        def cut(picture: Image) -> np.ndarray:
            is_mask = picture.mode != "RGB"
            part = picture.resize(size, Resampling.NEAREST if is_mask else Resampling.BILINEAR, box)
            crop = PIL.Image.new(picture.mode, (width, height), IGNORE if is_mask else 0)
            crop.paste(part.transpose(Transpose.FLIP_LEFT_RIGHT) if mirrored else part)
            return np.array(crop)

        return list(map(cut, pictures))


class Loader(Side):
    untimed_calls = STORED_BATCHES

    def __init__(self, loading: Loading):
        workers = min(os.cpu_count() or 1, _MAX_WORKERS)
        self._batches = iter(DataLoader(Crops(loading), loading.batch, num_workers=workers))

    def call(self) -> None:
        self.batch = next(self._batches)

    def close(self) -> None:
        del self._batches
