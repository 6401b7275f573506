"""Loading batches of randomly scaled, cropped and mirrored pictures from files."""

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed import stand_ins
from benchmarks.speed.case import Case, Recipe, Request, Side
from benchmarks.speed.stand_ins import Size
from data_pipelines.clips import Clip, Source
from data_pipelines.crops import Cropping
from data_pipelines.dataset import IGNORE, Record
from data_pipelines.images import read_image
from data_pipelines.loader import train_batches
from data_pipelines.masks import Encoding, read_mask
from data_pipelines.videos import Video

LENGTH = 10_000
"""Each file stands for many pictures, so that carjax's cache of decoded ones is as little help as on VOC."""
SCALES = (0.75, 1.5)
STORED_BATCHES = 2 * min(os.cpu_count() or 1, 8) + 2
"""More than either loader prepares ahead."""


class Loading(NamedTuple):
    pictures: Path
    """A folder of them, or a video file."""
    length: int
    """How many pictures or frames it holds."""
    batch: int
    crop: Size
    frames: int = 0
    """Of a clip, or 0 for stills with masks."""
    span: int = 0


def stills(request: Request) -> Case:
    batch, crop = (16, (513, 513)) if request.is_large else (8, (321, 321))
    folder = stand_ins.write_pictures(request.scratch, stand_ins.mixed_sizes(64), masks=True)
    return _case("VOC-size JPEGs with masks", Loading(folder, 64, batch, crop))


def frames(request: Request) -> Case:
    size, crop = ((1024, 2048), (512, 1024)) if request.is_large else ((512, 1024), (256, 512))
    folder = stand_ins.write_pictures(request.scratch, [size] * 10, "png")
    return _case(f"clips of 5 PNGs of {size[0]}x{size[1]}", Loading(folder, 10, 2, crop, frames=5, span=8))


def mp4(request: Request) -> Case:
    size, count = ((1080, 1920), 100) if request.is_large else ((480, 854), 300)
    path = stand_ins.write_video(request.scratch / "video.mp4", size, count)
    about = f"clips of 2 frames from an MP4 of {size[0]}x{size[1]}"
    return _case(about, Loading(path, count, 4, (320, 320), frames=2, span=10))


def _case(about: str, loading: Loading) -> Case:
    recipes = {
        "carjax": Recipe(f"{__name__}:Loader", (loading,)),
        "plain": Recipe("benchmarks.peers.loader:Loader", (loading,)),
    }
    return Case(f"{about}, batch {loading.batch}", recipes, loading.batch * max(1, loading.frames))


class Loader(Side):
    untimed_calls = STORED_BATCHES

    def __init__(self, loading: Loading):
        self._batches = train_batches(
            {"timed": _sources(loading)},
            cropping=Cropping(loading.crop, SCALES),
            batch_size=loading.batch,
            seed=0,
            start_step=0,
        )

    def call(self) -> None:
        self.batch = next(self._batches)["timed"]

    def close(self) -> None:
        self._batches.close()


def mask_beside(picture: Path) -> Path:
    return picture.parents[1] / "masks" / f"{picture.stem}.png"


def _sources(loading: Loading) -> list[Source]:
    paths, count = sorted(loading.pictures.glob("*")), loading.length
    if not loading.frames:
        encoding = Encoding({number: number for number in range(IGNORE + 1)}, {})
        pairs = [(partial(read_image, x), partial(read_mask, mask_beside(x), encoding)) for x in paths]
        return [Record(str(number), *pairs[number % count]) for number in range(LENGTH)]
    readers = [partial(read_image, path) for path in paths]
    if not paths:
        video = Video(loading.pictures)
        readers = [partial(video.read, number) for number in range(count)]

    def clip(number: int) -> Clip:
        first = number % (count - loading.span + 1)
        own = enumerate(readers[first : first + loading.span])
        return Clip(
            str(number), tuple(Record(f"{number}/{i}", read, None) for i, read in own), loading.frames
        )

    return [clip(number) for number in range(LENGTH)]
