"""DAVIS as a user's MP4 files: the preset against labels only, each with and without steadying.

    python -m benchmarks.steadying --data DAVIS

Frames 0 and 15 of each video are labelled, and the others are scored. Steadying earns its place as the
default if, for the preset, it raises mVC8 and mVC16 with every seed and does not lower the mean mIoU.
Without --data it only prints. An interrupted run resumes. To repeat a run, delete its result and its folder.
"""

import json
import shutil
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import carjax
from benchmarks import options, runs
from carjax.inference.model import Model
from carjax.inference.scores import Scores
from carjax.inference.video_scores import consistency
from data_pipelines.dataset import Image, Mask
from data_pipelines.errors import UserError
from data_pipelines.files import find_holder, pairs_in
from data_pipelines.images import read_image
from data_pipelines.videos import frames_of, writing_mp4

LABELED = (0, 15)
ROWS: dict[str, dict[str, Any]] = {"labels_only": {"method": "supervised"}, "preset": {}}
WAYS = {"plain": False, "steadied": True}
SCORES = ("miou", "mvc8", "mvc16", "tc")
_FRAME_RATE = 24

Videos = Mapping[str, Sequence[tuple[Path, Path]]]


def list_videos(davis: Path, limit: int | None) -> Videos:
    if (root := find_holder(davis, "JPEGImages/480p")) is None:
        raise UserError(f"{davis} holds no JPEGImages/480p. Give the folder of DAVIS 2016.")
    return {
        video.name: list(pairs_in(video, root / "Annotations/480p" / video.name).values())[:limit]
        for video in sorted((root / "JPEGImages/480p").iterdir())
        if video.is_dir()
    }


def lay_out(videos: Videos, folder: Path) -> None:
    """The folder appears whole or not at all."""
    partial = folder.with_suffix(".partial")
    for name, pairs in videos.items():
        for part in ("videos", f"masks/{name}"):
            (partial / part).mkdir(parents=True, exist_ok=True)
        with writing_mp4(partial / f"videos/{name}.mp4", _FRAME_RATE) as add:
            for number, (picture, mask) in enumerate(pairs):
                add(number / _FRAME_RATE, read_image(picture))
                if number in LABELED:
                    shutil.copyfile(mask, partial / f"masks/{name}/{number:06d}.png")
    partial.rename(folder)


def score(model: Model, videos: Videos, folder: Path, *, steady: bool) -> dict[str, Any]:
    pairs: dict[str, list[tuple[Mask, Mask]]] = {name: [] for name in videos}

    def frames(name: str) -> Iterator[tuple[Image, Mask | None, Mask]]:
        follow = model.follower(model.averaging(), steady=steady)
        for number, image in enumerate(frames_of(folder / f"videos/{name}.mp4")):
            truth, prediction = None, follow(image).mask
            if number not in LABELED:
                truth = (read_image(videos[name][number][1])[..., 0] > 0).astype("uint8")
                pairs[name].append((truth, prediction))
            yield image, truth, prediction

    over_time = consistency(map(frames, videos), len(model.classes))
    scores = Scores.of(model.classes, (pair for own in pairs.values() for pair in own))
    by_video = {name: Scores.of(model.classes, own).miou for name, own in pairs.items()}
    return over_time | scores.to_json() | {"frames": sum(map(len, pairs.values())), "miou_by_video": by_video}


def markdown(folder: Path) -> str:
    lines = ["| Training | Masks | Seeds | mIoU | mVC8 | mVC16 | TC |", "|---|---|" + "--:|" * 5]
    for row in ROWS:
        done = [json.loads(path.read_text()) for path in sorted(folder.glob(f"{row}-*.json"))]
        for way in WAYS if done else ():
            columns = ([each[way][name] for each in done] for name in SCORES)
            cells = ["n/a" if None in column else f"{statistics.mean(column):.2f}" for column in columns]
            lines.append("| " + " | ".join([row, way, str(len(done)), *cells]) + " |")
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> None:
    args, changes = options.parse("steadying", __doc__, arguments)
    for seed in args.seeds if args.data else ():
        videos, data = list_videos(args.data, args.limit), args.runs / f"data-{seed}"
        for row, own in ROWS.items():
            if (result := args.results / f"{row}-{seed}.json").exists():
                continue
            if not data.exists():
                lay_out(videos, data)
            run = args.runs / result.stem
            trained = runs.train("quick", {"data.root": data, "seed": seed} | changes | own, run)
            model = carjax.load(run)
            scores = {way: score(model, videos, data, steady=steady) for way, steady in WAYS.items()}
            runs.keep(scores | {"run": trained}, result)
    print(markdown(args.results))


if __name__ == "__main__":
    options.run(main)
