"""The runs behind each accuracy table in `docs/results.md`."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

Changes = Mapping[str, object]


class Run(NamedTuple):
    config: str
    """A file in `experiments/`, or a preset."""
    changes: Changes
    fold: str
    """A seed for `data.fold`, or one of IFR's lists: `ifr` for 1/30, `ifr_1-16` and so on."""


class Row(NamedTuple):
    changes: Changes
    folds: int | None = None
    """How many of the table's folds it runs on, if not all."""


class Table(NamedTuple):
    about: str
    config: str
    folds: tuple[str, ...]
    rows: Mapping[str, Row]
    scores: tuple[str, ...] = ("miou",)
    shared: Changes = MappingProxyType({})
    """Changes for every row."""
    folds_are_alike: bool = True
    """Or else they differ in their number of labels, and have no mean."""

    def runs(self) -> dict[str, Run]:
        return {
            f"{name}-{fold}": Run(self.config, {**self.shared, **row.changes}, fold)
            for name, row in self.rows.items()
            for fold in self.folds[: row.folds]
        }


_THREE_FOLDS = ("ifr", "1", "2")
_LABELS_ONLY = {"method": "supervised"}
_DENSE_RUN = {"data.split": "train", "eval.split": "val", "eval.video": True}
_CAMVID, _VOC = {"data.labeled": 15}, {"data.labeled": 40}
_UNCACHED = {"cache.enabled": False}
_METHODS = {"labels_only": Row(_LABELS_ONLY), "unimatch": Row({"method": "unimatch"}), "card_tdc": Row({})}
_FROZEN_METHODS = _METHODS | {"unimatch": Row({"method": "unimatch", "train.supervised_steps": 400})}
_COMPARED = {
    "labels_only": Row(_LABELS_ONLY),
    "ifr": Row({"method": "ifr", "ifr.ramp_steps": 200}),
    **{method: Row({"method": method}) for method in ("cps", "cct", "cac", "card", "tdc", "unimatch")},
}
UNFROZEN = _UNCACHED | {
    "model.frozen": False,
    "fine_tune.steps": 0,
    "train.batch_size": 2,
    "optimizer.learning_rate": 2e-5,
    "optimizer.weight_decay": 0.01,
    "optimizer.head_multiplier": 100.0,
    "optimizer.helper_multiplier": 100.0,
}
"""What makes a preset fine-tune from its first step."""
_SMALL_CROPS = UNFROZEN | {
    "card.keep_borders": False,
    "model.scales": (1.0,),
    "data.crop": (192, 192),
    "data.clip_frames": 2,
    "train.steps": 2000,
    "train.supervised_steps": 667,
}

TABLES = {
    "card_table3": Table(
        "CARD's Table 3 on CamVid",
        "card_camvid_small.py",
        _THREE_FOLDS,
        {
            "labels_only": Row(_LABELS_ONLY),
            "self_training": Row({"method": "self_training", "self_training.weighted_loss": False}, folds=1),
            "weighted_loss": Row({"method": "self_training"}, folds=1),
            "printed_vote": Row({"card.vote": "printed"}, folds=1),
            "card": Row({}),
        },
    ),
    "tdc_table3": Table(
        "TDC's Table 3 on CamVid",
        "tdc_camvid_small.py",
        _THREE_FOLDS,
        {
            "labels_only": Row(_LABELS_ONLY),
            "global": Row({"tdc.context": "none"}, folds=1),
            "context": Row({"tdc.context": "previous"}, folds=1),
            "tdc": Row({}),
            "no_teacher": Row({"tdc.teacher": False}, folds=1),
        },
    ),
    "tdc_consistency": Table(
        "TC and mVC on CamVid's dense run, after training without it",
        "tdc_camvid_small.py",
        ("1",),
        {"labels_only": Row(_DENSE_RUN | _LABELS_ONLY), "tdc": Row(_DENSE_RUN)},
        scores=("miou", "tc", "mvc8", "mvc16"),
    ),
    "methods": Table(
        "TDC, CARD and the methods that they are compared with, on CamVid with PSPNet-18",
        "tdc_camvid_small.py",
        ("ifr",),
        _COMPARED,
        shared={"train.steps": 2000},
    ),
    "method_costs": Table(
        "Their step time and peak memory, from runs short enough to have a core to themselves",
        "tdc_camvid_small.py",
        ("ifr",),
        _COMPARED,
        scores=("step_milliseconds", "peak_megabytes"),
        shared={"train.steps": 30, "train.supervised_steps": 0, "train.log_every": 5, "eval.limit": 1},
    ),
    "quick": Table(
        "The preset quick on IFR's five CamVid splits",
        "quick",
        ("ifr", "ifr_1-16", "ifr_1-8", "ifr_1-4", "ifr_1-2"),
        {"quick": Row({})},
        folds_are_alike=False,
    ),
    "best": Table("The preset best on IFR's 15 CamVid labels", "best", ("ifr",), {"best": Row({})}),
    "frozen_camvid": Table(
        "The methods on a frozen DINOv2, on CamVid",
        "quick",
        _THREE_FOLDS,
        _FROZEN_METHODS
        | {
            "card": Row({"method": "card"}, folds=1),
            "tdc": Row({"method": "tdc", "tdc.teacher": True, "tdc.weight": 0.5}, folds=1),
        },
        shared=_UNCACHED | _CAMVID,
    ),
    "frozen_voc": Table(
        "The same on VOC", "quick", ("0", "1", "2"), _FROZEN_METHODS, shared=_UNCACHED | _VOC
    ),
    "fine_tuned": Table(
        "The methods on a fine-tuned DINOv2, on CamVid", "best", ("ifr",), _METHODS, shared=_SMALL_CROPS
    ),
    "card_full": Table(
        "CARD on CamVid, at the paper's length",
        "card_voc.py",
        ("ifr",),
        {"labels_only": Row(_LABELS_ONLY), "card": Row({})},
        shared={"data.name": "camvid", "model.backbone": "resnet18"},
    ),
    "tdc_full": Table(
        "TDC on CamVid, as published",
        "tdc_camvid.py",
        ("ifr",),
        {"labels_only": Row(_LABELS_ONLY), "tdc": Row({})},
    ),
}
