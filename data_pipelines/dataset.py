"""What every source produces: lists of lazily read records, and their classes."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np
from jaxtyping import UInt8

from data_pipelines.errors import UserError

if TYPE_CHECKING:
    from data_pipelines.images import Embedded

IGNORE = 255
"""The mask value of pixels that count in no loss and no score."""

T = TypeVar("T")
Color: TypeAlias = tuple[int, int, int]
Image: TypeAlias = UInt8[np.ndarray, "height width 3"]
Mask: TypeAlias = UInt8[np.ndarray, "height width"]


@dataclass(frozen=True)
class Classes:
    """Names and display colours, in the order of the class numbers.

    Attributes:
        values: What stands for each class in the user's mask files. None means the class numbers.
    """

    names: tuple[str, ...]
    colors: tuple[Color, ...]
    values: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return len(self.names)


@dataclass(frozen=True)
class Record:
    """A picture, its mask if it has one, and its place in a video if it comes from one.

    Attributes:
        file: The picture's own file, if it has one. Packing keeps its bytes where they give the same pixels.
    """

    name: str
    read_image: Callable[[], Image]
    read_mask: Callable[[], Mask] | None
    video: str | None = None
    frame: int | None = None
    file: "Path | Embedded | None" = None

    def read(self) -> tuple[Image, Mask | None]:
        """The picture and its mask, which are sure to have the same size."""
        image = self.read_image()
        if self.read_mask is None:
            return image, None
        mask = self.read_mask()
        if mask.shape != image.shape[:2]:
            raise UserError(
                f"{self.name}: the picture is {image.shape[1]}x{image.shape[0]} but its mask is "
                f"{mask.shape[1]}x{mask.shape[0]}. Save the mask at the picture's size."
            )
        return image, mask


@dataclass(frozen=True)
class Dataset:
    """A dataset with its published protocol.

    Attributes:
        train: What the protocol trains on, which may join several splits.
        splits: Every named split.
        scored_split: The key in `splits` that the protocol scores on.
        resolution: "full", or "half" where the records are half the size of the published files.
        aliases: The names that published lists use, mapped to record names.
        list_frames: Lists unlabelled video frames, which can take seconds. Read them through `frames`.
        frames_download: How to get those frames, if the dataset has any.
        white_level: The value that is white in its 16-bit pictures, if it has any.
        notes: How its files were read, where that took a decision: one sentence or two each, for the user.
    """

    name: str
    classes: Classes
    train: tuple[Record, ...]
    splits: Mapping[str, tuple[Record, ...]]
    scored_split: str
    resolution: str = "full"
    aliases: Mapping[str, str] = field(default_factory=dict)
    list_frames: Callable[[], Iterable[Record]] = tuple
    frames_download: str = ""
    white_level: int | None = None
    notes: tuple[str, ...] = ()

    def frames(self, stills: Sequence[Record] | None = None) -> tuple[Record, ...]:
        """The unlabelled frames that go with `stills`, or else with `train`, listed afresh on every call.

        One video can hold several splits, so a frame goes with the next still, or else with the last one.
        """
        stills = self.train if stills is None else stills
        names = {record.name for record in stills}
        owners = by_video(chain(*self.splits.values(), stills))
        frames = []
        for video, found in by_video(self.list_frames()).items():
            if numbers := list(owners.get(video, ())):
                for number, frame in found.items():
                    owner = numbers[min(bisect_left(numbers, number), len(numbers) - 1)]
                    if owners[video][owner].name in names:
                        frames.append(frame)
        return tuple(frames)


def by_video(records: Iterable[Record]) -> dict[str, dict[int, Record]]:
    """Each video's records by rising frame number. Of two in one place, the later is kept."""
    videos: dict[str, dict[int, Record]] = {}
    for record in records:
        if record.video is not None and record.frame is not None:
            videos.setdefault(record.video, {})[record.frame] = record
    return {video: dict(sorted(frames.items())) for video, frames in videos.items()}


def even_sample(records: Sequence[T], limit: int) -> list[T]:
    """At most `limit` evenly spaced records."""
    count = min(limit, len(records))
    return [records[index * len(records) // count] for index in range(count)]
