"""Do `quick`'s settings for frames near labels help? CamVid's `val`, a dense video, as a user's folder.

    python -m benchmarks.near_labels --data CAMVID --seeds 0

The video is cut in three. Frames 0 and 15 of each part are labelled, and the others are scored. One task has
all classes, and the other only road users and background. The settings earn their place if their mean over
both is above that without them. Without --data it only prints. An interrupted run resumes.
"""

import json
import statistics
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

import carjax
from benchmarks import options, runs
from benchmarks.steadying import LABELED
from carjax.config import default_config
from carjax.inference.scores import Scores
from carjax.workflows.presets import PRESETS
from data_pipelines.dataset import IGNORE, Image, Mask
from data_pipelines.sources import open_dataset

ROWS: dict[str, dict[str, Any]] = {
    "labels_only": {"method": "supervised"},
    "without": {name: default_config()[name] for name in PRESETS["quick"].near_labels},
    "preset": {},
}
TASKS = ("all_classes", "road_users")
_ROAD_USERS, _PARTS = ("car", "pedestrian", "bicyclist"), 3


def frames(camvid: Path, task: str, limit: int | None) -> Iterator[tuple[int, int, Image, Mask]]:
    """Each frame's part, its number there, its picture and its mask."""
    dataset = open_dataset(str(camvid), "camvid")
    records = sorted(dataset.splits["val"], key=lambda record: record.frame or 0)[:limit]
    users = [[name.lower() for name in dataset.classes.names].index(name) for name in _ROAD_USERS]
    for place, record in enumerate(records):
        image, mask = record.read()
        assert mask is not None
        if task == "road_users":
            mask = np.where(mask == IGNORE, mask, np.isin(mask, users))
        yield *divmod(place, -(-len(records) // _PARTS)), image, mask


def lay_out(camvid: Path, task: str, limit: int | None, folder: Path) -> None:
    for part, number, image, mask in frames(camvid, task, limit):
        files = {"videos": image, "masks": mask} if number in LABELED else {"videos": image}
        for kind, pixels in files.items():
            path = folder / kind / f"part{part}" / f"{number:06d}.png"
            path.parent.mkdir(exist_ok=True, parents=True)
            PIL.Image.fromarray(pixels).save(path)


def markdown(folder: Path) -> str:
    lines = [f"| mIoU | {' | '.join(TASKS)} |", "|---|" + "--:|" * len(TASKS)]
    for row in ROWS:
        done = ([json.loads(x.read_text())["miou"] for x in folder.glob(f"{row}-{task}-*")] for task in TASKS)
        cells = [f"{statistics.mean(scores):.2f}" if scores else "not run" for scores in done]
        lines.append("| " + " | ".join([row, *cells]) + " |")
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> None:
    args, changes = options.parse("near_labels", __doc__, arguments)
    for seed, task, row in product(args.seeds if args.data else (), TASKS, ROWS):
        if (result := args.results / f"{row}-{task}-{seed}.json").exists():
            continue
        lay_out(args.data, task, args.limit, data := args.runs / f"{task}-{seed}")
        run = args.runs / result.stem
        trained = runs.train("quick", {"data.root": data, "seed": seed} | changes | ROWS[row], run)
        model = carjax.load(run)
        scored = (x[2:] for x in frames(args.data, task, args.limit) if x[1] not in LABELED)
        scores = Scores.of(model.classes, ((mask, model.predict(image)) for image, mask in scored))
        runs.keep(scores.to_json() | {"run": trained}, result)
    print(markdown(args.results))


if __name__ == "__main__":
    options.run(main)
