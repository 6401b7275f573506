"""Reading, predicting and writing side by side, with only a few pictures in memory."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import count, groupby
from pathlib import Path

from carjax import terminal
from carjax.inference.model import Model
from carjax.inference.prediction import Prediction
from carjax.inference.windows import Averaging
from carjax.workflows.prediction_files import OutFolder, overlaid
from carjax.workflows.prediction_inputs import Footage, Source
from data_pipelines.dataset import Image
from data_pipelines.errors import UserError
from data_pipelines.images import pixel_count
from data_pipelines.videos import Video, writing_mp4

_FOLDER_FRAME_RATE = 25
_HUGE = 25_000_000

Watcher = Callable[[Source, int, Image, Prediction], None]
"""Is shown each prediction with its place among all the inputs."""


class Streams(ExitStack):
    """Predicts into a folder. A file that cannot be read is named, and joins `failed`."""

    def __init__(self, model: Model, averaging: Averaging, folder: OutFolder, watch: Watcher):
        super().__init__()
        self._model, self._averaging, self._folder, self._watch = model, averaging, folder, watch
        self._bar = self.enter_context(terminal.progress_bar())
        self._writer = self.enter_context(ThreadPoolExecutor(1))
        self._writing, self._places = self._writer.submit(lambda: None), count()
        self.written, self.failed = 0, list[Path]()

    def stills(self, sources: Sequence[Source]) -> None:
        task = self._bar.add_task("pictures", total=len(sources), visible=bool(sources))

        def predict(group: Sequence[Source]) -> None:
            tagged = (((each, next(self._places), image), image) for each, image in self._read(group))
            for tag, prediction in self._model.predictions(tagged, self._averaging):
                self._deliver(*tag, prediction)
                self._bar.advance(task)
            self._writing.result()

        for is_huge, group in groupby(sources, _is_huge):
            # Each huge picture leaves memory before the next is read.
            for part in ([source] for source in group) if is_huge else [list(group)]:
                predict(part)

    def video(self, footage: Footage, *, steady: bool) -> None:
        try:
            file = None if footage.frames else Video(footage.path)
        except UserError as error:
            self._fail(footage.path, error)
            return
        follow = self._model.follower(self._averaging, steady=steady)
        rate = (file.frame_rate if file else 0) or _FOLDER_FRAME_RATE
        frames = self._read(footage.frames) if file is None else self._decode(footage, file)
        task = self._bar.add_task(footage.name, total=len(file or footage.frames))
        with (
            self._folder.writing(self._folder.overlay(footage)) as path,
            writing_mp4(path, rate) as add,
        ):
            try:
                for number, (source, image) in enumerate(frames):
                    seconds = number / rate if file is None else file.seconds(number)
                    self._deliver(source, next(self._places), image, follow(image), partial(add, seconds))
                    self._bar.advance(task)
            finally:
                self._writing.result()  # The overlay must not be closed under the writer.
        self._bar.remove_task(task)

    def _deliver(
        self,
        source: Source,
        place: int,
        image: Image,
        prediction: Prediction,
        show: Callable[[Image], None] = lambda _: None,
    ) -> None:
        """The writer works while the next picture is predicted, and is never more than one behind."""

        def write() -> None:
            overlay = overlaid(image, prediction.mask, self._model.classes)
            self._folder.write(source, prediction, overlay, self._model.classes)
            show(overlay)
            self._watch(source, place, image, prediction)
            self.written += 1

        self._writing.result()
        self._writing = self._writer.submit(write)

    def _read(self, sources: Sequence[Source]) -> Iterator[tuple[Source, Image]]:
        def read(source: Source) -> Image | UserError:
            try:
                return self._model.as_image(source.path)
            except UserError as error:
                return error

        images: Iterable[Image | UserError] = map(read, sources)
        if len(sources) > 1 and not _is_huge(sources[0]):
            from data_pipelines.loader import read_ahead  # One picture need not wait for Grain to load.

            images = read_ahead(read, sources)
        for source, image in zip(sources, images, strict=True):
            if isinstance(image, UserError):
                self._fail(source.path, image)
            else:
                yield source, image

    def _decode(self, footage: Footage, file: Video) -> Iterator[tuple[Source, Image]]:
        try:
            for number, image in enumerate(file):
                yield Source(footage.path, f"{footage.name}/{number:06d}", number), image
        except UserError as error:
            self._fail(footage.path, error)

    def _fail(self, path: Path, error: UserError) -> None:
        logging.getLogger(__name__).warning(str(error))
        self.failed.append(path)


def _is_huge(source: Source) -> bool:
    try:
        return pixel_count(source.path) > _HUGE
    except UserError:  # It is named when it is read.
        return False
