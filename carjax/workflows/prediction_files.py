"""Where `carjax predict` reads and writes, and the guards that keep it from destroying anything."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image

from carjax.formats import local_path
from data_pipelines.dataset import Classes, Image, Mask
from data_pipelines.errors import UserError, some_of
from data_pipelines.files import PICTURE_SUFFIXES, VIDEO_SUFFIXES, read_lines, walk
from data_pipelines.masks import write_mask


class Job(NamedTuple):
    picture: Path
    mask: Path
    overlay: Path


class OutFolder:
    """Keeps the digests of what it has written, so that it replaces only its own, unedited files."""

    def __init__(self, path: str | Path):
        self.path = local_path(path)
        self._digests = self.path / ".carjax-predictions"

    def jobs(self, inputs: Sequence[str | Path]) -> list[Job]:
        """One for each picture at or below `inputs`. Refuses if any of them could lose a file."""
        jobs = {
            (picture.resolve(), name): Job(
                picture,
                self.path / name.with_suffix(".png"),
                self.path / "overlays" / name.with_suffix(".jpg"),
            )
            for given in map(local_path, inputs)
            for picture, name in self._pictures(given)
        }
        sources, sharers = {picture for picture, _ in jobs}, defaultdict(list)
        ours = set(read_lines(self._digests)) if self._digests.exists() else set()
        for job in jobs.values():
            # Some file systems ignore case.
            sharers[str(job.mask).casefold()].append(str(job.picture))
            if len(both := sharers[str(job.mask).casefold()]) > 1:
                raise UserError(
                    f"{some_of(both)} would share the mask {job.mask}. Predict them into two folders."
                )
            for path in (job.mask, job.overlay):
                if path.exists() and (path.resolve() in sources or _digest(path) not in ours):
                    raise UserError(f"Predicting would write over {path}. Move it, or choose another --out.")
        return list(jobs.values())

    def write(self, job: Job, image: Image, mask: Mask, classes: Classes) -> None:
        write_mask(job.mask, mask, classes)
        job.overlay.parent.mkdir(parents=True, exist_ok=True)
        overlay = cv2.addWeighted(image, 0.5, np.array(classes.colors, np.uint8)[mask], 0.5, 0)
        PIL.Image.fromarray(overlay).save(job.overlay, quality=90)
        with self._digests.open("a") as file:
            print(_digest(job.mask), _digest(job.overlay), sep="\n", file=file)

    def _pictures(self, given: Path) -> list[tuple[Path, Path]]:
        """Each picture with its path below `given`. Earlier predictions inside a folder are passed over."""
        if not given.exists():
            raise UserError(f"{given} does not exist. Give pictures, or folders of them.")
        if given.suffix.lower() in VIDEO_SUFFIXES:
            raise UserError(f"{given} is a video. Give its frames, or use predict_video in Python.")
        if not given.is_dir():
            return [(given, Path(given.name))]
        found = [path for path in walk(given) if path.suffix.lower() in PICTURE_SUFFIXES]
        if self._digests.exists():
            ours, out = set(read_lines(self._digests)), self.path.resolve()
            found = [x for x in found if not (x.resolve().is_relative_to(out) and _digest(x) in ours)]
        if not found:
            raise UserError(f"{given} holds no pictures ({', '.join(sorted(PICTURE_SUFFIXES))}).")
        return [(path, path.relative_to(given)) for path in found]


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
