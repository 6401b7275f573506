"""The streams that a method's stages ask for, and their batches."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, cast

from carjax import hosts
from carjax.config import Settings
from carjax.methods.base import Method, Stage
from data_pipelines.clips import Overlap, Source, Streams, training_clips
from data_pipelines.crops import Cropping, Example
from data_pipelines.dataset import Dataset
from data_pipelines.histories import histories, labeled_clips, with_earlier_frames
from data_pipelines.loader import train_batches
from data_pipelines.splits import Partition


class _WantsHistories(Protocol):
    """What a method that asks for the stream `histories` says about it."""

    frames: int
    reach: int


@dataclass(frozen=True)
class Feed:
    settings: Settings
    streams: Streams
    cropping: Cropping

    @classmethod
    def of(cls, method: Method, dataset: Dataset, records: Partition) -> "Feed":
        settings, data = method.settings, method.settings.data
        streams: dict[str, Sequence[Source]] = {"labeled": records.labeled, "unlabeled": records.unlabeled}
        wanted = {name for stage in method.stages() for name in stage.streams}
        if wanted & {"clips", "labeled_clips"}:
            streams["clips"] = clips = training_clips(
                dataset, frames=method.clip_frames, span=data.clip_span, max_gap=data.clip_gap
            )
        if "labeled_clips" in wanted:
            streams["labeled_clips"] = labeled_clips(records.labeled, clips)
        if "overlaps" in wanted:
            streams["overlaps"] = [Overlap(record.name, record) for record in records.unlabeled]
        if "histories" not in wanted:
            return cls(
                settings,
                streams,
                Cropping(data.crop, data.scales, max_class_share=data.max_class_share, resize=data.resize),
            )
        clip = cast(_WantsHistories, method)
        found = histories(dataset, records.labeled, among=dataset.train, reach=clip.reach, length=clip.frames)
        streams["histories"] = with_earlier_frames(dataset, found, 1, "to train on")
        return cls(
            settings, streams, Cropping(data.crop, data.scales, flip=False, flow=settings.video.flow == "dis")
        )

    def batches(self, stage: Stage, start_step: int) -> Generator[dict[str, Example], None, None]:
        """This host's rows of each batch, without end. Close it when done."""
        tune = self.settings.fine_tune
        return train_batches(
            {name: self.streams[name] for name in stage.streams},
            cropping=replace(self.cropping, size=tune.crop) if stage.fine_tunes else self.cropping,
            batch_size=(tune if stage.fine_tunes else self.settings.train).batch_size,
            seed=self.settings.seed,
            start_step=start_step,
            shard_index=hosts.index(),
            shard_count=hosts.count(),
        )
