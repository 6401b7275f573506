"""Cityscapes with its fine masks, at half size as in CARD and TDC, or whole as in UniMatch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import cv2

from data_pipelines import files
from data_pipelines.dataset import IGNORE, Classes, Dataset, Image, Mask, Record
from data_pipelines.errors import UserError
from data_pipelines.images import File, read_image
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
_STILLS, _SEQUENCES, _MASKS = "leftImg8bit", "leftImg8bit_sequence", "gtFine"
_IMAGE_ENDING, _MASK_ENDING = "_leftImg8bit", "_gtFine_labelIds"
_SNIPPET = range(-19, 11)  # The published frames around each labelled one.
_FRAMES_DOWNLOAD = (
    "get leftImg8bit_sequence_trainvaltest.zip from https://www.cityscapes-dataset.com/downloads/ and "
    "unpack it under data.root"
)


def is_under(root: Path) -> bool:
    return any(_unpacked(root, archive) for archive in (_STILLS, _MASKS, _SEQUENCES))


def load(root: Path, *, half: bool = True) -> Dataset:
    """Trains on `train` and scores on `val`. The masks of `test` are not public."""
    images, masks = _unpacked(root, _STILLS) or _unpacked(root, _SEQUENCES), _unpacked(root, _MASKS)
    if images is None or masks is None:
        missing = _MASKS if images else _STILLS
        raise UserError(f"Found no {missing}/train in {root}. data.root must hold both archives: {DOWNLOAD}")
    pairs = {
        split: files.pairs_in(images / split, masks / split, _IMAGE_ENDING, _MASK_ENDING)
        if images.name == _STILLS
        else _pairs_in_sequences(images / split, masks / split)
        for split in ("train", "val")
    }
    dataset = from_pairs(pairs, half=half)
    return replace(dataset, list_frames=partial(_snippet_frames, root, dataset.splits, half))


def from_pairs(pairs: Mapping[str, Mapping[str, tuple[File, File]]], *, half: bool) -> Dataset:
    """The stills alone, given each split's pictures and masks by name."""
    splits = {
        split: tuple(_record(name, *pair, half) for name, pair in named.items())
        for split, named in pairs.items()
    }
    train = splits["train"]
    aliases = {record.name + _IMAGE_ENDING: record.name for record in train}
    return Dataset(
        "cityscapes" if half else "cityscapes_full",
        CLASSES,
        train,
        splits,
        "val",
        "half" if half else "full",
        aliases,
        frames_download=_FRAMES_DOWNLOAD,
        notes=(
            f"This is Cityscapes, read at {'half' if half else 'full'} size. The masks' label ids make 19 "
            "classes, and the other ids are ignored.",
        ),
    )


def _unpacked(root: Path, archive: str) -> Path | None:
    holder = files.find_holder(root, f"{archive}/train")
    return holder / archive if holder else None


def _pairs_in_sequences(image_folder: Path, mask_folder: Path) -> dict[str, tuple[Path, Path]]:
    """Each mask with its frame, found by name: listing would pass over 29 other frames for each."""
    masks = files.pictures_in(mask_folder, _MASK_ENDING)
    if not masks:
        raise UserError(f"{mask_folder} is missing or holds no masks. Unpack the dataset again.")
    pairs = {
        name: (image, mask)
        for name, mask in masks.items()
        if (image := image_folder / mask.parent.name / f"{name}{_IMAGE_ENDING}.png").is_file()
    }
    files.require(masks, pairs, image_folder)
    return pairs


def _record(name: str, image: File, mask: File, half: bool) -> Record:
    frame = name.rpartition("_")[2]
    if not frame.isdecimal():
        raise UserError(
            f"{image} is not named CITY_SEQUENCE_FRAME_leftImg8bit. Restore its name or remove it."
        )
    # Some sequences hold many snippets. Each is a video of its own, named after its labelled frame.
    return Record(name, partial(_read_image, image, half), partial(_read_mask, mask, half), name, int(frame))


def _snippet_frames(root: Path, splits: Mapping[str, Sequence[Record]], half: bool) -> Iterator[Record]:
    folder = _unpacked(root, _SEQUENCES)
    for split, stills in splits.items():
        paths = files.pictures_in(folder / split, _IMAGE_ENDING) if folder else {}
        for still, offset in product(stills, _SNIPPET):
            sequence, _, labeled = still.name.rpartition("_")
            frame = int(labeled) + offset
            if (name := f"{sequence}_{frame:06d}") in paths:
                yield Record(name, partial(_read_image, paths[name], half), None, still.video, frame)


# The papers halve with OpenCV's bilinear and nearest modes: a 2x2 mean, and the even rows and columns.
def _read_image(path: File, half: bool) -> Image:
    image = read_image(path)
    return cv2.resize(image, ((image.shape[1] + 1) // 2, (image.shape[0] + 1) // 2)) if half else image


def _read_mask(path: File, half: bool) -> Mask:
    mask = read_mask(path, _ENCODING)
    return mask[::2, ::2].copy() if half else mask
