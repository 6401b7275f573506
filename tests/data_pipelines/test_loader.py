import threading
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipelines import loader
from data_pipelines.crops import Cropping
from data_pipelines.errors import UserError
from data_pipelines.images import read_image
from data_pipelines.loader import read_records, train_batches


def take(steps, streams, **options):
    defaults = {"cropping": Cropping((6, 8), (0.5, 2.0)), "batch_size": 4, "seed": 0, "start_step": 0}
    with closing(train_batches(streams, **defaults | options)) as batches:
        return list(islice(batches, steps))


@given(st.integers(1, 9), st.integers(0, 5), st.sampled_from([1, 2, 4]))
def test_a_batch_ignores_other_streams_the_start_and_the_shards(records, count, step, shard_count):
    expected = take(step + 1, {"other": records(3), "a": records(count)})[step]["a"]
    shards = [
        take(1, {"a": records(count)}, start_step=step, shard_index=index, shard_count=shard_count)[0]["a"]
        for index in range(shard_count)
    ]
    np.testing.assert_equal({key: np.concatenate([s[key] for s in shards]) for key in shards[0]}, expected)


def test_seed_stream_step_and_row_all_change_the_crop(records):
    batches = [b for seed in (0, 1) for b in take(2, {"a": records(1), "b": records(1)}, seed=seed)]
    crops = [image.tobytes() for batch in batches for stream in batch.values() for image in stream["image"]]
    assert len(set(crops)) >= len(crops) - 1 == 31


def test_each_epoch_visits_every_record_in_a_new_order(records):
    order = np.concatenate([batch["a"]["mask"][:, 0, 0] for batch in take(5, {"a": records(10)})])
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert list(order[:10]) != list(order[10:])


@pytest.mark.parametrize("cached", [True, False])
def test_decoding_stops_only_while_the_cache_has_room(records, monkeypatch, cached):
    (record,) = records(1)
    expected = take(20, {"a": [record]})
    monkeypatch.setattr(loader, "_CACHE_BYTES", 480 if cached else 479)
    read = mock.Mock(wraps=record.read_image)
    np.testing.assert_equal(take(20, {"a": [replace(record, read_image=read)]}), expected)
    assert (read.call_count < 80) == cached


def test_a_damaged_unlabelled_picture_is_blank_and_named_once(records, tmp_path, caplog):
    good, bad = (replace(record, read_mask=None) for record in records(2))
    bad = replace(bad, read_image=partial(read_image, tmp_path / "bad.jpg"))
    for batch in take(5, {"a": [good, bad]}):
        assert batch["a"]["valid"].any(axis=(1, 2)).sum() == 2
    assert sum("bad.jpg" in message for message in caplog.messages) == 1


def test_a_damaged_labelled_picture_comes_through_grain_unchanged(records, tmp_path):
    bad = replace(records(1)[0], read_image=partial(read_image, tmp_path / "bad.jpg"))
    with pytest.raises(UserError) as direct:
        bad.read()
    for run in (lambda: take(1, {"a": [bad]}), lambda: list(read_records([bad]))):
        with pytest.raises(UserError) as raised:
            run()
        assert str(raised.value) == str(direct.value)


def test_an_empty_stream_names_the_setting():
    with pytest.raises(UserError, match=r"no unlabeled images.*data\.labeled"):
        take(1, {"unlabeled": ()})


def test_closing_ends_the_threads(records):
    before = set(threading.enumerate())
    take(1, {"a": records(2)})
    for thread in set(threading.enumerate()) - before:
        thread.join(timeout=5)
        assert not thread.is_alive()


@pytest.mark.parametrize("count", [0, 30])
def test_read_records_keeps_the_order(records, count):
    pool = records(count)
    assert [(record, mask[0, 0]) for record, _, mask in read_records(pool)] == list(
        zip(pool, range(count), strict=True)
    )
