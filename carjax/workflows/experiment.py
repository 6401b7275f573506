"""Everything about a run that is settled, and can be refused, before anything is written."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax

from carjax.config import Settings, VideoSettings
from carjax.methods import METHODS, Method
from carjax.methods.propagation import PROPAGATIONS
from carjax.networks.segmenter import BACKBONES, Architecture
from carjax.schema import choose
from carjax.training.feed import Feed
from carjax.workflows.scoring import scorable, warn_if_trained_on
from data_pipelines.checks import check_partition
from data_pipelines.clips import NoClips
from data_pipelines.dataset import Dataset, Record, even_sample
from data_pipelines.errors import UserError
from data_pipelines.sources import open_dataset
from data_pipelines.splits import Partition, partition, select, training_on

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Experiment:
    method: Method
    dataset: Dataset
    records: Partition
    feed: Feed
    split: str
    scored: Sequence[Record]
    scorable: Sequence[Record]
    """Those of `scored` that have the earlier frames which a video model needs, or else all."""

    @property
    def settings(self) -> Settings:
        return self.method.settings

    @classmethod
    def of(cls, settings: Settings, dataset: Dataset, records: Partition) -> "Experiment":
        _check_combinations(settings, len(dataset.classes))
        method = _method(_resolve(settings, records), dataset, records)
        try:
            feed = Feed.of(method, dataset, records)
        except NoClips:
            if not method.clips_are_optional:
                raise
            return cls.of(replace(settings, data=replace(settings.data, clip_frames=1)), dataset, records)
        split, scored = _scored_records(settings, dataset, records)
        check_partition(records, scored)
        return cls(method, dataset, records, feed, split, scored, _scorable(settings, dataset, scored))


def open_data(settings: Settings) -> tuple[Dataset, Partition]:
    data = settings.data
    dataset = training_on(open_dataset(data.root, data.name), data.split)
    return dataset, partition(dataset, data.labeled, data.fold)


def _check_combinations(settings: Settings, classes: int) -> None:
    model, data, cache = settings.model, settings.data, settings.cache
    choose(BACKBONES, "model.backbone", model.backbone)
    is_dinov2 = Architecture(model.backbone, classes).is_transformer
    if model.head == "dpt" and not is_dinov2:
        raise UserError("model.head is dpt, which needs DINOv2. Change it, or model.backbone.")
    video, defaults = settings.video, VideoSettings()
    if video.model == "none" and (video.key_model or video.flow != defaults.flow):
        raise UserError("video.key_model and video.flow need a video.model. Set it to accel, dff or davss.")
    if video.model != "accel" and video.update_model:
        raise UserError(
            "video.update_model is Accel's light branch. Set video.model to accel, or leave it out."
        )
    if video.model == "accel" and not video.update_model:
        choose(BACKBONES, "video.update_backbone", video.update_backbone)
        if (model.head == "dpt" or cache.enabled) and not Architecture(
            video.update_backbone, 1
        ).is_transformer:
            raise UserError(
                "Accel's light branch shares model.head and cache.enabled, which here need DINOv2. Change "
                "video.update_backbone, or give a trained video.update_model."
            )
    if video.model != "none" and data.resize < 1:
        raise UserError("A video model reads whole frames. Set data.resize to 1.")
    if settings.fine_tune.steps and (not model.frozen or video.model != "none"):
        raise UserError(
            "fine_tune.steps, which the preset best sets, needs model.frozen and no video.model. "
            "Set fine_tune.steps to 0, or change those."
        )
    if cache.enabled and not (is_dinov2 and model.frozen):
        raise UserError("cache.enabled needs a DINOv2 backbone and model.frozen. Set those, or turn it off.")
    if cache.enabled and any(
        crop % model.patch_size or view % model.patch_size or crop > view
        for crop, view in zip(data.crop, cache.view, strict=True)
    ):
        raise UserError(
            f"Cached crops are whole patches. Make data.crop {data.crop} and cache.view {cache.view} "
            f"multiples of model.patch_size ({model.patch_size}), and the first no larger than the second."
        )


def _resolve(settings: Settings, records: Partition) -> Settings:
    """Settles what depends on the data and on the devices."""
    train = settings.train
    for name, size in settings.batch_sizes.items():
        if size % jax.device_count():
            raise UserError(f"{name} is {size}. Make it a multiple of the {jax.device_count()} devices.")
    if settings.data.name == "scenes" and settings.data.root != Settings().data.root:
        _log.warning("data.name is scenes, which are generated, so data.root is not used.")
    if not train.steps:
        images = len(records.unlabeled or records.labeled)
        train = replace(train, steps=train.supervised_steps + -(-train.epochs * images // train.batch_size))
    return replace(settings, train=train)


def _method(settings: Settings, dataset: Dataset, records: Partition) -> Method:
    method = choose(METHODS, "method", settings.method)(settings, len(dataset.classes))
    if settings.video.model != "none":
        return PROPAGATIONS[settings.video.model](settings, len(dataset.classes))
    if not records.unlabeled and any(stage.reads_unlabeled_stills for stage in method.stages()):
        _log.warning("Every image is labelled (data.labeled), so the method is `supervised`.")
        return _method(replace(settings, method="supervised"), dataset, records)
    if not (last := method.schedule()[-1]).steps:
        _log.warning(f"train.supervised_steps leaves none of train.steps for {last.name}.")
    return method


def _scored_records(settings: Settings, dataset: Dataset, records: Partition) -> tuple[str, Sequence[Record]]:
    split = dataset.scored_split if settings.eval.split == "default" else settings.eval.split
    if settings.eval.split == "default" and not dataset.splits[split]:
        return split, ()
    scored: Sequence[Record] = select({**dataset.splits, "hidden": records.hidden}, split, "eval.split")
    scored = [record for record in scored if record.read_mask is not None]
    warn_if_trained_on(dataset, split, scored)
    return split, even_sample(scored, settings.eval.limit or len(scored))


def _scorable(settings: Settings, dataset: Dataset, scored: Sequence[Record]) -> Sequence[Record]:
    if settings.video.model == "none" or not scored:
        return scored
    return [history.record for history in scorable(dataset, scored, settings.video.key_interval - 1)]
