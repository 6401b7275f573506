from contextlib import closing

import pytest

from benchmarks.programs import crop_shapes
from carjax.config import Settings
from carjax.workflows.experiment import Experiment, open_data
from tests import tiny


def first_batch(method):
    settings = Settings.of(tiny.config(method=method))
    experiment = Experiment.of(settings, *open_data(settings))
    with closing(experiment.feed.batches(experiment.method.stages()[-1], 0)) as batches:
        return experiment, next(batches)


@pytest.mark.parametrize("method", ["ifr", "cac"])
def test_batches_have_the_shapes_that_the_methods_are_traced_with(method):
    def shapes(crops):
        return {key: (x.shape, x.dtype) for key, x in crops.items()}

    experiment, batch = first_batch(method)
    for stream, crops in batch.items():
        assert shapes(crops) == shapes(crop_shapes(experiment.method, stream))


def test_ifr_pairs_each_labelled_frame_with_the_others_of_its_video_and_without_their_masks():
    experiment, batch = first_batch("ifr")
    assert batch["clips"]["image"].shape[1] == 2 != experiment.settings.data.clip_frames
    for clip, record in zip(
        experiment.feed.streams["labeled_clips"], experiment.records.labeled, strict=True
    ):
        assert clip.record == record
        assert {(x.video, x.read_mask) for x in clip.candidates} == {(record.video, None)}
        assert {x.frame for x in clip.candidates} == set(range(8)) - {record.frame}
