"""Train steps, with random weights, on batches from the real loader."""

from collections.abc import Callable, Generator
from typing import Any

from ml_collections import ConfigDict

from benchmarks.speed.case import Case, Request, beside_pytorch
from benchmarks.tables import UNFROZEN
from carjax.config import Settings, with_changes
from carjax.methods import METHODS
from carjax.training.feed import Feed
from carjax.workflows.presets import FINE_TUNE_CROP, PRESETS, patch_size_for, preset_config
from data_pipelines.sources import open_dataset
from data_pipelines.splits import partition
from experiments import card_voc, tdc_camvid, unimatch_voc


def _best_preset() -> ConfigDict:
    """Its fine-tuning step on CamVid, with clips. The generated scenes are too small to fit it to."""
    patch = patch_size_for(PRESETS["best"], (360, 480))
    changes = {"data.name": "camvid", "data.crop": (patch * FINE_TUNE_CROP,) * 2, "model.patch_size": patch}
    return preset_config("best", "data", changes | UNFROZEN | {"data.clip_frames": 2})


CONFIGS: dict[str, tuple[Callable[[], ConfigDict], tuple[int, int]]] = {
    "card": (card_voc.get_config, (145, 209)),
    "tdc": (tdc_camvid.get_config, (104, 168)),
    "unimatch": (unimatch_voc.get_config, (182, 266)),
    "card_tdc": (_best_preset, (120, 184)),
}
"""Each with the crop of its small size. The large size has the config's own."""


def settings_for(method: str, request: Request) -> Settings:
    make, small_crop = CONFIGS[method]
    config = make()
    config.data.update({"root": request.data} if request.data else {"name": "scenes"})
    config.data.crop = config.data.crop if request.is_large else small_crop
    config.model.weights = "none"
    # The length only shapes the schedules.
    config.train.update(batch_size=2, steps=config.train.supervised_steps + 50_000)
    return Settings.of(with_changes(config, request.changes))


def describe(settings: Settings) -> str:
    height, width = settings.data.crop
    return f"{settings.model.backbone}, batch {settings.train.batch_size}, {height}x{width}"


def case(method: str, request: Request) -> Case:
    settings = settings_for(method, request)
    return Case(describe(settings), beside_pytorch("Step", "Step", settings))


class Workload:
    """The last stage of the method, with the batches that training would give it."""

    def __init__(self, settings: Settings):
        dataset = open_dataset(settings.data.root, settings.data.name)
        self.classes = len(dataset.classes)
        self.method = METHODS[settings.method](settings, self.classes)
        self.stage = self.method.stages()[-1]
        records = partition(dataset, settings.data.labeled, settings.data.fold)
        self._feed = Feed.of(self.method, dataset, records)

    def batches(self) -> Generator[dict[str, Any], None, None]:
        return self._feed.batches(self.stage, start_step=0)
