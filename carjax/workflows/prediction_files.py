"""What `carjax predict` writes, and the guards that keep it from destroying anything."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from carjax.inference.prediction import Prediction
from carjax.workflows.prediction_inputs import Footage, Source
from data_pipelines.crops import shrunk
from data_pipelines.dataset import Classes, Image, Mask
from data_pipelines.errors import UserError
from data_pipelines.formats import local_path
from data_pipelines.masks import write_mask

OVERLAY_SIDE = 4096
"""Overlays are for looking at, so larger ones are shrunk."""

_FRAME_FILE = re.compile(r"\d{6,}\.png")


class OutFolder:
    """Keeps the digests of what it has written, so that it replaces only its own, unedited files.

    Every picture but the masks lies in `overlays/`, which training passes over. So the whole folder can be
    copied into `masks/`.
    """

    def __init__(self, path: str | Path, *, confidence: bool = False):
        self.path, self._with_confidence = local_path(path), confidence
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. Give a folder as --out.")
        self.suggestions, self._digests = self.path / "label_next.txt", self.path / ".carjax-predictions"
        self._overlays = self.path / "overlays"
        self._confidence = self._overlays / "confidence"
        self._ours = np.sort(np.fromiter(self._recorded(), np.uint64))

    def mask(self, source: Source) -> Path:
        return self.path / f"{source.name}.png"

    def masks(self, each: Source | Footage) -> list[Path]:
        """Of a video file, whose frames may be millions, only their folder."""
        if isinstance(each, Source):
            return [self.mask(each)]
        return [self.mask(frame) for frame in each.frames] or [self.path / each.name]

    def overlay(self, each: Source | Footage) -> Path:
        return self._overlays / f"{each.name}.{'mp4' if isinstance(each, Footage) else 'jpg'}"

    def frame_to_label(self, source: Source) -> Path:
        return self._overlays / "label_next" / f"{source.name}.png"

    def holds(self, path: Path) -> bool:
        """Whether `path` is an earlier output, which is not to be taken for an input."""
        return (
            bool(len(self._ours))
            and path.resolve().is_relative_to(self.path.resolve())
            and self._is_ours(path)
        )

    def check(self, stills: Sequence[Source], videos: Sequence[Footage], *, suggestions: bool) -> None:
        """Refuses if two inputs would share an output, or if a file could be lost."""
        pictures = [*stills, *(frame for video in videos for frame in video.frames)]
        inputs: list[Source | Footage] = [*pictures, *videos]
        roots = [self.path, self._confidence] if self._with_confidence else [self.path]
        claims = [(root / f"{each.name}.png", each.path, "mask") for root in roots for each in pictures]
        claims += [(self.overlay(each), each.path, "overlay") for each in inputs]
        folders = [(root / each.name, each.path) for root in roots for each in videos if not each.frames]
        _refuse_shared(claims, folders)

        sources = {each.path.resolve() for each in inputs}
        frames = (
            path for folder, _ in folders for path in folder.glob("*") if _FRAME_FILE.fullmatch(path.name)
        )
        for paths in ((path for path, *_ in claims), frames, [self.suggestions] * suggestions):
            for path in paths:
                if path.exists() and (path.resolve() in sources or not self._is_ours(path)):
                    raise _in_the_way(path)

    def write(self, source: Source, prediction: Prediction, overlay: Image, classes: Classes) -> None:
        with self.writing(self.mask(source)) as path:
            write_mask(path, prediction.mask, classes)
        if self._with_confidence:
            self.save(self._confidence / f"{source.name}.png", prediction.confidence, compress_level=1)
        if source.frame is None:
            self.save(self.overlay(source), overlay, quality=90)

    def save(self, path: Path, pixels: np.ndarray, **options: int) -> None:
        with self.writing(path) as partial:
            PIL.Image.fromarray(pixels).save(partial, None, **options)

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Gives a scratch file that then becomes `path`, so that nothing is ever left half written."""
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".carjax-{os.getpid()}-partial{path.suffix}")
        try:
            yield partial
            if not partial.exists():
                return
            if path.exists() and not self._is_ours(path):  # It may have been corrected since the start.
                raise _in_the_way(path)
            with self._digests.open("a") as file:
                print(_digest(partial), file=file)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _recorded(self) -> Iterator[int]:
        if self._digests.exists():
            with self._digests.open(errors="replace") as lines:
                yield from (int(line[:16], 16) for line in lines if re.match("[0-9a-f]{16}", line))

    def _is_ours(self, path: Path) -> bool:
        if not (len(self._ours) and path.is_file()):
            return False
        key = np.uint64(int(_digest(path)[:16], 16))  # Eight bytes a file keep hours of video small.
        return bool(self._ours.take(np.searchsorted(self._ours, key), mode="clip") == key)


def overlaid(image: Image, mask: Mask, classes: Classes) -> Image:
    """Half the picture and half its classes' colours."""
    if max(mask.shape) > OVERLAY_SIDE:
        image = shrunk(image, OVERLAY_SIDE / max(mask.shape))
        mask = cv2.resize(mask, image.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return cv2.addWeighted(image, 0.5, np.array(classes.colors, np.uint8).take(mask, axis=0), 0.5, 0)


def _refuse_shared(claims: Sequence[tuple[Path, Path, str]], folders: Sequence[tuple[Path, Path]]) -> None:
    """`claims` are (output, input, kind), and `folders` are (a video file's numbered outputs, that file)."""

    def key(path: Path) -> str:
        return str(path).casefold()  # Some file systems ignore case.

    numbered, owners = {key(folder): video for folder, video in folders}, dict[str, Path]()
    for path, source, kind in claims:
        video = numbered.get(key(path.parent)) if _FRAME_FILE.fullmatch(path.name) else None
        if (other := video or owners.setdefault(key(path), source)) != source:
            raise UserError(
                f"{other} and {source} would share the {kind} {path}. Predict them into two folders."
            )


def _in_the_way(path: Path) -> UserError:
    return UserError(f"Predicting would write over {path}. Move it, or choose another --out.")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
