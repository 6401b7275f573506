"""A score for a user's folder without `val/`, from labels held out of an extra, cheap fit.

The delivered model learns from every label, so none is left to score it on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from carjax.config import EvalSettings, Settings
from carjax.terminal import counted
from data_pipelines.dataset import Dataset, Record, even_sample
from data_pipelines.splits import Partition

MIN_GROUPS = 5
"""Fewer independent pictures or videos than this say nothing about others."""

_SPLIT = "held_out"
_HELD_OUT_SHARE = 1 / 4
_STEP_SHARE = 1 / 3
_MAX_SCORED = 100


def independent_groups(records: Sequence[Record]) -> list[list[Record]]:
    """Each still alone, and each video's frames together, since those can be nearly identical."""
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        key = ("still", record.name) if record.video is None else ("video", record.video)
        groups.setdefault(key, []).append(record)
    return list(groups.values())


def why_no_estimate(settings: Settings, labeled: Sequence[Record]) -> str | None:
    if settings.video.model != "none":
        return "There is no score, since a video model is scored only on a val/ folder with masks."
    if (count := len(independent_groups(labeled))) < MIN_GROUPS:
        return (
            f"There is no score. An estimate needs masks in {MIN_GROUPS} separate pictures or videos, "
            f"and this run has {count}. Label more, or add a val/ folder with masks."
        )
    return None


@dataclass(frozen=True)
class ExtraFit:
    """A run of its own, on labels alone."""

    settings: Settings
    dataset: Dataset
    records: Partition

    @classmethod
    def of(cls, settings: Settings, dataset: Dataset, labeled: Sequence[Record]) -> "ExtraFit":
        """`settings` are the main run's, with its steps settled."""
        groups = independent_groups(labeled)
        held = {
            record.name
            for group in even_sample(groups, round(_HELD_OUT_SHARE * len(groups)))
            for record in group
        }
        kept = tuple(record for record in labeled if record.name not in held)
        splits = {"train": kept, _SPLIT: tuple(record for record in labeled if record.name in held)}
        steps = max(1, round(_STEP_SHARE * settings.train.steps))
        cheap = replace(
            settings,
            method="supervised",
            train=replace(settings.train, steps=steps, supervised_steps=steps),
            cache=replace(settings.cache, labeled_views=max(1, settings.cache.labeled_views // 2)),
            fine_tune=replace(settings.fine_tune, steps=0),
            eval=EvalSettings(limit=settings.eval.limit or _MAX_SCORED),
            checkpoint=replace(settings.checkpoint, keep=1),
        )
        return cls(
            cheap, replace(dataset, train=kept, splits=splits, scored_split=_SPLIT), Partition(kept, (), ())
        )

    def as_estimate(self, results: dict[str, Any]) -> dict[str, Any]:
        """The main run's scores, from this fit's `results`."""
        held, kept = self.dataset.splits[_SPLIT], self.records.labeled
        videos = {record.video for record in held} - {None}
        note = (
            f"This score is an estimate, since the data has no val/ folder. An extra fit learned from "
            f"{len(kept)} of the {len(kept) + len(held)} labelled pictures, on labels alone for "
            f"{counted(results['steps'], 'step')}, and was scored on {results['images']} that it had not seen"
            + (f", holding out {counted(len(videos), 'whole video')}" if videos else "")
            + ". The delivered model learned from all the labels, for longer, so it is likely no worse. "
            "A score on few pictures can be several points off."
        )
        about = {
            "held_out": [record.name for record in held],
            "trained_on": len(kept),
            "steps": results["steps"],
            "seconds": results["seconds"],
        }
        scores = ("split", "images", "miou", "pixel_accuracy", "per_class_iou", "confusion")
        return {name: results[name] for name in scores} | {"estimate": about, "score_note": note}
