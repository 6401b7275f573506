"""The runs behind each accuracy table in `docs/results.md`."""

from collections.abc import Mapping
from typing import NamedTuple

Changes = Mapping[str, object]


class Row(NamedTuple):
    changes: Changes
    folds: int | None = None
    """How many of the table's folds it runs on, if not all."""


class Table(NamedTuple):
    about: str
    config: str
    """A file in `experiments/`, or a preset."""
    folds: tuple[str, ...]
    """Each is a seed for `data.fold`, or one of IFR's lists: `ifr` for 1/30, `ifr_1-16` and so on."""
    rows: Mapping[str, Row]
    scores: tuple[str, ...] = ("miou",)

    def runs(self) -> dict[str, tuple[Changes, str]]:
        """Each run's settings and fold, by name."""
        return {
            f"{name}-{fold}": (row.changes, fold)
            for name, row in self.rows.items()
            for fold in self.folds[: row.folds]
        }


_THREE_FOLDS = ("ifr", "1", "2")
_LABELS_ONLY = {"method": "supervised"}
_DENSE_RUN = {"data.split": "train", "eval.split": "val", "eval.video": True}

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
    "quick": Table(
        "The preset quick on IFR's five CamVid splits",
        "quick",
        ("ifr", "ifr_1-16", "ifr_1-8", "ifr_1-4", "ifr_1-2"),
        {"quick": Row({})},
    ),
}
