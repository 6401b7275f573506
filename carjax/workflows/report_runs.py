"""Finished runs as a report reads them, and which of them are repeats of one experiment."""

import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from carjax.schema import walk
from carjax.training.metrics_log import read_metrics
from carjax.training.run_folder import FREE_ON_RESUME, RunFolder
from data_pipelines.errors import UserError
from data_pipelines.files import read_lines
from data_pipelines.formats import read_json

_MAY_DIFFER_IN_REPEATS = ("seed", "data.fold", "video.key_model", "video.update_model", *FREE_ON_RESUME)
_SAME_IN_A_FAIR_COMPARISON = ("labels", "steps", "scored on", "classes", "model.backbone", "model.head")


@dataclass(frozen=True)
class Run:
    name: str
    folder: RunFolder

    @cached_property
    def results(self) -> dict[str, Any]:
        return read_json(self.folder.results)

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        return read_metrics(self.folder.metrics)

    @cached_property
    def exhibits(self) -> dict[str, Any]:
        """Empty for a run that stored none."""
        return read_json(self.folder.exhibits) if self.folder.exhibits.exists() else {}

    @property
    def method(self) -> str:
        return " + ".join(filter(None, [self.results["method"], self.results.get("video_model")]))

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """All that two runs share if they differ only by chance."""
        results = self.results
        scored = "{images} of {dataset} {split}, {resolution} size".format(**results)
        return {
            "labels": len(read_lines(self.folder.labeled)),
            "steps": results["steps"],
            "scored on": scored + " (estimate)" * ("estimate" in results) if results["images"] else "nothing",
            "classes": ", ".join(results["per_class_iou"]),
        } | {
            name: value
            for name, value, _ in walk(self.folder.settings())
            if not name.startswith(_MAY_DIFFER_IN_REPEATS)
        }


class Spread(NamedTuple):
    mean: float
    deviation: float | None
    """The sample standard deviation, which one run does not have."""
    lowest: float
    highest: float


def spread(values: Sequence[float | None]) -> Spread | None:
    if not (known := [value for value in values if value is not None]):
        return None
    deviation = statistics.stdev(known) if len(known) > 1 else None
    return Spread(statistics.fmean(known), deviation, min(known), max(known))


def open_runs(paths: Sequence[str | Path]) -> list[Run]:
    """Each run once, named by its path below the folder that holds them all."""
    folders = {Path(*folder.path.parts).resolve(): folder for folder in map(RunFolder, paths)}
    if not folders:
        raise UserError("There is no run to report on. Give the --workdir of one or more runs.")
    for folder in folders.values():
        if not folder.is_run():
            problem = "is not a carjax run" if folder.path.exists() else "does not exist"
            raise UserError(f"{folder.path} {problem}. Give a run's --workdir.")
        if not folder.results.exists():
            raise UserError(f"{folder.path} has not finished. Resume its training, or leave it out.")
    shared = os.path.commonpath([path.parent for path in folders])
    return [Run(str(path.relative_to(shared)), folder) for path, folder in folders.items()]


def repeats(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """The runs by method. Those with other settings or data are never averaged, and get a number."""
    groups = defaultdict(list)
    for run in runs:
        groups[tuple(run.recipe.values())].append(run)
    totals, seen, named = Counter(group[0].method for group in groups.values()), Counter[str](), {}
    for group in groups.values():
        seen[method := group[0].method] += 1
        named[method if totals[method] == 1 else f"{method} ({seen[method]})"] = group
    return named


def differences(runs: Sequence[Run]) -> list[str]:
    """The keys of the recipes that are not the same in all."""
    return [name for name in runs[0].recipe if len({run.recipe[name] for run in runs}) > 1]


def unfair_differences(runs: Sequence[Run]) -> list[str]:
    return [name for name in differences(runs) if name in _SAME_IN_A_FAIR_COMPARISON]
