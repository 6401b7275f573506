"""What every side of the speed benchmark trains on."""

from collections.abc import Generator
from typing import Any

from carjax.config import Settings
from data_pipelines.crops import Cropping
from data_pipelines.loader import train_batches
from data_pipelines.sources import open_dataset
from data_pipelines.splits import partition

Batch = dict[str, Any]

RESIDUAL_GAIN = 0.25
"""The first scale of each block's last norm. At 1, every block of a random teacher doubles the variance."""


class Workload:
    def __init__(self, settings: Settings):
        dataset = open_dataset(settings.data.root, settings.data.name)
        self.settings, self.classes = settings, len(dataset.classes)
        self._records = partition(dataset, settings.data.labeled, settings.data.fold)

    def batches(self) -> Generator[Batch, None, None]:
        settings, streams = self.settings, {"unlabeled": self._records.unlabeled}
        if settings.train.labeled_weight:
            streams["labeled"] = self._records.labeled
        return train_batches(
            streams,
            cropping=Cropping(settings.data.crop, settings.data.scales),
            batch_size=settings.train.batch_size,
            seed=settings.seed,
            start_step=0,
        )
