"""Datasets that TensorFlow Datasets has already prepared, as TFRecord or ArrayRecord files."""

from functools import partial
from pathlib import Path

from data_pipelines.dataset import IGNORE, Classes, Dataset, Record
from data_pipelines.errors import UserError
from data_pipelines.files import natural_order
from data_pipelines.images import Embedded, read_image
from data_pipelines.masks import Encoding, read_mask
from data_pipelines.problems import in_threads
from data_pipelines.shards import INFO, Shards
from data_pipelines.sources import cityscapes

PETS = "oxford_iiit_pet"
_FOLDERS = {"cityscapes": ("cityscapes", "semantic_segmentation"), PETS: (PETS,)}
_PET_CLASSES = Classes(("background", "pet"), ((0, 0, 0), (255, 128, 0)), values=(2, 1))
_TRIMAP = Encoding({1: 1, 2: 0, 3: IGNORE}, {})


def find(root: Path, name: str) -> Dataset | None:
    """The newest version. `root` is TFDS's data folder, or any folder from there down to a version."""
    found = {
        candidate: folder
        for candidate, parts in _FOLDERS.items()
        if name.removesuffix("_full") in ("auto", candidate) and (folder := _version_folder(root, parts))
    }
    if len(found) > 1:
        raise UserError(f"{root} holds {' and '.join(found)}. Point data.root at the folder of just one.")
    if PETS in found:
        return _pets(found[PETS])
    return _cityscapes(found["cityscapes"], half=not name.endswith("_full")) if found else None


def _version_folder(root: Path, parts: tuple[str, ...]) -> Path | None:
    versions = [root] if (root / INFO).exists() else []
    for depth in range(len(parts) + 1):
        versions += [info.parent for info in root.joinpath(*parts[depth:]).glob(f"[0-9]*/{INFO}")]
    own = [folder for folder in versions if folder.parent.name == parts[-1]]
    return max(own, key=lambda folder: natural_order(folder.name), default=None)


def _pairs(shards: Shards, name_key: str, *keys: str) -> dict[str, tuple[Embedded, Embedded]]:
    """TFDS shuffles, so this reads every record's name to restore the published order."""
    names = in_threads(lambda row: shards.field(row, name_key).decode(), range(len(shards)))
    rows = sorted((name.removesuffix(".jpg"), row) for row, name in enumerate(names))
    return {name: (shards.file(row, keys[0], name), shards.file(row, keys[1], name)) for name, row in rows}


def _cityscapes(folder: Path, *, half: bool) -> Dataset:
    pairs = {
        split: _pairs(Shards(folder, stored), "image_id", "image_left", "segmentation_label")
        for split, stored in (("train", "train"), ("val", "validation"))
    }
    return cityscapes.from_pairs(pairs, half=half)


def _pets(folder: Path) -> Dataset:
    splits = {
        split: tuple(
            Record(name, partial(read_image, image), partial(read_mask, mask, _TRIMAP), file=image)
            for name, (image, mask) in _pairs(
                Shards(folder, split), "file_name", "image", "segmentation_mask"
            ).items()
        )
        for split in ("train", "test")
    }
    note = "This is Oxford-IIIT Pet. Its trimaps give pet and background, and their border is ignored."
    return Dataset(PETS, _PET_CLASSES, splits["train"], splits, "test", notes=(note,))
