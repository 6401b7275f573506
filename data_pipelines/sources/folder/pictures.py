"""Listing the stills, the folders of frames and the video files of one split."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path

from data_pipelines import files
from data_pipelines.dataset import Image
from data_pipelines.errors import UserError, some_of
from data_pipelines.histories import MAX_STEP
from data_pipelines.images import read_image
from data_pipelines.sources.folder.report import Report
from data_pipelines.videos import Video

_SIDE_FILES = frozenset({".csv", ".db", ".ini", ".json", ".md", ".txt", ".xml", ".yaml", ".yml"})


@dataclass(frozen=True)
class Picture:
    """A picture file, or with `source` a frame of a video file. `name` is its mask's path, less suffix."""

    name: str
    path: Path
    video: str | None = None
    frame: int | None = None
    source: Video | None = None

    def __str__(self) -> str:
        return str(self.path) if self.source is None else f"frame {self.frame} of {self.path}"

    def read(self, white_level: int | None = None) -> Image:
        if self.source is None or self.frame is None:
            return read_image(self.path, white_level)
        return self.source.read(self.frame)


@dataclass(frozen=True)
class Footage:
    """One video: its rising frame numbers, and the picture for a number, which is made only when asked."""

    numbers: Sequence[int]
    picture: Callable[[int], Picture]
    source: Video | None = None


@dataclass(frozen=True)
class Pictures:
    """Everything in `images` and `videos`, by name.

    Attributes:
        files: Stills, and the frames in folders.
        damaged: Why each video file that is missing from `videos` cannot be read.
    """

    files: dict[str, Picture]
    videos: dict[str, Footage]
    damaged: dict[str, str]


def list_pictures(root: Path, report: Report) -> Pictures:
    stills = named_files(root / "images", files.PICTURE_SUFFIXES, report)
    found = Pictures({name: Picture(name, path) for name, path in stills.items()}, {}, {})
    moving = named_files(root / "videos", files.PICTURE_SUFFIXES | files.VIDEO_SUFFIXES, report)
    folders: dict[str, list[Picture]] = {}
    for name, path in moving.items():
        if name in stills:
            report.problems.append(_clash(stills[name], path, name))
        elif path.suffix.lower() in files.PICTURE_SUFFIXES:
            folders.setdefault(folder_of(name) or "videos", []).append(Picture(name, path))
        else:
            try:
                found.videos[name] = _video_file(name, Video(path))
            except UserError as error:
                found.damaged[name] = str(error)
    for video, pictures in folders.items():
        if video in found.videos:
            report.problems.append(_clash(moving[video], pictures[0].path.parent, video))
        frames = {
            number: replace(picture, video=video, frame=number)
            for number, picture in _numbered(pictures, report).items()
        }
        found.files.update({picture.name: picture for picture in (*pictures, *frames.values())})
        found.videos[video] = Footage(list(frames), frames.__getitem__)
    return found


def named_files(
    folder: Path, suffixes: Collection[str], report: Report, skip: Callable[[Path], bool] = lambda _: False
) -> dict[str, Path]:
    """The files with one of `suffixes`, in natural order, by their path below `folder` without it."""
    named: dict[str, Path] = {}
    others = []
    for path in files.walk(folder):
        if skip(path):
            continue
        if path.suffix.lower() in suffixes:
            # macOS spells an accent as two characters, and other systems as one.
            name = unicodedata.normalize("NFC", path.relative_to(folder).with_suffix("").as_posix())
            if named.setdefault(name, path) != path:
                report.problems.append(_clash(named[name], path, name))
        elif path.suffix.lower() not in _SIDE_FILES:
            others.append(path.name)
    if others:
        report.notes.append(f"Passed over files of kinds that are not read in {folder}: {some_of(others)}.")
    return {name: named[name] for name in sorted(named, key=files.natural_order)}


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def number_in(name: str) -> int | None:
    """The last number in a file's name."""
    match = re.search(r"(\d+)[^\d/]*$", name)
    return int(match[1]) if match else None


def _video_file(name: str, source: Video) -> Footage:
    def picture(number: int) -> Picture:
        return Picture(f"{name}/{number:06d}", source.path, name, number, source)

    return Footage(range(len(source)), picture, source)


def _numbered(pictures: Sequence[Picture], report: Report) -> dict[int, Picture]:
    """The pictures of one folder by rising frame number. One such as cover.jpg among them is no frame."""
    written = [(number, picture) for picture in pictures if (number := number_in(picture.name)) is not None]
    frames = dict(sorted(written, key=lambda pair: pair[0]))
    if len(frames) < len(written) or 2 * len(frames) <= len(pictures):
        return dict(enumerate(pictures))
    gaps = [after - before for before, after in pairwise(frames)]
    if (step := min(gaps, default=1)) <= MAX_STEP:
        return frames
    report.notes.append(
        f"The numbers in {pictures[0].path.parent} rise by {step}, which counts as one frame."
    )
    # Rounding each gap also serves times in milliseconds, which rise by 33 or 34.
    numbers = accumulate((round(gap / step) for gap in gaps), initial=0)
    return dict(zip(numbers, frames.values(), strict=True))


def _clash(one: Path, other: Path, name: str) -> str:
    return f"{one} and {other} both stand for {name}. Remove or rename one of them."
