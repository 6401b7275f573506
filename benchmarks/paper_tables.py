"""The tables of CARD (Wang et al., IJCAI 2022) and TDC (Zhuang et al., CVPR 2024), cell by cell.

The figures are the papers'. CARD's rows for other people's methods are quoted from those, and are left out.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from benchmarks.tables import Changes, Run


def name_of(run: Run) -> str:
    """Tables that need the same run share it."""
    changes = (f"{key.rpartition('.')[2]}={value}" for key, value in sorted(run.changes.items()))
    return re.sub("[/:]", "-", "-".join([run.config.replace(".py", ""), *changes, run.fold]))


class Cell(NamedTuple):
    published: float
    runs: tuple[Run, ...]


class PaperTable(NamedTuple):
    about: str
    rows: Mapping[str, Mapping[str, Cell]]
    score: str = "miou"

    @property
    def runs(self) -> dict[str, Run]:
        return {name_of(run): run for row in self.rows.values() for cell in row.values() for run in cell.runs}


_SHARES = ("1/30", "1/16", "1/8", "1/4", "1/2")
_SUPERVISED = {"method": "supervised"}
_METHODS = {"Supervised": "supervised", "CCT": "cct", "CAC": "cac", "CPS": "cps", "IFR": "ifr", "TDC": "tdc"}


def _card(dataset: str, labeled: str, changes: Changes, published: float) -> Cell:
    """The mean of three folds. With every label there is one run, on labels alone."""
    changes = {"data.labeled": labeled, **(_SUPERVISED if labeled == "all" else changes)}
    folds = "0" if labeled == "all" else "012"
    return Cell(published, tuple(Run(f"card_{dataset}.py:paper", changes, fold) for fold in folds))


def _card_rows(
    dataset: str, labels: tuple[str, ...], *figures: tuple[float, ...]
) -> dict[str, dict[str, Cell]]:
    return {
        row: {labeled: _card(dataset, labeled, changes, x) for labeled, x in zip(labels, own, strict=True)}
        for (row, changes), own in zip({"Supervised": _SUPERVISED, "CARD": {}}.items(), figures, strict=True)
    }


def _video(dataset: str, model: str, row: str, share: str, published: float) -> Cell:
    changes: dict[str, object] = {"method": _METHODS[row]}
    if row != "TDC":  # Only TDC's head lacks its ReLUs.
        changes["model.head_relu"] = True
    if (dataset, row) == ("cityscapes", "CPS"):
        changes["cps.weight"] = 6.0
    if (dataset, model, share) == ("cityscapes", "accel", "1/30"):
        changes["eval.video"] = True
    return Cell(published, (Run(f"tdc_{dataset}.py:{model}", changes, f"ifr_{share.replace('/', '-')}"),))


def _accel_rows(dataset: str, *figures: tuple[float, ...]) -> dict[str, dict[str, Cell]]:
    return {
        row: {share: _video(dataset, "accel", row, share, x) for share, x in zip(_SHARES, own, strict=True)}
        for row, own in zip(_METHODS, figures, strict=True)
    }


def _ablation(setting: str, figures: Mapping[object, float], default: object) -> dict[str, dict[str, Cell]]:
    """PSPNet-18 on Cityscapes with 1/30 of the labels, after the baseline."""

    def row(changes: Changes, published: float) -> dict[str, Cell]:
        return {"1/30": Cell(published, (Run("tdc_cityscapes.py", changes, "ifr_1-30"),))}

    return {"Supervised": row(_SUPERVISED, 43.68)} | {
        f"{setting}={value}": row({} if value == default else {setting: value}, x)
        for value, x in figures.items()
    }


_CARD_ABLATION: dict[str, tuple[Changes, float]] = {
    "Supervised": (_SUPERVISED, 56.25),
    "Self-training": ({"method": "self_training", "self_training.weighted_loss": False}, 59.91),
    "+ weighted loss": ({"method": "self_training"}, 63.13),
    "+ the encoder's relation": ({"card.relation": "encoder", "card.progressive": False}, 57.90),
    "+ CARNet": ({"card.progressive": False}, 70.45),
    "+ progressive": ({}, 70.95),
}
_VIDEO_MODELS = {"dff": (44.19, 49.97, 52.63), "accel": (45.73, 52.86, 55.81), "davss": (46.51, 51.97, 55.25)}

PAPER_TABLES = {
    "card1": PaperTable(
        "VOC, DeepLabv2 from COCO weights",
        _card_rows(
            "voc",
            ("1/100", "1/50", "1/20", "1/8", "all"),
            (48.45, 55.29, 62.78, 67.95, 74.50),
            (65.08, 70.94, 72.94, 74.07, 74.50),
        ),
    ),
    "card2": PaperTable(
        "Cityscapes, DeepLabv2 from ImageNet weights",
        _card_rows(
            "cityscapes",
            ("100", "372", "744", "all"),
            (46.85, 59.05, 62.02, 66.82),
            (55.63, 65.10, 66.45, 66.82),
        ),
    ),
    "card3": PaperTable(
        "VOC, CARD's parts",
        {row: {"1/50": _card("voc", "1/50", *own)} for row, own in _CARD_ABLATION.items()},
    ),
    "tdc1": PaperTable(
        "Cityscapes, Accel",
        _accel_rows(
            "cityscapes",
            (45.73, 52.10, 57.12, 60.55, 62.83),
            (48.05, 53.25, 58.88, 62.00, 64.02),
            (48.83, 54.56, 58.55, 62.78, 63.87),
            (48.97, 54.69, 58.97, 62.43, 63.74),
            (52.86, 56.39, 60.08, 63.45, 64.53),
            (55.81, 60.97, 63.12, 65.83, 66.67),
        ),
    ),
    "tdc2": PaperTable(
        "CamVid, Accel",
        _accel_rows(
            "camvid",
            (42.37, 47.57, 50.78, 56.40, 59.37),
            (47.09, 52.45, 54.50, 58.69, 61.58),
            (46.85, 52.16, 54.03, 59.67, 63.17),
            (46.05, 52.04, 55.30, 59.02, 62.49),
            (49.50, 53.71, 57.37, 61.27, 63.86),
            (50.95, 55.36, 59.88, 62.63, 64.59),
        ),
    ),
    "tdc3": PaperTable(
        "Cityscapes, TDC's parts",
        _ablation("tdc.context", {"none": 46.78, "previous": 50.14, "both": 51.29}, "both"),
    ),
    "tdc4": PaperTable(
        "Cityscapes, the loss's weight",
        _ablation("tdc.weight", {0.05: 46.87, 0.1: 49.62, 0.2: 51.29, 0.5: 50.74, 1.0: 48.54}, 0.2),
    ),
    "tdc5": PaperTable(
        "Cityscapes, frames in a clip",
        _ablation("data.clip_frames", {1: 46.87, 2: 49.24, 3: 50.18, 5: 51.29, 7: 50.93, 10: 50.64}, 5),
    ),
    "tdc6": PaperTable(
        "Cityscapes, three video models",
        {
            model: {
                method: _video("cityscapes", model, method, "1/30", x)
                for method, x in zip(("Supervised", "IFR", "TDC"), figures, strict=True)
            }
            for model, figures in _VIDEO_MODELS.items()
        },
    ),
    "tdc7": PaperTable(
        "Cityscapes, Accel's temporal consistency",
        {
            row: {"1/30": _video("cityscapes", "accel", row, "1/30", x)}
            for row, x in zip(_METHODS, (70.04, 71.43, 71.47, 70.74, 73.88, 75.38), strict=True)
        },
        score="tc",
    ),
}
