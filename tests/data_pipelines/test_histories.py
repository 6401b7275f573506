from contextlib import closing
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipelines.crops import Cropping
from data_pipelines.dataset import Classes, Dataset, Record
from data_pipelines.errors import UserError
from data_pipelines.histories import histories, sequences, with_earlier_frames
from data_pipelines.loader import train_batches
from data_pipelines.sources import open_dataset
from data_pipelines.splits import select, training_on


def record(frame, *, labeled=True, video="a"):
    """Its picture and its mask are full of the frame's number."""
    image, mask = (partial(np.full, shape, frame, np.uint8) for shape in ((20, 24, 3), (20, 24)))
    return Record(f"{video}{frame}", image, mask if labeled else None, video, frame)


def film(train, val=(), unlabeled=()):
    splits = {"train": tuple(map(record, train)), "val": tuple(map(record, val))}
    frames = [record(frame, labeled=False) for frame in unlabeled]
    return Dataset("film", Classes((), ()), splits["train"], splits, "val", list_frames=lambda: frames)


def earlier(dataset, records, **options):
    return [[frame.frame for frame in each.candidates] for each in histories(dataset, records, **options)]


@given(st.sets(st.integers(0, 28)))
def test_a_history_stops_at_the_first_missing_frame(present):
    dataset = film([29], unlabeled=present | {30})
    [found] = earlier(dataset, dataset.train, reach=9)
    assert found == list(range(max({19, *(set(range(29)) - present)}) + 1, 29))


def test_a_video_keeps_its_own_step_and_stills_have_no_history():
    dataset = film([0, 30, 60, 100, 102, 104, 108])
    assert earlier(dataset, dataset.train, reach=4) == [[], [], [], [], [100], [100, 102], []]
    stills = film([0, 30, 60])
    with pytest.raises(UserError, match="None of the 3 labelled frames to score has the 4 frames"):
        with_earlier_frames(stills, histories(stills, stills.train, reach=4), 4, "to score")


def test_training_sees_no_frame_of_another_split_and_nobody_sees_a_neighbours_mask():
    dataset = film([8], val=[5], unlabeled=[3, 4, 6, 7])
    assert earlier(dataset, dataset.train, reach=9, among=dataset.train) == [[6, 7]]
    [history] = histories(dataset, dataset.train, reach=9)
    assert [(frame.frame, frame.read_mask) for frame in history.candidates] == [
        (n, None) for n in range(3, 8)
    ]


def test_short_histories_are_named(caplog):
    dataset = film([0, 1, 2])
    kept = with_earlier_frames(dataset, histories(dataset, dataset.train, reach=2), 2, "to score")
    assert [history.name for history in kept] == ["a2"]
    assert "2 of the 3" in caplog.text
    assert "a0, a1" in caplog.text


def test_a_batch_ends_with_the_labelled_frame_and_repeats_the_first_of_a_short_history():
    dataset = film([1, 2, 3, 4, 5])
    streams = {"histories": histories(dataset, dataset.train, reach=3)}
    options = {"cropping": Cropping((16, 18), flow=True), "batch_size": 5, "seed": 0, "start_step": 0}
    with closing(train_batches(streams, **options)) as batches:
        next(batches)  # This fills the cache, where a frame is both labelled and not.
        batch = next(batches)["histories"]
    frames = batch["image"][:, :, 0, 0, 0]
    assert sorted(frames.tolist()) == [[1, 1, 1, 1], [1, 1, 1, 2], [1, 1, 2, 3], [1, 2, 3, 4], [2, 3, 4, 5]]
    np.testing.assert_array_equal(batch["mask"][:, 0, 0], frames[:, -1])
    assert batch["flow"].shape == (5, 3, 4, 5, 2)


def test_a_sparse_choice_of_frames_is_no_sequence():
    dataset = film([0], val=range(10, 20))
    assert sequences(dataset, dataset.splits["val"][::2]) == []
    [run] = sequences(dataset, select(dataset.splits, "val[-4:]", "--split"))
    assert [(frame.frame, frame.read_mask is None) for frame in run] == [(n, False) for n in range(16, 20)]


@pytest.mark.parametrize("split", ["vall", "val[3]", "val[1:2:3]", "val[20:]", ""])
def test_a_wrong_split_is_refused(split):
    with pytest.raises(UserError, match=r"data\.split is"):
        training_on(film([0], val=range(10, 20)), split)


def test_camvids_dense_run(real_data):
    dataset = open_dataset(str(real_data / "camvid"))
    scored = select(dataset.splits, "val[-50:]", "--split")
    assert earlier(dataset, scored, reach=4)[0] == [8053, 8055, 8057, 8059]
    assert list(map(len, sequences(dataset, dataset.splits["val"]))) == [101]
    assert sequences(dataset, dataset.splits["test"]) == []
