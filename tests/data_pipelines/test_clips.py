import shutil
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_pipelines.clips import training_clips
from data_pipelines.crops import Cropping
from data_pipelines.dataset import Classes, Dataset, Record
from data_pipelines.errors import UserError
from data_pipelines.images import read_image
from data_pipelines.loader import train_batches
from data_pipelines.sources import camvid, open_dataset

MASK = np.zeros((8, 12), np.uint8)
# Bochum's snippets touch, so only the published layout says where one ends.
SNIPPETS = [
    ("train", "aachen_000000", 19),
    ("train", "bochum_000000", 313),
    ("train", "bochum_000000", 343),
    ("val", "lindau_000000", 19),
]


def picture(frame, shape=(8, 12)):
    """Red and green tell a pixel's place, and blue the frame's number."""
    return np.dstack([*20 * np.indices(shape), np.full(shape, frame % 256)]).astype(np.uint8)


def videos(**frames):
    train = tuple(
        Record(f"{video}{frame}", partial(picture, frame), lambda: MASK, video, frame)
        for video, numbers in frames.items()
        for frame in numbers
    )
    return Dataset("films", Classes((), ()), train, {"train": train, "val": ()}, "val")


def clips_of(dataset, **options):
    return training_clips(dataset, **{"frames": 5, "span": 30, "max_gap": 30} | options)


def numbers(clips):
    return {clip.name: [record.frame for record in clip.candidates] for clip in clips}


def assert_true_frames(clips):
    for record in (record for clip in clips for record in clip.candidates):
        image, mask = record.read()
        assert mask is None
        assert image[0, 0, 2] == record.frame % 256


def take(steps, streams, **options):
    defaults = {"cropping": Cropping((6, 8), (0.5, 2.0)), "batch_size": 4, "seed": 0, "start_step": 0}
    with closing(train_batches(streams, **defaults | options)) as batches:
        return list(islice(batches, steps))


@pytest.fixture
def cityscapes(tmp_path, save):
    for split, sequence, labeled in SNIPPETS:
        stem = f"{split}/{sequence.split('_')[0]}/{sequence}"
        save(tmp_path / f"gtFine/{stem}_{labeled:06d}_gtFine_labelIds.png", MASK)
        save(tmp_path / f"leftImg8bit/{stem}_{labeled:06d}_leftImg8bit.png", picture(labeled))
        for frame in range(labeled - 19, labeled + 11):
            save(tmp_path / f"leftImg8bit_sequence/{stem}_{frame:06d}_leftImg8bit.png", picture(frame))
    return tmp_path


@pytest.mark.parametrize("stills", [True, False])
def test_a_cityscapes_clip_is_its_snippet(cityscapes, stills):
    if not stills:
        shutil.rmtree(cityscapes / "leftImg8bit")
    dataset = open_dataset(str(cityscapes))
    clips = clips_of(dataset)
    assert numbers(clips) == {
        f"{sequence}_{labeled:06d}": list(range(labeled - 19, labeled + 11))
        for _, sequence, labeled in SNIPPETS[:3]
    }
    assert_true_frames(clips)
    assert len(dataset.frames()) == 90
    assert clips[0].candidates[0].read_image().shape == dataset.splits["val"][0].read()[0].shape == (4, 6, 3)


def test_cityscapes_can_be_read_whole(cityscapes):
    dataset = open_dataset(str(cityscapes), "cityscapes_full")
    assert (dataset.name, dataset.resolution) == ("cityscapes_full", "full")
    assert dataset.frames()[0].read_image().shape[:2] == dataset.train[0].read()[1].shape == MASK.shape


def test_missing_cityscapes_frames(cityscapes):
    folder = cityscapes / "leftImg8bit_sequence/train/aachen"
    (folder / "aachen_000000_000015_leftImg8bit.png").unlink()
    clips = clips_of(open_dataset(str(cityscapes)), max_gap=1)
    assert numbers(clips)["aachen_000000_000019"] == list(range(16, 30))

    shutil.rmtree(cityscapes / "leftImg8bit")
    (folder / "aachen_000000_000019_leftImg8bit.png").unlink()
    with pytest.raises(UserError, match="no file for aachen_000000_000019"):
        open_dataset(str(cityscapes))


def test_cityscapes_stills_alone_name_the_download(cityscapes):
    shutil.rmtree(cityscapes / "leftImg8bit_sequence")
    with pytest.raises(UserError, match=r"leftImg8bit_sequence_trainvaltest\.zip"):
        clips_of(open_dataset(str(cityscapes)))


def test_decoded_camvid_is_renumbered_and_keeps_scored_frames_out(tmp_path, save):
    stills = {
        "train": ["0001TP_008520", "0006R0_f00930", "0016E5_07920"],
        "val": ["0016E5_07959"],
        "test": ["0001TP_008550", "Seq05VD_f00030"],
    }
    for split, names in stills.items():
        for name in names:
            save(tmp_path / f"{split}/{name}.png", picture(0))
            save(tmp_path / f"{split}annot/{name}.png", MASK)
    decoded = {"0001TP": (1825, 1895), "0006R0": (895, 935), "0016E5": (7885, 7965), "Seq05VD": (1, 32)}
    for video, bounds in decoded.items():
        for number in range(*bounds):
            frame = number + 6660 if video == "0001TP" else number - 1
            save(tmp_path / f"video_image_down_2x/{video}/{video}_{number:06d}.png", picture(frame))

    dataset = open_dataset(str(tmp_path))
    clips = clips_of(dataset)
    assert numbers(clips) == {r.name: list(range(r.frame - 29, r.frame + 1)) for r in dataset.train}
    assert_true_frames(clips)

    def last_frames(dataset):
        clips = clips_of(dataset, span=1000, max_gap=1000)
        return {clip.candidates[-1].video: clip.candidates[-1].frame for clip in clips}

    assert {frame.video for frame in dataset.frames()} == {"0001TP", "0006R0", "0016E5"}
    assert last_frames(dataset)["0001TP"] == 8520
    assert last_frames(replace(dataset, train=dataset.splits["train"]))["0016E5"] == 7920


@given(st.sets(st.integers(0, 40), min_size=1), st.integers(1, 6), st.integers(1, 12), st.integers(1, 5))
def test_candidates_are_consecutive_in_one_video_and_cross_no_gap(present, frames, span, max_gap):
    dataset = videos(a=present, b=range(8))
    clips = clips_of(dataset, frames=frames, span=span, max_gap=max_gap)
    for record, clip in zip(dataset.train, clips, strict=True):
        assert {(r.video, r.read_mask) for r in clip.candidates} == {(record.video, None)}
        found = [r.frame for r in clip.candidates]
        others = {r.frame for r in dataset.train if r.video == record.video} - set(found)
        assert record.frame in found
        assert all(0 < step <= max_gap for step in np.diff(found))
        assert found[-1] - found[0] < span or len(found) <= frames
        reach = max_gap if len(found) < frames else 0
        assert not any(found[0] - reach <= other <= found[-1] + reach for other in others)


def test_no_neighbours_names_the_cure(records):
    with pytest.raises(UserError, match=r"data\.clip_gap to at least 30"):
        clips_of(videos(a=[0, 30, 90]), max_gap=29)
    photos = replace(videos(), train=records(3))
    with pytest.raises(UserError, match=r"data\.clip_frames to 1"):
        clips_of(photos)
    assert len(clips_of(photos, frames=1)) == 3


def test_a_clip_is_a_sorted_subset_with_one_crop_and_flip():
    dataset = videos(a=range(12))
    streams = {"clips": clips_of(dataset), "stills": dataset.train}
    batches = take(5, streams)
    subsets, mirrored = set(), set()
    for batch in (batch["clips"] for batch in batches):
        assert {k: v.shape for k, v in batch.items()} == {"image": (4, 5, 6, 8, 3), "valid": (4, 5, 6, 8)}
        assert (batch["image"][..., :2] == batch["image"][:, :1, ..., :2]).all()
        assert (batch["valid"] == batch["valid"][:, :1]).all()
        subsets |= {tuple(clip[:, 0, 0, 2].tolist()) for clip in batch["image"]}
        mirrored |= {clip[0, 0, 0, 1] > clip[0, 0, 3, 1] for clip in batch["image"]}
    assert len(subsets) > 15
    assert all((np.diff(subset) > 0).all() for subset in subsets)
    assert mirrored == {True, False}
    np.testing.assert_equal(take(1, streams, start_step=4)[0], batches[4])


@pytest.mark.parametrize("fault", ["damaged", "resized"])
def test_short_clips_end_in_padding(tmp_path, caplog, fault):
    dataset = videos(a=range(4))
    read = partial(read_image, tmp_path / "a1.png") if fault == "damaged" else partial(picture, 1, (4, 6))
    train = tuple(replace(r, read_image=read) if r.frame == 1 else r for r in dataset.train)
    clips = clips_of(replace(dataset, train=train))
    assert "4 of the 4 clips have fewer than 5 frames" in caplog.text
    caplog.clear()
    for batch in take(3, {"a": clips}):
        assert (batch["a"]["image"][:, :3, 0, 0, 2] == [0, 2, 3]).all()
        assert (batch["a"]["valid"].any(axis=(2, 3)) == [True, True, True, False, False]).all()
    assert sum("a1" in message for message in caplog.messages) == 1


def test_a_clip_with_no_readable_frame_is_all_padding(tmp_path):
    dataset = videos(a=range(2))
    train = tuple(replace(r, read_image=partial(read_image, tmp_path / "bad.png")) for r in dataset.train)
    (batch,) = take(1, {"a": clips_of(replace(dataset, train=train))})
    np.testing.assert_array_equal(batch["a"]["valid"], np.zeros((4, 5, 6, 8), bool), strict=True)


def test_real_camvid_stills_make_clips(real_data):
    clips = clips_of(open_dataset(str(real_data), "camvid"))
    assert len(clips) == 468
    for clip in clips:
        split = camvid.split_of(clip.name)
        assert {camvid.split_of(record.name) for record in clip.candidates} == {split}
        assert len(clip.candidates) == {"train": 5, "val": 15}[split]
    found = numbers(clips)
    assert found["0006R0_f01500"] == [1440, 1470, 1500, 1530, 1560]
    assert found["0001TP_008520"] == [8400, 8430, 8460, 8490, 8520]
    assert found["0016E5_08001"] == list(range(7973, 8002, 2))
    assert take(1, {"a": clips}, batch_size=1)[0]["a"]["valid"].all()
