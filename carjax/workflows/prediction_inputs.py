"""What `carjax predict` is given, and the names of what it makes from that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from data_pipelines.errors import UserError
from data_pipelines.files import PICTURE_SUFFIXES, VIDEO_SUFFIXES, natural_order, walk
from data_pipelines.formats import local_path
from data_pipelines.sources import folder
from data_pipelines.videos import in_frame_order


class Source(NamedTuple):
    """A picture file, or a frame of a video file. `name` is its mask's path in the output, less suffix."""

    path: Path
    name: str
    frame: int | None = None


@dataclass(frozen=True)
class Footage:
    """A video file, or a folder with its `frames`."""

    path: Path
    name: str
    frames: tuple[Source, ...] = ()


def find_inputs(
    given: Sequence[str | Path], *, as_frames: bool, is_output: Callable[[Path], bool]
) -> list[Source | Footage]:
    """Everything at or below `given`, once, in natural order."""
    if not given:
        raise UserError("There is nothing to predict. Give pictures, videos, or folders of them.")
    found = (each for path in map(local_path, given) for each in _inputs_at(path, as_frames, is_output))
    return list({(each.path.resolve(), each.name): each for each in found}.values())


def _inputs_at(given: Path, as_frames: bool, is_output: Callable[[Path], bool]) -> Iterator[Source | Footage]:
    if not given.exists():
        raise UserError(f"{given} does not exist. Give pictures, videos, or folders of them.")
    if not given.is_dir():
        yield Footage(given, given.stem) if _is_video(given) else Source(given, given.stem)
        return
    suffixes = PICTURE_SUFFIXES | VIDEO_SUFFIXES
    masks = [root / "masks" for root in (given, given / "val") if folder.is_at(root)]
    paths = [
        path
        for path in walk(given)
        if path.suffix.lower() in suffixes
        and not any(map(path.is_relative_to, masks))
        and not is_output(path)
    ]
    if not paths:
        raise UserError(f"{given} holds no pictures or videos ({', '.join(sorted(suffixes))}).")
    paths.sort(key=lambda path: (natural_order(str(path.parent)), path.parent))
    for parent, files in groupby(paths, lambda path: path.parent):
        sources = [
            Source(path, path.relative_to(given).with_suffix("").as_posix()) for path in in_frame_order(files)
        ]
        pictures = tuple(source for source in sources if not _is_video(source.path))
        if pictures and (as_frames or _is_among_videos(parent)):
            name = (
                (given.resolve().name or "frames")
                if parent == given
                else parent.relative_to(given).as_posix()
            )
            yield Footage(parent, name, pictures)
        else:
            yield from pictures
        yield from (Footage(source.path, source.name) for source in sources if _is_video(source.path))


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _is_among_videos(path: Path) -> bool:
    """As in training, pictures below `videos/` are frames, and those below `images/` are stills."""
    return [part for part in path.absolute().parts if part in ("images", "videos")][-1:] == ["videos"]
