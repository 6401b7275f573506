"""What every side of the speed benchmark trains on."""

from collections.abc import Generator
from typing import Any

from carjax.config import Settings
from carjax.methods import METHODS
from carjax.training.feed import Feed
from data_pipelines.sources import open_dataset
from data_pipelines.splits import partition

Batch = dict[str, Any]

RESIDUAL_GAIN = 0.25
"""The first scale of each block's last norm. At 1, every block of a random teacher doubles the variance."""


class Workload:
    """The last stage of the method, with the batches that training would give it."""

    def __init__(self, settings: Settings):
        dataset = open_dataset(settings.data.root, settings.data.name)
        self.settings, self.classes = settings, len(dataset.classes)
        self.method = METHODS[settings.method](settings, self.classes)
        self.stage = self.method.stages()[-1]
        records = partition(dataset, settings.data.labeled, settings.data.fold)
        self._feed = Feed.of(self.method, dataset, records)

    def batches(self) -> Generator[Batch, None, None]:
        return self._feed.batches(self.stage, start_step=0)
