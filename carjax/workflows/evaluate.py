"""`carjax evaluate`."""

from pathlib import Path
from typing import Any

from carjax.training.run_folder import RunFolder
from carjax.workflows.load import load
from carjax.workflows.scoring import score, warn_if_trained_on
from data_pipelines.dataset import Dataset
from data_pipelines.errors import UserError, some_of
from data_pipelines.sources import folder, open_dataset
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
    dataset = _open(str(data), loaded.description.dataset)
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
    warn_if_trained_on(dataset, split, records)
    return score(loaded, dataset, split, records, video=video)


def _open(data: str, trained_on: str) -> Dataset:
    """In a folder of several datasets, takes the model's own."""
    is_other = trained_on in ("scenes", "folder") or folder.is_at(Path(data).expanduser())
    name = "scenes" if data == "scenes" else "auto" if is_other else trained_on
    try:
        return open_dataset(data, name)
    except UserError as error:
        raise UserError(str(error).replace("data.root", "DATA")) from error
