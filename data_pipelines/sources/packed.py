"""What `carjax pack` wrote. Its index lists every record, so opening it reads no shard."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines.dataset import Classes, Dataset, Image, Mask, Record
from data_pipelines.errors import UserError
from data_pipelines.formats import read_json
from data_pipelines.images import Embedded, decode, read_image
from data_pipelines.shards import Shards

INDEX = "carjax_pack.json"
TFDS_NAME, TFDS_VERSION = "carjax_pack", "1.0.0"
FRAMES = "frames"
"""The split of the unlabelled video frames."""
COPIED = ("name", "scored_split", "resolution", "aliases", "frames_download", "white_level")
"""What the index holds of a `Dataset` as it is."""


def is_at(root: Path) -> bool:
    return (root / INDEX).exists()


def refuse_part(path: Path) -> None:
    """Raises if `path` is only part of a pack."""
    if root := next(filter(is_at, list(path.parents)[:3]), None):
        raise UserError(f"{path} lies inside packed data. Give {root}.")
    if (path / TFDS_NAME).exists():
        raise UserError(f"{path} is packed data without its {INDEX}. Copy the whole folder again.")


def load(root: Path, name: str = "auto") -> Dataset:
    """The dataset that was packed, with the same records in the same order."""
    if (root / "masks").exists():
        raise UserError(
            f"{root} is packed, so its masks/ would not be read. Add them to the original, and pack again."
        )
    index = read_json(root / INDEX)
    try:
        dataset = _dataset(index, root / TFDS_NAME / TFDS_VERSION)
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{root / INDEX} is damaged ({error!r}). Pack the data again.") from error
    if name not in ("auto", dataset.name):
        raise UserError(
            f"{root} was packed as {dataset.name}, but {name} is needed (data.name). "
            f"Give another folder, or pack with --name {name}."
        )
    return dataset


def _dataset(index: dict[str, Any], folder: Path) -> Dataset:
    def records(rows: dict[str, list], shards: Shards) -> Iterator[Record]:
        columns = (rows[key] for key in ("name", "video", "frame", "has_mask", "problem"))
        for row, (name, video, frame, has_mask, problem) in enumerate(zip(*columns, strict=True)):
            file = shards.file(row, "image", name)
            image = partial(_refuse, problem) if problem else partial(read_image, file)
            mask = partial(_read_mask, shards.file(row, "mask", name)) if has_mask else None
            yield Record(name, image, mask, video, frame, file)

    listers = {
        split: partial(records, rows, Shards(folder, split)) for split, rows in index["splits"].items()
    }
    list_frames, classes = listers.pop(FRAMES), index["classes"]
    splits = {split: tuple(lister()) for split, lister in listers.items()}
    stills = list(chain(*splits.values()))
    return Dataset(
        classes=Classes(
            tuple(classes["names"]),
            tuple(map(tuple, classes["colors"])),
            tuple(classes["values"] or ()) or None,
        ),
        train=tuple(stills[place] for place in index["train"]),
        splits=splits,
        list_frames=list_frames,
        notes=tuple(dict.fromkeys(["This is packed data.", *index["notes"]])),
        **{key: index[key] for key in COPIED},
    )


def _read_mask(file: Embedded) -> Mask:
    return np.array(decode(file))


def _refuse(problem: str) -> Image:
    raise UserError(f"When it was packed: {problem}")
