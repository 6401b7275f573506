"""`carjax train`: a preset, fitted to the data by the rule in `docs/presets.md`."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from carjax.config import Settings, default_config, with_changes
from carjax.networks.dinov2 import WINDOW_PATCHES
from carjax.schema import choose
from data_pipelines.sizes import typical_size
from data_pipelines.splits import Partition

_PATCH_SIZES = (4, 16)
_NEAR_FRAMES = 25  # About a second.
# Sides in patches. A cached crop's features have seen the whole picture, but fine-tuning sees only its crop.
CACHED_CROP, FINE_TUNE_CROP = 20, 36


class Preset(NamedTuple):
    patches: int
    """How many DINOv2 patches a typical picture is divided into."""
    steps: int
    """For up to 16 labelled pictures."""
    supervised_share: float
    fine_tune_share: float
    settings: Mapping[str, Any]
    near_labels: Mapping[str, Any]
    """Added if most unlabelled pictures are frames close to a labelled one."""


_SHARED = {
    "method": "card_tdc",
    "data.clip_frames": 2,
    "data.clip_span": 10,
    "model.backbone": "dinov2_small",
    "model.head": "light",
    "model.frozen": True,
    "cache.enabled": True,
    "train.batch_size": 4,
    "optimizer.learning_rate": 6e-3,
    "optimizer.head_multiplier": 1.0,
    "optimizer.helper_multiplier": 1.0,
    "optimizer.weight_decay": 0.1,
    "self_training.balanced_loss": False,
    "card.width": 64,
    "tdc.weight": 0.25,
    "tdc.ramp_steps": 100,
    "tdc.initial_scale": 10.0,
    "eval.pseudo_label_crops": 0,
    "checkpoint.every": 500,
}
PRESETS = {
    "quick": Preset(
        patches=1700,
        steps=1200,
        supervised_share=2 / 3,
        fine_tune_share=0,
        settings=_SHARED,
        # Such frames hide no new objects, so favouring rare classes would only swell the known ones.
        near_labels={"card.keep_borders": True, "self_training.unbias": 0.5},
    ),
    "best": Preset(
        patches=2700,
        steps=4000,
        supervised_share=1 / 5,
        fine_tune_share=1 / 40,
        settings=_SHARED
        | {
            "data.clip_frames": 1,
            "card.keep_borders": True,
            "model.scales": (0.75, 1.0, 1.33),
            "cache.labeled_views": 192,
            "cache.unlabeled_views": 320,
        },
        near_labels={},
    ),
}


def preset_config(name: str, data: str | Path, changes: Mapping[str, Any]) -> ConfigDict:
    """The preset before it has seen the data. `changes` come last, here and in `fitted`."""
    source = {"data.name": "scenes"} if data == "scenes" else {"data.root": data}
    return with_changes(default_config(), {**choose(PRESETS, "--preset", name).settings, **source, **changes})


def _ideal_patch(preset: Preset, size: tuple[int, int]) -> float:
    return math.sqrt(math.prod(size) / preset.patches)


def patch_size_for(preset: Preset, size: tuple[int, int]) -> int:
    return int(np.clip(round(_ideal_patch(preset, size)), *_PATCH_SIZES))


def fitted(
    name: str, config: ConfigDict, changes: Mapping[str, Any], records: Partition, devices: int
) -> Settings:
    """Takes the resolution, the crop and the steps from the labelled pictures."""
    preset, (height, width) = PRESETS[name], typical_size(records.labeled)
    ideal = _ideal_patch(preset, (height, width))
    patch = changes.get("model.patch_size", patch_size_for(preset, (height, width)))
    resize = changes.get("data.resize", min(1.0, round(_PATCH_SIZES[1] / ideal, 2)))
    # A view of a very long picture is cut short, so that it has no more patches than a window.
    view = [
        max(-(-16 // patch), min(WINDOW_PATCHES, round(resize * length / patch)))
        for length in (height, width)
    ]
    steps = changes.get(
        "train.steps", round(preset.steps * np.clip(len(records.labeled) / 16, 1, 16) ** 0.25)
    )
    rule = {
        "model.patch_size": patch,
        "data.resize": resize,
        "cache.view": tuple(patch * cells for cells in view),
        "data.crop": tuple(patch * min(cells, CACHED_CROP) for cells in view),
        "train.steps": steps,
        "train.supervised_steps": round(preset.supervised_share * steps),
        "train.batch_size": -(-config.train.batch_size // devices) * devices,
    }
    if _is_near_labels(records):
        rule |= preset.near_labels
    if tuned := changes.get("fine_tune.steps", round(preset.fine_tune_share * steps)):
        rule |= {
            "fine_tune.steps": tuned,
            "fine_tune.crop": tuple(patch * min(cells, FINE_TUNE_CROP) for cells in view),
            "fine_tune.batch_size": -(-config.fine_tune.batch_size // devices) * devices,
        }
    return Settings.of(with_changes(config, rule | dict(changes)))


def _is_near_labels(records: Partition) -> bool:
    offsets = range(-_NEAR_FRAMES, _NEAR_FRAMES + 1)
    near = {(x.video, x.frame + offset) for x in records.labeled if x.frame is not None for offset in offsets}
    return 2 * sum((x.video, x.frame) in near for x in records.unlabeled) > len(records.unlabeled)
