"""How steady predictions are over time. Both scores are in percent, and read one frame at a time."""

from collections.abc import Iterable

import numpy as np

from carjax.inference.scores import confusion_matrix
from data_pipelines.dataset import IGNORE, Image, Mask
from data_pipelines.motion import optical_flow, warp_mask

WINDOWS = (8, 16)


def consistency(
    videos: Iterable[Iterable[tuple[Image, Mask | None, Mask]]], classes: int
) -> dict[str, float | None]:
    """`tc`, `mvc8` and `mvc16` of runs of consecutive frames, each frame as (picture, truth, prediction).

    TC (Liu et al., 2020) warps each prediction back to the frame before, and takes the mean IoU between the
    two. mVC (Miao et al., 2021) takes each window of frames that all have masks, and of the pixels whose
    truth stays the same, the share whose prediction does too. A score with nothing to read is None.
    """
    confusion = np.zeros((classes, classes), np.int64)
    shares: dict[int, list[float]] = {window: [] for window in WINDOWS}
    for frames in videos:
        last, true_streak, predicted_streak = None, _Streak(), _Streak()
        for image, truth, prediction in frames:
            if last is not None and last[0].shape == image.shape:
                confusion += confusion_matrix(
                    last[1], warp_mask(prediction, optical_flow(last[0], image)), classes
                )
            last = image, prediction
            truth = np.full_like(prediction, IGNORE) if truth is None else truth
            true_lengths, predicted_lengths = true_streak.add(truth), predicted_streak.add(prediction)
            for window, found in shares.items():
                if (still := (true_lengths >= window) & (truth != IGNORE)).any():
                    found.append(np.mean(predicted_lengths[still] >= window))
    unions = confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
    scores = {"tc": confusion.diagonal()[unions > 0] / unions[unions > 0]} | {
        f"mvc{n}": x for n, x in shares.items()
    }
    return {name: 100 * float(np.mean(values)) if len(values) else None for name, values in scores.items()}


class _Streak:
    """For how many frames each pixel has had its label."""

    def __init__(self) -> None:
        self._labels: Mask = np.zeros(0, np.uint8)
        self._lengths: np.ndarray = np.zeros(0, np.int32)

    def add(self, labels: Mask) -> np.ndarray:
        before = self._lengths * (labels == self._labels) if labels.shape == self._labels.shape else 0
        self._labels, self._lengths = labels, before + np.ones(labels.shape, np.int32)
        return self._lengths
