"""PASCAL VOC 2012, with the extra training masks of SBD when they are there."""

import logging
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from data_pipelines import files
from data_pipelines.dataset import IGNORE, Classes, Color, Dataset, Mask, Record
from data_pipelines.errors import UserError
from data_pipelines.images import read_image
from data_pipelines.masks import Encoding, from_values, read_mask

DOWNLOAD = (
    "get VOCtrainval_11-May-2012.tar from http://host.robots.ox.ac.uk/pascal/VOC/voc2012/ and, for the "
    "papers' 10,582 images, SBD from "
    "https://www2.eecs.berkeley.edu/Research/Projects/CS/vision/grouping/semantic_contours/benchmark.tgz"
)

_NAMES = (
    "background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train",
    "tvmonitor",
)  # fmt: skip
_LISTS = "ImageSets/Segmentation"
_WITH_SBD = 10_582


def _color(value: int) -> Color:
    """VOC's palette deals the bits of a value to red, green and blue in turn, from the top bit down."""
    red, green, blue = (
        sum((value >> (3 * place + channel) & 1) << (7 - place) for place in range(3)) for channel in range(3)
    )
    return red, green, blue


CLASSES = Classes(_NAMES, tuple(_color(value) for value in range(len(_NAMES))))
_VALUES = (*range(len(_NAMES)), IGNORE)
_ENCODING = Encoding({value: value for value in _VALUES}, {_color(value): value for value in _VALUES})

_MaskReaders = dict[str, Callable[[], Mask]]


def is_under(root: Path) -> bool:
    return files.find_holder(root, _LISTS) is not None


def load(root: Path) -> Dataset:
    """Trains on VOC's `train` and all of SBD that is not in VOC's `val`, and scores on `val`."""
    # VOC 2007 has the same layout and often shares the VOCdevkit folder.
    devkit = files.find_holder(root, f"VOC2012/{_LISTS}")
    voc = devkit / "VOC2012" if devkit else files.find_holder(root, _LISTS) or root

    train, val = (set(files.read_lines(voc / _LISTS / f"{split}.txt")) for split in ("train", "val"))
    own = _png_masks(voc / "SegmentationClass")
    files.require(train | val, own, voc / "SegmentationClass")
    extra = _sbd_masks(voc, root)
    train = (train | extra.keys()) - val
    if len(train) < _WITH_SBD:
        logging.getLogger(__name__).warning(
            f"Found {'only some' if extra else 'no'} SBD masks, so VOC has {len(train):,} training images "
            f"instead of the papers' {_WITH_SBD:,}. To use them all, unpack benchmark_RELEASE beside "
            f"VOCdevkit, or SegmentationClassAug into {voc}."
        )
    images = files.pictures_in(voc / "JPEGImages")
    files.require(train | val, images, voc / "JPEGImages")

    masks = extra | own  # VOC's own are finer, and the only ones that scores are published for.
    splits = {
        split: tuple(
            Record(name, partial(read_image, images[name]), masks[name], file=images[name])
            for name in sorted(names)
        )
        for split, names in (("train", train), ("val", val))
    }
    note = f"This is VOC {'with' if extra else 'without'} SBD. Masks are read by value, and 255 is ignored."
    return Dataset("voc", CLASSES, splits["train"], splits, scored_split="val", notes=(note,))


def _png_masks(folder: Path) -> _MaskReaders:
    return {name: partial(read_mask, path, _ENCODING) for name, path in files.pictures_in(folder).items()}


def _sbd_masks(voc: Path, root: Path) -> _MaskReaders:
    """SBD in either of its forms, from inside VOC2012, inside VOCdevkit, beside it, or in `root`."""
    for place in (voc, *voc.parents[:2], root):
        if masks := _png_masks(place / "SegmentationClassAug"):
            return masks
        if (sbd := place / "benchmark_RELEASE" / "dataset").is_dir():
            names = files.read_lines(sbd / "train.txt") + files.read_lines(sbd / "val.txt")
            paths = {path.stem: path for path in (sbd / "cls").glob("*.mat")}
            files.require(names, paths, sbd / "cls")
            return {name: partial(_read_mat, paths[name]) for name in names}
    return {}


def _read_mat(path: Path) -> Mask:
    import scipy.io  # Only now, since every command would wait for it.

    try:
        values = scipy.io.loadmat(path, variable_names=["GTcls"])["GTcls"]["Segmentation"][0, 0]
    except (OSError, LookupError, TypeError, ValueError, zlib.error, scipy.io.matlab.MatReadError) as error:
        raise UserError(f"{path} is not a readable SBD mask ({error}). Unpack SBD again.") from error
    return from_values(values, _ENCODING, path)
