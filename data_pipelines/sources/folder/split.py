"""One split of a folder: its files, checked, and the records made from them."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from data_pipelines.dataset import Mask, Record
from data_pipelines.errors import UserError, some_of
from data_pipelines.problems import in_threads
from data_pipelines.sources.folder import sampling
from data_pipelines.sources.folder.pairing import pair_masks
from data_pipelines.sources.folder.pictures import Picture, Pictures, list_pictures
from data_pipelines.sources.folder.report import Report
from data_pipelines.sources.folder.survey import Survey, survey


@dataclass(frozen=True)
class Label:
    """What a labelled picture's mask holds, and a digest of the picture's pixels."""

    survey: Survey
    digest: bytes


@dataclass(frozen=True)
class Split:
    """The pictures of `DATA` or of `DATA/val`.

    Attributes:
        chosen: The stills, the labelled frames, and a sample of each video's other frames.
        empty: Unlabelled files with nothing in them.
    """

    pictures: Pictures
    labels: Mapping[Picture, Label]
    chosen: list[Picture]
    empty: Collection[Path]

    def neighbours(self) -> Iterator[Picture]:
        """The chosen frames, and those that their clips need."""
        numbers = _numbers(self.chosen)
        for video, footage in self.pictures.videos.items():
            for number in sorted(sampling.around(footage, numbers.get(video, ()))):
                if (picture := footage.picture(number)).path not in self.empty:
                    yield picture


def read_split(root: Path, report: Report) -> Split:
    """Lists the files, and decodes those that are labelled."""
    pictures = list_pictures(root, report)
    pairs = pair_masks(root, pictures, report)
    found = dict(zip(pairs, in_threads(_label_or_problem, pairs.items()), strict=True))
    labels = {picture: label for picture, label in found.items() if isinstance(label, Label)}
    report.problems += [problem for problem in found.values() if isinstance(problem, str)]

    unlabeled = (picture.path for picture in pictures.files.values() if picture not in pairs)
    empty = {path for path in unlabeled if not (path.exists() and path.stat().st_size)}
    if empty:
        report.warn(
            f"Skipping empty or missing unlabelled pictures, {len(empty):,} in all: {some_of(sorted(empty))}."
        )
    if damaged := list(pictures.damaged.values()):
        report.warn(f"Skipping damaged videos, {len(damaged):,} in all: {some_of(damaged, limit=3)}")

    chosen = [picture for picture in pictures.files.values() if picture.video is None]
    labeled = _numbers(labels)
    for video, footage in pictures.videos.items():
        chosen += map(footage.picture, sorted({*sampling.sample(footage), *labeled.get(video, ())}))
    return Split(pictures, labels, [picture for picture in chosen if picture.path not in empty], empty)


def record(
    picture: Picture, prefix: str, white_level: int | None, read_mask: Callable[[], Mask] | None = None
) -> Record:
    """`prefix` keeps the names and the videos of two splits apart."""
    video = None if picture.video is None else prefix + picture.video
    read_image, file = partial(picture.read, white_level), picture.path if picture.source is None else None
    return Record(prefix + picture.name, read_image, read_mask, video, picture.frame, file)


def _numbers(pictures: Iterable[Picture]) -> dict[str | None, list[int]]:
    """Their frame numbers, by video."""
    numbers: dict[str | None, list[int]] = {}
    for picture in pictures:
        numbers.setdefault(picture.video, []).append(picture.frame or 0)
    return numbers


def _label_or_problem(pair: tuple[Picture, Path]) -> Label | str:
    try:
        return _label(*pair)
    except UserError as error:
        return str(error)


def _label(picture: Picture, path: Path) -> Label:
    image, found = picture.read(), survey(path)
    if found.shape != image.shape[:2]:
        turned = " Sizes count after any rotation tag." if found.shape[::-1] == image.shape[:2] else ""
        raise UserError(
            f"{path} is {found.shape[1]}x{found.shape[0]}, but {picture} is "
            f"{image.shape[1]}x{image.shape[0]}.{turned} Save the mask at the picture's size."
        )
    return Label(found, hashlib.sha256(image.tobytes()).digest())
