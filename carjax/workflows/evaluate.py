"""`carjax evaluate`, and the evaluator that training ends with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from carjax import terminal
from carjax.config import choose
from carjax.inference.model import Model
from carjax.inference.scores import Scores
from carjax.workflows.load import load
from data_pipelines.dataset import Dataset, Record
from data_pipelines.errors import UserError, some_of
from data_pipelines.loader import read_records
from data_pipelines.sources import open_dataset


def evaluate(
    model: str | Path, data: str | Path, split: str | None = None, step: int | None = None
) -> dict[str, Any]:
    """Scores a model or a run on a dataset's folder, or on `scenes`, the generated data."""
    loaded = load(model, step)
    dataset = open_dataset(str(data), "scenes" if data == "scenes" else "auto")
    if dataset.classes.names != loaded.classes.names:
        raise UserError(
            f"{model} predicts {some_of(loaded.classes.names)}, but {data} has "
            f"{some_of(dataset.classes.names)}. Give the dataset that the model was trained on."
        )
    split = split or dataset.scored_split
    return score(loaded, dataset, split, choose(dataset.splits, "--split", split))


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
