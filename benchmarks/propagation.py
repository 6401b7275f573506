"""The video models on CamVid's dense run: trains them, resumably, then scores and times each way to predict.

    python -m benchmarks.propagation --data CAMVID

Scores are of the run's last 50 frames. Speed is that of `predict_video` on those frames, once they are
decoded and the networks are compiled, with a key frame every fifth. The ways take turns.
"""

import argparse
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import carjax
from benchmarks import runs
from benchmarks.reporting import describe_machine, publish
from carjax import allocator, terminal
from carjax.config import Settings
from carjax.inference.model import Model
from carjax.inference.scores import Scores
from carjax.inference.video_scores import consistency
from data_pipelines.dataset import Image, Mask
from data_pipelines.histories import histories
from data_pipelines.sources import open_dataset
from data_pipelines.splits import select
from experiments.video_camvid_small import get_config

# Each run, with the earlier ones that it is built from.
_PARTS = {"key": (), "update": (), "dff": ("key",), "davss": ("key",), "accel": ("key", "update")}
_ROUNDS = 3

Way = Callable[[Sequence[Image]], Iterable[Mask]]


def copying(model: Model, key_interval: int) -> Way:
    """The baseline: each key frame's mask stands until the next."""

    def predict_video(frames: Sequence[Image]) -> Iterator[Mask]:
        for index, frame in enumerate(frames):
            if index % key_interval == 0:
                mask = model.predict(frame)
            yield mask

    return predict_video


def measure(data: str, folder: Path) -> dict[str, dict[str, Any]]:
    settings, dataset = Settings.of(get_config("accel")), open_dataset(data, "camvid")
    records, interval = select(dataset.splits, settings.eval.split, "eval.split"), settings.video.key_interval
    frames, truths = zip(*(record.read() for record in records), strict=True)
    models = {name: carjax.load(folder / name) for name in _PARTS}
    ways: dict[str, Way] = {
        name: partial(model.predict_video, steady=False) for name, model in models.items()
    }
    ways["copy"] = copying(models["key"], interval)

    results = {name: carjax.evaluate(folder / name, data, settings.eval.split, video=True) for name in models}
    results = {
        name: {key: value for key, value in result.items() if key.startswith(("miou", "tc", "mvc"))}
        for name, result in results.items()
    }
    earlier = [history.candidates[0] for history in histories(dataset, records, reach=interval - 1)]
    copied = (models["key"].predict(frame.read_image()) for frame in earlier)
    results["copy"] = {"miou": Scores.of(dataset.classes, zip(truths, copied, strict=True)).miou}
    results["copy"] |= consistency(
        [zip(frames, truths, ways["copy"](frames), strict=True)], len(dataset.classes)
    )

    rates: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(_ROUNDS):
        for name, way in ways.items():
            start = time.perf_counter()
            deque(way(frames), maxlen=0)
            rates[name].append(len(frames) / (time.perf_counter() - start))
    return {
        name: results[name] | {"fps": statistics.median(rates[name]), "fps_by_round": rates[name]}
        for name in ways
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.propagation", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", required=True, metavar="CAMVID")
    parser.add_argument("--runs", type=Path, default=Path("runs/propagation"), help="where the runs go")
    parser.add_argument("--results", type=Path, default=runs.RESULTS / "propagation", help="where scores go")
    parser.add_argument("--train-only", action="store_true", help="leave the timings for a quiet machine")
    args = parser.parse_args()
    for form, parts in _PARTS.items():
        changes = {"data.root": args.data} | {f"video.{part}_model": args.runs / part for part in parts}
        result = runs.train(f"video_camvid_small.py:{form}", changes, args.runs / form)
        runs.keep(result, args.results / f"{form}.json")
    if args.train_only:
        return
    ways, columns = measure(args.data, args.runs), ("miou", "tc", "mvc8", "mvc16", "fps")
    publish(
        {
            "command": "python -m benchmarks.propagation --data CAMVID",
            **describe_machine(None, ["jax"]),
            "ways": ways,
        },
        ("Way", *columns),
        [[name, *(f"{way[column]:.1f}" for column in columns)] for name, way in ways.items()],
        args.results / "comparison.json",
    )


if __name__ == "__main__":
    allocator.prepare_process()
    with terminal.as_command():
        main()
