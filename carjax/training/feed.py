"""The streams that a method's stages ask for, and their batches."""

from collections.abc import Generator
from dataclasses import dataclass

from carjax.config import Settings
from carjax.methods.base import Method, Stage
from carjax.methods.propagation import Propagation
from data_pipelines.clips import Streams, training_clips
from data_pipelines.crops import Cropping, Example
from data_pipelines.dataset import Dataset
from data_pipelines.histories import histories, with_earlier_frames
from data_pipelines.loader import train_batches
from data_pipelines.splits import Partition


@dataclass(frozen=True)
class Feed:
    settings: Settings
    streams: Streams
    cropping: Cropping

    @classmethod
    def of(cls, method: Method, dataset: Dataset, records: Partition) -> "Feed":
        settings, data = method.settings, method.settings.data
        streams: Streams = {"labeled": records.labeled, "unlabeled": records.unlabeled}
        if any("clips" in stage.streams for stage in method.stages()):
            clips = training_clips(
                dataset, frames=data.clip_frames, span=data.clip_span, max_gap=data.clip_gap
            )
            streams = {**streams, "clips": clips}
        if not isinstance(method, Propagation):
            return cls(
                settings,
                streams,
                Cropping(data.crop, data.scales, max_class_share=data.max_class_share, resize=data.resize),
            )
        found = histories(
            dataset, records.labeled, among=dataset.train, reach=method.reach, length=method.frames
        )
        streams = {**streams, "histories": with_earlier_frames(dataset, found, 1, "to train on")}
        return cls(
            settings, streams, Cropping(data.crop, data.scales, flip=False, flow=settings.video.flow == "dis")
        )

    def batches(self, stage: Stage, start_step: int) -> Generator[dict[str, Example], None, None]:
        """Endless. Close it when done."""
        return train_batches(
            {name: self.streams[name] for name in stage.streams},
            cropping=self.cropping,
            batch_size=self.settings.train.batch_size,
            seed=self.settings.seed,
            start_step=start_step,
        )
