"""`carjax predict`."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grain

from carjax import terminal
from carjax.inference.model import Model
from carjax.workflows.load import load
from carjax.workflows.prediction_files import Job, OutFolder
from data_pipelines.dataset import Image
from data_pipelines.errors import UserError, some_of
from data_pipelines.loader import prefetch


def predict(
    model: str | Path, inputs: str | Path | Sequence[str | Path], out: str | Path, step: int | None = None
) -> list[Path]:
    """Writes a mask and an overlay for each picture at or below `inputs`, and returns the masks' paths.

    Raises:
        UserError: Before writing anything, if a file of the user's could be lost. Or after all the
            others are done, if some pictures could not be read.
    """
    folder = OutFolder(out)
    jobs = folder.jobs([inputs] if isinstance(inputs, str | Path) else inputs)
    loaded, failed = load(model, step), list[Path]()
    # The writer works while the next picture is predicted, and is never more than one behind.
    with ThreadPoolExecutor(1) as writer, terminal.progress_bar() as bar:
        written = writer.submit(lambda: None)
        predictions = loaded.predict_all(_readable(loaded, jobs, failed))
        for source, mask in bar.track(predictions, len(jobs), description="predicting"):
            written.result()
            written = writer.submit(folder.write, *source, mask, loaded.classes)
        written.result()
    if failed:
        raise UserError(
            f"{len(failed):,} of the {len(jobs):,} pictures could not be read: "
            f"{some_of(list(map(str, failed)), limit=3)}. The masks of the others are in {out}."
        )
    return [job.mask for job in jobs]


def _readable(
    model: Model, jobs: Sequence[Job], failed: list[Path]
) -> Iterator[tuple[tuple[Job, Image], Image]]:
    def read(job: Job) -> tuple[Job, Image | UserError]:
        try:
            return job, model.as_image(job.picture)
        except UserError as error:
            return job, error

    results: Iterator[tuple[Job, Image | UserError]] = prefetch(grain.MapDataset.source(jobs).map(read))
    for job, image in results:
        if isinstance(image, UserError):
            logging.getLogger(__name__).warning(str(image))
            failed.append(job.picture)
        else:
            yield (job, image), image
