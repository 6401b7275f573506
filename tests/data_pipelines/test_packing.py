import dataclasses
import json
import socket
import subprocess
import sys
from contextlib import closing
from itertools import islice

import numpy as np
import PIL.Image
import pytest
import tensorflow_datasets as tfds
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import carjax
from carjax import cli
from data_pipelines import packing
from data_pipelines.checks import check_partition
from data_pipelines.clips import training_clips
from data_pipelines.crops import Cropping
from data_pipelines.dataset import Classes, Dataset, Record
from data_pipelines.errors import UserError
from data_pipelines.loader import train_batches
from data_pipelines.sources import open_dataset
from data_pipelines.splits import partition
from tests.disks import full_disk


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A connection was opened."))


@pytest.fixture
def folder(tmp_path, save, save_video):
    """Stills of several kinds, one of them damaged, a video file, a folder of frames, and val/."""
    root, rng = tmp_path / "data", np.random.default_rng(0)

    def noise(dtype=np.uint8, channels=(3,)):
        return rng.integers(np.iinfo(dtype).max, size=(32, 48, *channels), dtype=dtype)

    turned = PIL.Image.Exif()
    turned[0x0112] = 3
    for name in ("images/a.jpg", "images/ä b.png", "images/c.tif", "val/images/v.jpg"):
        save(root / name, noise())
    save(root / "images/turned.jpg", noise(), exif=turned)
    save(root / "images/deep.png", noise(np.uint16, ()) // 16)
    (root / "images/damaged.jpg").write_bytes(b"no picture")
    save_video(root / "videos/clip.mp4", count=12)
    for number in range(4):
        save(root / f"videos/walk/{number}.jpg", noise())
    for name in ("masks/a", "masks/turned", "masks/clip/000003", "masks/walk/2", "val/masks/v"):
        save(root / f"{name}.png", noise(channels=()) // 128 * 7)
    return root


@pytest.fixture
def pack(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "SHARD_BYTES", 10_000)
    monkeypatch.setattr("data_pipelines.sources.folder.sampling.FRAMES_PER_VIDEO", 5)
    carjax.pack(folder, tmp_path / "pack")
    return tmp_path / "pack"


def batches(root):
    dataset = open_dataset(str(root))
    records, clips = partition(dataset, "3", 1), training_clips(dataset, frames=3, span=5, max_gap=5)
    streams = {"labeled": records.labeled, "unlabeled": records.unlabeled, "clips": clips}
    cropping = Cropping((24, 24), (0.75, 1.5))
    with closing(train_batches(streams, cropping=cropping, batch_size=4, seed=0, start_step=0)) as found:
        return list(islice(found, 6))


def test_packed_and_unpacked_data_give_the_same_batches(folder, pack, caplog):
    assert len(list(pack.rglob("*-train.array_record-*"))) > 1
    assert list(pack.rglob("*-frames.array_record-*"))
    packed = batches(pack)
    assert "When it was packed" in caplog.text
    np.testing.assert_equal(packed, batches(folder))


def test_all_else_about_the_dataset_is_kept(folder, pack):
    def listed(records):
        return [(x.name, x.video, x.frame, x.read_mask is None) for x in records]

    def about(root):
        dataset = open_dataset(str(root))
        return dataclasses.replace(
            dataset,
            train=listed(dataset.train),
            splits={name: listed(records) for name, records in dataset.splits.items()},
            list_frames=listed(dataset.list_frames()),
            notes=dataset.notes[-1],
        )

    assert about(pack) == about(folder)
    assert (about(pack).white_level, about(pack).classes.values) == (4095, (0, 7))


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.tuples(st.integers(1, 9), st.integers(1, 9)).flatmap(lambda x: arrays(np.uint8, (*x, 4))))
def test_any_pixels_read_back(tmp_path_factory, pixels):
    records = (Record("x", lambda: pixels[..., :3], lambda: pixels[..., 3]),)
    root = tmp_path_factory.mktemp("pack")
    packing.write_pack(
        Dataset("x", Classes(("a",), ((0, 0, 0),)), records, {"train": records}, "train"), root
    )
    np.testing.assert_equal(open_dataset(str(root)).train[0].read(), records[0].read())


def test_tfds_reads_it_by_name_and_a_jpeg_keeps_its_bytes(folder, pack):
    options = {"split": "val", "data_dir": pack, "download": False}
    [example] = tfds.data_source("carjax_pack", **options)
    image, mask = open_dataset(str(folder)).splits["val"][0].read()
    np.testing.assert_array_equal(example["mask"][..., 0], mask)
    np.testing.assert_allclose(example["image"].astype(int), image, atol=2)
    [shard] = pack.rglob("*-val.array_record-*")
    assert (folder / "val/images/v.jpg").read_bytes() in shard.read_bytes()


def test_the_commands_need_no_tensorflow(folder, tmp_path):
    program = (
        "import sys; from carjax import cli; cli.run(['pack', sys.argv[1], '--out', sys.argv[2]]); "
        "cli.run(['check', sys.argv[2]]); assert 'tensorflow' not in sys.modules"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, folder, tmp_path / "out"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "is ready for training" in done.stdout


def test_it_writes_over_nothing(folder, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.run(["pack", str(folder), "--out", str(folder)])
    assert "already exists" in capsys.readouterr().err


def test_a_full_disk_leaves_nothing(folder, tmp_path):
    with full_disk(5000), pytest.raises(UserError, match="cannot be written"):
        carjax.pack(folder, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize("harm", ["remove", "cut", "flip"])
def test_a_damaged_shard_is_never_skipped(pack, harm):
    for shard in pack.rglob("*-frames.array_record-*"):
        content = shard.read_bytes()
        shard.write_bytes(content[:200] if harm == "cut" else content[:300] + bytes(50) + content[350:])
        if harm == "remove":
            shard.unlink()
    dataset = open_dataset(str(pack))
    check_partition(partition(dataset, "all", 0))
    with pytest.raises(UserError, match=r"The split frames in .* cannot be read"):
        batches(pack)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99}, "newer than this carjax"), ({"splits": {}}, "is damaged")],
)
def test_a_newer_or_damaged_index_is_refused(pack, change, message):
    index = pack / "carjax_pack.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | change))
    with pytest.raises(UserError, match=message):
        open_dataset(str(pack))


def test_a_config_for_another_dataset_is_refused(pack):
    with pytest.raises(UserError, match="packed as folder, but voc is needed"):
        open_dataset(str(pack), "voc")


def test_packing_a_pack_changes_nothing(pack, tmp_path):
    carjax.pack(pack, tmp_path / "again")
    first, second = (open_dataset(str(root)) for root in (pack, tmp_path / "again"))
    assert first.notes == second.notes
    assert first.splits["val"][0].file.read() == second.splits["val"][0].file.read()


def test_part_of_a_pack_and_masks_beside_it_are_refused(pack):
    with pytest.raises(UserError, match="lies inside packed data"):
        carjax.check(pack / "carjax_pack/1.0.0")
    (pack / "masks").mkdir()
    with pytest.raises(UserError, match="masks/ would not be read"):
        carjax.check(pack)
    (pack / "carjax_pack.json").unlink()
    with pytest.raises(UserError, match=r"without its carjax_pack\.json"):
        carjax.check(pack)
