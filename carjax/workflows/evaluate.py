"""`carjax evaluate`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from carjax.inference.description import Description
from carjax.training.run_folder import RunFolder
from carjax.workflows.load import load
from carjax.workflows.scored_folder import open_for
from carjax.workflows.scoring import score, warn_if_trained_on
from data_pipelines.dataset import Dataset, Record
from data_pipelines.errors import UserError, some_of
from data_pipelines.files import read_lines
from data_pipelines.sources import folder, open_given
from data_pipelines.splits import partition, select, training_on


def evaluate(
    model: str | Path,
    data: str | Path,
    split: str | None = None,
    step: int | None = None,
    *,
    video: bool = False,
    key_interval: int | None = None,
) -> dict[str, Any]:
    """Scores a model or a run on a dataset's folder, or on `scenes`, the generated data.

    For a run, the split `hidden` is the training images whose masks it did not use. `video` adds the scores
    over time, and `key_interval` replaces a video model's own.
    """
    loaded, run = load(model, step, key_interval=key_interval), RunFolder(model)
    dataset = _open(str(data), loaded.description)
    if dataset.classes.names != loaded.classes.names:
        raise UserError(
            f"{model} predicts {some_of(loaded.classes.names)}, but {data} has "
            f"{some_of(dataset.classes.names)}. Give the dataset that the model was trained on."
        )
    split, splits = split or dataset.scored_split, dict(dataset.splits)
    if run.is_run() and (trained_on := run.settings().data.split).partition("[")[0] in splits:
        dataset = training_on(dataset, trained_on)
    if split.startswith("hidden") and run.is_run():
        splits["hidden"] = partition(dataset, str(run.labeled), fold=0).hidden
    records = select(splits, split, "--split")
    if dataset.name != "folder":
        warn_if_trained_on(dataset, split, records)
    elif split.startswith("train") and _may_know(run, records):
        logging.getLogger(__name__).warning(
            f"If the model was trained on the masks in {Path(data, 'masks')}, this score flatters."
        )
    return score(loaded, dataset, split, records, video=video)


def _may_know(run: RunFolder, records: Sequence[Record]) -> bool:
    """An exported model does not say what it was trained on."""
    return not run.labeled.exists() or not {x.name for x in records}.isdisjoint(read_lines(run.labeled))


def _open(data: str, model: Description) -> Dataset:
    """In a folder of several datasets, takes the model's own."""
    if data != "scenes" and folder.is_at(root := Path(data).expanduser().absolute()):
        return open_for(model, root)
    return open_given(data, "auto" if model.dataset in ("scenes", "folder") else model.dataset)
