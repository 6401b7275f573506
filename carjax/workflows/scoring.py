"""The one evaluator, which serves training and `carjax evaluate`. Each host scores its share."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import tee
from typing import Any, NamedTuple

import numpy as np

from carjax import hosts, terminal
from carjax.inference.model import Model
from carjax.inference.scores import Scores, confusion_matrix
from carjax.inference.video_model import VideoModel
from carjax.inference.video_scores import consistency
from data_pipelines.dataset import Dataset, Image, Mask, Record
from data_pipelines.errors import UserError
from data_pipelines.histories import History, histories, sequences, with_earlier_frames
from data_pipelines.loader import read_records


class Scored(NamedTuple):
    record: Record
    prediction: Mask
    confusion: np.ndarray


Watcher = Callable[[Scored], None]
"""Is shown each picture that counts in the score, on the host that scored it."""


def _unwatched(_: Scored) -> None:
    pass


def score(
    model: Model,
    dataset: Dataset,
    split: str,
    records: Sequence[Record],
    *,
    video: bool = False,
    watch: Watcher = _unwatched,
) -> dict[str, Any]:
    """Scores whole images, at the resolution of their masks. `video` adds the scores over time.

    A video model is scored on the frame just before a new key frame, which is its worst.
    """
    records = [record for record in records if record.read_mask is not None]
    extra: dict[str, Any] = {}
    if isinstance(model, VideoModel) and records:
        distance = model.architecture.key_interval - 1
        found = scorable(dataset, records, distance)
        by_distance = scores_by_distance(model, found, range(0 if video else distance, distance + 1), watch)
        scores, images, extra = by_distance[distance], len(found), {"key_distance": distance}
        if video:
            extra["miou_by_distance"] = [each.miou for each in by_distance.values()]
    else:
        scores, images = score_pictures(model, records, watch), len(records)
    if video:
        extra |= hosts.on_first(lambda: _over_time(model, dataset, records))
    about = {"dataset": dataset.name, "split": split, "images": images, "resolution": dataset.resolution}
    return about | extra | scores.to_json()


def _over_time(model: Model, dataset: Dataset, records: Sequence[Record]) -> dict[str, float | None]:
    with terminal.progress_bar() as bar:
        runs = bar.track(sequences(dataset, records), description="scoring videos")
        return consistency((_predicted(model, run) for run in runs), len(model.classes))


def score_pictures(model: Model, records: Sequence[Record], watch: Watcher, doing: str = "scoring") -> Scores:
    """Each picture by itself."""
    confusions = hosts.gathered(lambda: _confusion(model, hosts.share(records), watch, doing))
    return Scores(model.classes, np.sum(confusions, 0))


def _confusion(model: Model, records: Sequence[Record], watch: Watcher, doing: str) -> np.ndarray:
    total = Scores.of(model.classes, []).confusion
    predictions = model.predict_all(
        ((record, mask), image) for record, image, mask in read_records(records) if mask is not None
    )
    with terminal.progress_bar() as bar:
        for (record, truth), prediction in bar.track(predictions, len(records), description=doing):
            total += (confusion := confusion_matrix(truth, prediction, len(model.classes)))
            watch(Scored(record, prediction, confusion))
    return total


def scorable(dataset: Dataset, records: Sequence[Record], distance: int) -> Sequence[History]:
    """The records that can have a key frame `distance` frames before them."""
    return with_earlier_frames(dataset, histories(dataset, records, reach=distance), distance, "to score")


def scores_by_distance(
    model: VideoModel, found: Sequence[History], distances: range, watch: Watcher
) -> dict[int, Scores]:
    """Each labelled frame is predicted from a key frame at each distance. Each key frame runs only once.

    `watch` is shown the last distance.
    """
    paths: dict[tuple[object, ...], dict[int, Record]] = defaultdict(dict)
    for history in found:
        for distance in distances:
            key, *later = [*history.candidates, history.record][-distance - 1 :]
            path = paths[key.video, key.frame]
            for index, frame in enumerate([key, *later]):
                path.setdefault(index, frame)
            path[distance] = history.record  # Only the frames to score have masks.
    own = hosts.share(list(paths.values()))
    parts = hosts.gathered(lambda: _confusions_by_distance(model, own, distances, watch))
    return {x: Scores(model.classes, np.sum([part[x] for part in parts], 0)) for x in distances}


def _confusions_by_distance(
    model: VideoModel, paths: Sequence[dict[int, Record]], distances: range, watch: Watcher
) -> dict[int, np.ndarray]:
    confusions = dict.fromkeys(distances, Scores.of(model.classes, []).confusion)
    with terminal.progress_bar() as bar:
        for path in bar.track(paths, description="scoring"):
            for distance, (_, truth, prediction) in enumerate(_predicted(model, list(path.values()))):
                if truth is not None:
                    confusion = confusion_matrix(truth, prediction, len(model.classes))
                    confusions[distance] = confusions[distance] + confusion
                    if distance == distances[-1]:
                        watch(Scored(path[distance], prediction, confusion))
    return confusions


def _predicted(model: Model, frames: Sequence[Record]) -> Iterator[tuple[Image, Mask | None, Mask]]:
    with closing(read_records(frames)) as reader:
        read, ahead = tee(reader)
        predictions, shape = model.predict_video((image for _, image, _ in ahead), steady=False), None
        for (record, image, truth), prediction in zip(read, predictions, strict=True):
            if image.shape != (shape := shape or image.shape):
                raise UserError(
                    f"{record.name} differs in size from the frame before. Save a video at one size."
                )
            yield image, truth, prediction


def warn_if_trained_on(dataset: Dataset, split: str, records: Sequence[Record]) -> None:
    trained = {record.name for record in dataset.train}
    if not split.startswith("hidden") and any(record.name in trained for record in records):
        logging.getLogger(__name__).warning(
            f"{dataset.name} trains on {split}, so this score flatters. "
            f"Its scored split is {dataset.scored_split}."
        )
