"""Cityscapes with its fine masks, at half size as in the semi-supervised papers."""

from functools import partial
from pathlib import Path

import cv2

from data_pipelines import files
from data_pipelines.dataset import IGNORE, Classes, Dataset, Image, Mask, Record
from data_pipelines.errors import UserError
from data_pipelines.images import read_image
from data_pipelines.masks import Encoding, read_mask

DOWNLOAD = (
    "get leftImg8bit_trainvaltest.zip and gtFine_trainvaltest.zip from "
    "https://www.cityscapes-dataset.com/downloads/ (it needs an account)"
)

# The 19 scored classes, by their number in the labelIds files. The others, up to 33, are ignored.
_LABELS = {
    7: ("road", (128, 64, 128)),
    8: ("sidewalk", (244, 35, 232)),
    11: ("building", (70, 70, 70)),
    12: ("wall", (102, 102, 156)),
    13: ("fence", (190, 153, 153)),
    17: ("pole", (153, 153, 153)),
    19: ("traffic light", (250, 170, 30)),
    20: ("traffic sign", (220, 220, 0)),
    21: ("vegetation", (107, 142, 35)),
    22: ("terrain", (152, 251, 152)),
    23: ("sky", (70, 130, 180)),
    24: ("person", (220, 20, 60)),
    25: ("rider", (255, 0, 0)),
    26: ("car", (0, 0, 142)),
    27: ("truck", (0, 0, 70)),
    28: ("bus", (0, 60, 100)),
    31: ("train", (0, 80, 100)),
    32: ("motorcycle", (0, 0, 230)),
    33: ("bicycle", (119, 11, 32)),
}
CLASSES = Classes(*zip(*_LABELS.values(), strict=True))
_ENCODING = Encoding(
    values=dict.fromkeys(range(34), IGNORE) | {label: number for number, label in enumerate(_LABELS)},
    colors={(0, 0, 0): IGNORE} | {color: number for number, color in enumerate(CLASSES.colors)},
)
_ARCHIVES = ("leftImg8bit", "gtFine")


def is_under(root: Path) -> bool:
    return any(files.find_holder(root, f"{archive}/train") for archive in _ARCHIVES)


def load(root: Path) -> Dataset:
    """Trains on `train` and scores on `val`. The masks of `test` are not public."""
    images, masks = (_unpacked(root, archive) for archive in _ARCHIVES)
    splits = {}
    for split in ("train", "val"):
        pairs = files.pairs_in(images / split, masks / split, "_leftImg8bit", "_gtFine_labelIds")
        splits[split] = tuple(_record(name, *pair) for name, pair in pairs.items())
    aliases = {f"{record.name}_leftImg8bit": record.name for record in splits["train"]}
    return Dataset("cityscapes", CLASSES, splits["train"], splits, "val", "half", aliases)


def _unpacked(root: Path, archive: str) -> Path:
    holder = files.find_holder(root, f"{archive}/train")
    if holder is None:
        raise UserError(f"Found no {archive}/train in {root}. data.root must hold both archives: {DOWNLOAD}")
    return holder / archive


def _record(name: str, image: Path, mask: Path) -> Record:
    video, _, frame = name.rpartition("_")
    if not frame.isdecimal():
        raise UserError(
            f"{image} is not named CITY_SEQUENCE_FRAME_leftImg8bit. Restore its name or remove it."
        )
    return Record(name, partial(_read_half_image, image), partial(_read_half_mask, mask), video, int(frame))


# The papers halve with OpenCV's bilinear and nearest modes: a 2x2 mean, and the even rows and columns.
def _read_half_image(path: Path) -> Image:
    image = read_image(path)
    return cv2.resize(image, ((image.shape[1] + 1) // 2, (image.shape[0] + 1) // 2))


def _read_half_mask(path: Path) -> Mask:
    return read_mask(path, _ENCODING)[::2, ::2].copy()
