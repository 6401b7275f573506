"""`carjax evaluate`, and the evaluator that training ends with."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from carjax import terminal
from carjax.config import choose
from carjax.inference.model import Model
from carjax.inference.scores import Scores
from carjax.training.run_folder import RunFolder
from carjax.workflows.load import load
from data_pipelines.dataset import Dataset, Record
from data_pipelines.errors import UserError, some_of
from data_pipelines.loader import read_records
from data_pipelines.sources import open_dataset
from data_pipelines.splits import partition


def evaluate(
    model: str | Path, data: str | Path, split: str | None = None, step: int | None = None
) -> dict[str, Any]:
    """Scores a model or a run on a dataset's folder, or on `scenes`, the generated data.

    For a run, the split `hidden` is the training images whose masks it did not use.
    """
    loaded, run = load(model, step), RunFolder(model)
    dataset = _open(str(data), loaded.description.dataset)
    if dataset.classes.names != loaded.classes.names:
        raise UserError(
            f"{model} predicts {some_of(loaded.classes.names)}, but {data} has "
            f"{some_of(dataset.classes.names)}. Give the dataset that the model was trained on."
        )
    split, splits = split or dataset.scored_split, dict(dataset.splits)
    if split == "hidden" and run.is_run():
        splits[split] = partition(dataset, str(run.labeled), fold=0).hidden
    records = choose(splits, "--split", split)
    warn_if_trained_on(dataset, split, records)
    return score(loaded, dataset, split, records)


def _open(data: str, trained_on: str) -> Dataset:
    """In a folder of several datasets, takes the model's own."""
    name = "scenes" if data == "scenes" else "auto" if trained_on == "scenes" else trained_on
    try:
        return open_dataset(data, name)
    except UserError as error:
        raise UserError(str(error).replace("data.root", "DATA")) from error


def warn_if_trained_on(dataset: Dataset, split: str, records: Sequence[Record]) -> None:
    if split != "hidden" and {record.name for record in records} & {record.name for record in dataset.train}:
        logging.getLogger(__name__).warning(
            f"{dataset.name} trains on {split}, so this score flatters. "
            f"Its scored split is {dataset.scored_split}."
        )


def score(model: Model, dataset: Dataset, split: str, records: Sequence[Record]) -> dict[str, Any]:
    """Scores whole images, at the resolution of their masks."""
    records = [record for record in records if record.read_mask is not None]
    pairs = model.predict_all((mask, image) for _, image, mask in read_records(records) if mask is not None)
    with terminal.progress_bar() as bar:
        scores = Scores.of(model.classes, bar.track(pairs, len(records), description="scoring"))
    about = {
        "dataset": dataset.name,
        "split": split,
        "images": len(records),
        "resolution": dataset.resolution,
    }
    return about | scores.to_json()
