"""Datasets with the features and the layout that TFDS's own builders give them."""

import io
import struct

import numpy as np
import PIL.Image
import pytest
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter

import carjax
from data_pipelines.dataset import IGNORE
from data_pipelines.errors import UserError
from data_pipelines.sources import open_dataset

PICTURE = np.random.default_rng(0).integers(256, size=(4, 8, 3), dtype=np.uint8)
FORMATS = ["tfrecord", "array_record"]


def png(pixels, mode=None):
    image = PIL.Image.fromarray(np.array(pixels, np.uint8))
    if mode == "P":
        image.putpalette(bytes(reversed(range(256))) * 3)
    image.save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def prepare(folder, name, kind, features, splits):
    """One shard for each example."""
    folder.mkdir(parents=True)
    features, infos = tfds.features.FeaturesDict(features), []
    for split, examples in splits.items():
        for number, example in enumerate(map(features.serialize_example, examples)):
            path = folder / f"{name}-{split}.{kind}-{number:05d}-of-{len(examples):05d}"
            if kind == "tfrecord":
                path.write_bytes(struct.pack("<Q4x", len(example)) + example + bytes(4))
            else:
                writer = ArrayRecordWriter(str(path), "group_size:1")
                writer.write(example)
                writer.close()
        infos.append(tfds.core.SplitInfo(name=split, shard_lengths=[1] * len(examples), num_bytes=0))
    tfds.folder_dataset.write_metadata(
        data_dir=folder, features=features, split_infos=infos, check_data=False
    )


def prepare_pets(root, kind, version="4.0.0", names=("pug_2", "Bengal_1")):
    features = {
        "image": tfds.features.Image(encoding_format="jpeg"),
        "label": tfds.features.ClassLabel(num_classes=37),
        "file_name": tfds.features.Text(),
        "segmentation_mask": tfds.features.Image(shape=(None, None, 1), use_colormap=True),
    }
    shared = {"image": png(PICTURE), "label": 0, "segmentation_mask": png([[1, 2, 3, 1] * 2] * 4, "P")}
    splits = {"train": names, "test": ["pug_9"]}
    examples = {split: [shared | {"file_name": f"{x}.jpg"} for x in own] for split, own in splits.items()}
    prepare(root / "oxford_iiit_pet" / version, "oxford_iiit_pet", kind, features, examples)


@pytest.fixture(params=FORMATS)
def cityscapes(request, tmp_path, save):
    """The same pictures in `published` and in `tfds`."""
    features = {
        "image_id": tfds.features.Text(),
        "image_left": tfds.features.Image(encoding_format="png"),
        "segmentation_label": tfds.features.Image(shape=(None, None, 1), use_colormap=True),
    }
    names = {"train": ["ulm_000001_000019", "aachen_000000_000019"], "val": ["lindau_000000_000019"]}
    rng, examples = np.random.default_rng(0), {}
    for split, own in names.items():
        for name in own:
            image, ids = rng.permuted(PICTURE), rng.integers(34, size=(4, 8), dtype=np.uint8)
            save(tmp_path / f"published/leftImg8bit/{split}/city/{name}_leftImg8bit.png", image)
            save(tmp_path / f"published/gtFine/{split}/city/{name}_gtFine_labelIds.png", ids)
            example = {"image_id": name, "image_left": png(image), "segmentation_label": png(ids)}
            examples.setdefault(split.replace("val", "validation"), []).append(example)
    folder = tmp_path / "tfds/cityscapes/semantic_segmentation/1.0.0"
    prepare(folder, "cityscapes", request.param, features, examples)
    return tmp_path


def contents(dataset):
    return dataset.name, {split: [(x.name, x.read()) for x in own] for split, own in dataset.splits.items()}


@pytest.mark.parametrize("name", ["auto", "cityscapes_full"])
def test_cityscapes_is_read_as_its_published_files_are_also_when_packed(cityscapes, name):
    expected = contents(open_dataset(str(cityscapes / "published"), name))
    np.testing.assert_equal(contents(open_dataset(str(cityscapes / "tfds"), name)), expected)
    carjax.pack(cityscapes / "tfds", cityscapes / "pack", name=name)
    np.testing.assert_equal(contents(open_dataset(str(cityscapes / "pack"), name)), expected)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("level", [".", "oxford_iiit_pet", "oxford_iiit_pet/4.0.0"])
def test_a_trimap_gives_pet_and_background_from_any_level(tmp_path, kind, level):
    prepare_pets(tmp_path, kind)
    prepare_pets(tmp_path, kind, "3.2.0", ["older"])
    dataset = open_dataset(str(tmp_path / level))
    assert [record.name for record in dataset.train] == ["Bengal_1", "pug_2"]
    image, mask = dataset.splits[dataset.scored_split][0].read()
    np.testing.assert_array_equal(image, PICTURE)
    assert mask[0, :3].tolist() == [dataset.classes.names.index("pet"), 0, IGNORE]


def test_of_two_datasets_one_must_be_named(cityscapes):
    prepare_pets(root := cityscapes / "tfds", "tfrecord")
    with pytest.raises(UserError, match="holds cityscapes and oxford_iiit_pet"):
        open_dataset(str(root))
    assert open_dataset(str(root), "oxford_iiit_pet").name == "oxford_iiit_pet"


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_shard_that_was_cut_short_is_refused(tmp_path, kind, kept):
    prepare_pets(tmp_path, kind)
    shard = min(tmp_path.rglob("*-train.*"))
    shard.write_bytes(shard.read_bytes()[: int(kept * 300)])
    with pytest.raises(UserError, match=r"The split train .* cannot be read"):
        open_dataset(str(tmp_path))
