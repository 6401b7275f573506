import pickle
import shutil

import cv2
import numpy as np
import pytest
import scipy.io

from data_pipelines.dataset import IGNORE
from data_pipelines.errors import UserError
from data_pipelines.sources import camvid, open_dataset, voc
from data_pipelines.splits import partition

PICTURE = np.random.default_rng(0).integers(256, size=(4, 8, 3), dtype=np.uint8)
CAMVID_FRAMES = {
    "train": ["0001TP_008520", "0006R0_f00930", "0016E5_07920", "0016E5_08190"],
    "val": ["0016E5_07959", "0016E5_08159"],
    "test": ["0001TP_008550", "Seq05VD_f00000"],
}


def filled(value):
    return np.full((4, 8), value, np.uint8)


def names(records):
    return [record.name for record in records]


def first_pixels(records):
    return {record.name: record.read()[1][0, 0] for record in records}


@pytest.fixture
def voc_folder(tmp_path, save):
    """VOC has masks of 1 for a and b (train) and v (val). Only SBD has masks for s and t."""
    folder = tmp_path / "data/voc/VOCdevkit/VOC2012"
    for name in "abvstx":
        save(folder / f"JPEGImages/{name}.jpg", PICTURE)
    for name in "abv":
        save(folder / f"SegmentationClass/{name}.png", filled(1))
    (folder / "ImageSets/Segmentation").mkdir(parents=True)
    (folder / "ImageSets/Segmentation/train.txt").write_text("b\na\n")
    (folder / "ImageSets/Segmentation/val.txt").write_text("v\n")
    return folder


def write_sbd(folder):
    dataset = folder / "benchmark_RELEASE/dataset"
    (dataset / "cls").mkdir(parents=True)
    (dataset / "train.txt").write_text("a\nv\ns\n")
    (dataset / "val.txt").write_text("t\n")
    for name in "avst":
        fields = {"Boundaries": np.zeros(1), "Segmentation": filled(2), "CategoriesPresent": [2]}
        scipy.io.savemat(dataset / f"cls/{name}.mat", {"GTcls": fields}, do_compression=True)
    return dataset


@pytest.fixture
def segnet_folder(tmp_path, save):
    folder = tmp_path / "data/SegNet-Tutorial/CamVid"
    for split, frames in CAMVID_FRAMES.items():
        for name in frames:
            save(folder / split / f"{name}.png", PICTURE)
            save(folder / f"{split}annot/{name}.png", filled([0, 1, 2, 3, 8, 9, 10, 11]))
    return folder


@pytest.mark.parametrize(
    "root", ["~/data", "~/data/voc", "~/data/voc/VOCdevkit", "~/data/voc/VOCdevkit/VOC2012"]
)
def test_plain_voc_opens_from_any_level_and_says_so(voc_folder, tmp_path, monkeypatch, caplog, root):
    monkeypatch.setenv("HOME", str(tmp_path))
    (voc_folder.parent / "VOC2007/ImageSets/Segmentation").mkdir(parents=True)
    dataset = open_dataset(root)
    assert names(dataset.train) == ["a", "b"]
    assert names(dataset.splits[dataset.scored_split]) == ["v"]
    assert "no SBD masks" in caplog.text


@pytest.mark.parametrize("place", [".", "..", "../.."])
@pytest.mark.parametrize("form", ["mat", "png"])
def test_sbd_adds_training_images_but_never_touches_val(voc_folder, save, place, form):
    if form == "mat":
        write_sbd(voc_folder / place)
    else:
        for name in "abvst":
            save(voc_folder / place / f"SegmentationClassAug/{name}.png", filled(2))
    dataset = pickle.loads(pickle.dumps(open_dataset(str(voc_folder))))
    assert first_pixels(dataset.train) == {"a": 1, "b": 1, "s": 2, "t": 2}
    assert first_pixels(dataset.splits["val"]) == {"v": 1}


@pytest.mark.parametrize("kept", [0, 0.3, 0.9])
def test_a_truncated_mat_file_is_named(voc_folder, kept):
    path = write_sbd(voc_folder) / "cls/t.mat"
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=r"t\.mat"):
        open_dataset(str(voc_folder)).train[-1].read()


@pytest.mark.parametrize(
    "lost", ["JPEGImages/s.jpg", "SegmentationClass/v.png", "benchmark_RELEASE/dataset/cls/t.mat"]
)
def test_a_listed_voc_file_must_exist(voc_folder, lost):
    write_sbd(voc_folder)
    path = voc_folder / lost
    path.unlink()
    with pytest.raises(UserError, match=rf"{path.parent.name} has no file for {path.stem}\."):
        open_dataset(str(voc_folder))


def test_voc_colours():
    colors = dict(zip(voc.CLASSES.names, voc.CLASSES.colors, strict=True))
    assert (colors["person"], colors["tvmonitor"]) == ((192, 128, 128), (0, 64, 128))


@pytest.mark.parametrize("folders", [(".", "."), ("leftImg8bit_trainvaltest", "gtFine_trainvaltest")])
def test_cityscapes_is_mapped_and_halved(tmp_path, save, folders):
    label_ids = filled([7, 1, 33, 1, 0, 1, 26, 1])
    label_ids[1::2] = 8
    for split, city in [("train", "aachen"), ("train", "ulm"), ("val", "lindau")]:
        stem = f"{split}/{city}/{city}_000002_000019"
        save(tmp_path / folders[0] / f"leftImg8bit/{stem}_leftImg8bit.png", PICTURE)
        save(tmp_path / folders[1] / f"gtFine/{stem}_gtFine_labelIds.png", label_ids)
        save(tmp_path / folders[1] / f"gtFine/{stem}_gtFine_color.png", PICTURE)
    dataset = open_dataset(str(tmp_path))
    (record,) = dataset.splits[dataset.scored_split]
    image, mask = record.read()
    assert (dataset.resolution, len(dataset.classes)) == ("half", 19)
    assert (record.video, record.frame) == ("lindau_000002_000019", 19)
    np.testing.assert_allclose(image, PICTURE.reshape(2, 2, 4, 2, 3).mean(axis=(1, 3)), atol=0.5)
    np.testing.assert_array_equal(mask, [[0, 18, IGNORE, 13]] * 2)

    name = "ulm_000002_000019"
    pair = f"leftImg8bit/train/ulm/{name}_leftImg8bit.png gtFine/train/ulm/{name}_gtFine_labelTrainIds.png"
    for line in (f"ulm/{name}", pair):
        (tmp_path / "list.txt").write_text(line)
        assert names(partition(dataset, str(tmp_path / "list.txt"), 0).labeled) == [name]

    shutil.rmtree(tmp_path / folders[1] / "gtFine")
    with pytest.raises(UserError, match=r"no gtFine/train.*gtFine_trainvaltest\.zip"):
        open_dataset(str(tmp_path))


def test_camvid_in_segnets_layout(segnet_folder, tmp_path):
    dataset = open_dataset(str(tmp_path / "data"))
    assert names(dataset.train) == sorted(CAMVID_FRAMES["train"] + CAMVID_FRAMES["val"])
    assert names(dataset.splits[dataset.scored_split]) == CAMVID_FRAMES["test"]
    assert (dataset.train[1].video, dataset.train[1].frame) == ("0006R0", 930)
    np.testing.assert_array_equal(dataset.train[0].read()[1], filled([0, 1, 2, 3, 8, 9, 10, IGNORE]))

    (tmp_path / "ifr.txt").write_text("0001TP/0001TP_001860\n0006R0/0006R0_000931\n0016E5/0016E5_007960\n")
    labeled = partition(dataset, str(tmp_path / "ifr.txt"), 0).labeled
    assert names(labeled) == ["0001TP_008520", "0006R0_f00930", "0016E5_07959"]


@pytest.mark.parametrize("labels", ["LabeledApproved_full", "."])
def test_camvid_in_32_colours(tmp_path, save, labels):
    wall, lane_marking, child, void = (64, 192, 0), (128, 0, 192), (192, 128, 64), (0, 0, 0)
    colors = np.array([[wall, lane_marking], [child, void]], np.uint8)
    for frames in CAMVID_FRAMES.values():
        for name in frames:
            save(tmp_path / f"701_StillsRaw_full/{name}.png", PICTURE)
            save(tmp_path / labels / f"{name}_L.png", colors)
    dataset = open_dataset(str(tmp_path))
    assert {split: names(records) for split, records in dataset.splits.items()} == CAMVID_FRAMES
    expected = np.kron([[1, 3], [9, IGNORE]], np.ones((180, 240), int))
    np.testing.assert_array_equal(dataset.train[0].read()[1], expected)


def test_clutter_is_passed_over_and_links_are_followed(segnet_folder, tmp_path):
    for clutter in [".DS_Store", "._0001TP_008520.png", "Thumbs.db", "a.txt", "__MACOSX/0001TP_008520.png"]:
        (segnet_folder / "train" / clutter).parent.mkdir(exist_ok=True)
        (segnet_folder / "train" / clutter).write_bytes(b"\0")
    (segnet_folder / "train/0006R0_f00930.png").rename(segnet_folder / "train/0006R0_f00930.PNG")
    root = tmp_path / "mes données"
    (root / "__MACOSX/trainannot").mkdir(parents=True)
    (root / "camvid").symlink_to(segnet_folder)
    assert names(open_dataset(str(root)).splits["train"]) == CAMVID_FRAMES["train"]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("train/0001TP_008520.jpg", "both stand for 0001TP_008520"),
        ("train/0001TP_000001.png", "trainannot has no file for 0001TP_000001"),
        ("trainannot/0001TP_000001.png", "train has no file for 0001TP_000001"),
    ],
)
def test_pictures_and_masks_must_match_one_to_one(segnet_folder, save, extra, message):
    save(segnet_folder / extra, PICTURE)
    with pytest.raises(UserError, match=message):
        open_dataset(str(segnet_folder))


def test_a_folder_with_two_datasets_needs_a_name(voc_folder, segnet_folder, tmp_path):
    assert open_dataset(str(tmp_path / "data"), "camvid").name == "camvid"
    with pytest.raises(UserError, match=r"voc and camvid.*data\.root"):
        open_dataset(str(tmp_path / "data"))


@pytest.mark.parametrize("name", ["auto", "voc", "cityscapes", "camvid"])
@pytest.mark.parametrize("folder", [".", "absent"])
def test_a_missing_dataset_says_where_to_get_it(tmp_path, name, folder):
    with pytest.raises(UserError, match=r"(?s)data\.root.*http"):
        open_dataset(str(tmp_path / folder), name)


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(UserError, match=r"'pascal'.*voc"):
        open_dataset("", "pascal")


def test_real_camvid(real_data):
    dataset = open_dataset(str(real_data), "camvid")
    assert {split: len(records) for split, records in dataset.splits.items()} == {
        "train": 367,
        "val": 101,
        "test": 233,
    }
    for split, records in dataset.splits.items():
        assert {camvid.split_of(record.name) for record in records} == {split}


def test_real_voc_masks_agree_with_opencvs_view_of_their_colours(real_data):
    dataset = open_dataset(str(real_data), "voc")
    for record in dataset.train[:5]:
        (path,) = real_data.glob(f"voc/**/SegmentationClass/{record.name}.png")
        mask, colors = record.read()[1], cv2.imread(str(path))[..., ::-1]
        known = mask != IGNORE
        np.testing.assert_array_equal(np.array(dataset.classes.colors)[mask[known]], colors[known])
