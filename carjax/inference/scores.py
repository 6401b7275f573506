"""Scores from one confusion matrix over a whole set."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from data_pipelines.dataset import Classes, Mask


def confusion_matrix(truth: Mask, prediction: Mask, classes: int) -> np.ndarray:
    """Pixel counts by true class (rows) and predicted class (columns). An ignored truth counts nowhere."""
    scored = truth < classes
    pairs = truth[scored].astype(np.intp) * classes + prediction[scored]
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


@dataclass(frozen=True)
class Scores:
    """In percent. A class that no scored mask shows has no IoU, and stays out of the mean."""

    classes: Classes
    confusion: np.ndarray

    @classmethod
    def of(cls, classes: Classes, truths_and_predictions: Iterable[tuple[Mask, Mask]]) -> "Scores":
        confusion = np.zeros((len(classes),) * 2, np.int64)
        for truth, prediction in truths_and_predictions:
            confusion += confusion_matrix(truth, prediction, len(classes))
        return cls(classes, confusion)

    @property
    def per_class_iou(self) -> dict[str, float | None]:
        hits, true, predicted = self.confusion.diagonal(), self.confusion.sum(1), self.confusion.sum(0)
        return {
            name: float(100 * hits[i] / (true[i] + predicted[i] - hits[i])) if true[i] else None
            for i, name in enumerate(self.classes.names)
        }

    @property
    def miou(self) -> float | None:
        present = [iou for iou in self.per_class_iou.values() if iou is not None]
        return sum(present) / len(present) if present else None

    @property
    def pixel_accuracy(self) -> float | None:
        return float(100 * self.confusion.trace() / self.confusion.sum()) if self.confusion.any() else None

    def to_json(self) -> dict[str, Any]:
        return {
            "miou": self.miou,
            "pixel_accuracy": self.pixel_accuracy,
            "per_class_iou": self.per_class_iou,
            "confusion": self.confusion.tolist(),
        }
