"""Writing any dataset as a TensorFlow Datasets dataset in ArrayRecord shards, without TensorFlow."""

import io
import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import asdict
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import grain
import numpy as np
import PIL.Image
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter

from data_pipelines.dataset import IGNORE, Dataset, Image, Record
from data_pipelines.errors import DamagedShards, UserError, some_of
from data_pipelines.formats import write_json
from data_pipelines.images import Embedded
from data_pipelines.loader import prefetch
from data_pipelines.sources.packed import COPIED, FRAMES, INDEX, TFDS_NAME, TFDS_VERSION

SHARD_BYTES = 2**30
_FEATURES = tfds.features.FeaturesDict(
    {
        "name": tfds.features.Text(),
        "image": tfds.features.Image(),
        "mask": tfds.features.Image(shape=(None, None, 1), encoding_format="png"),
    }
)

Track = Callable[[Iterable[Any], int, str], Iterable[Any]]
"""Passes on items, given their number and their split, to show the progress."""


class _Row(NamedTuple):
    example: bytes
    problem: str = ""


def write_pack(dataset: Dataset, root: Path, track: Track = lambda items, *_: items) -> None:
    """Fills the new folder `root`. Every record reads back with the pixels and the mask that it has now."""
    (folder := root / TFDS_NAME / TFDS_VERSION).mkdir(parents=True)
    splits, infos, listed = {**dataset.splits, FRAMES: tuple(dataset.list_frames())}, [], {}
    for split, records in splits.items():
        problems: list[str] = []
        if records:
            rows: Generator[_Row, None, None] = prefetch(grain.MapDataset.source(records).map(_row))
            with closing(rows):
                infos.append(_write_split(folder, split, track(rows, len(records), split), problems))
        listed[split] = {key: [getattr(x, key) for x in records] for key in ("name", "video", "frame")}
        listed[split] |= {"has_mask": [x.read_mask is not None for x in records], "problem": problems}
    tfds.folder_dataset.write_metadata(
        data_dir=folder, features=_FEATURES, split_infos=infos, version=TFDS_VERSION, check_data=False
    )
    places = {record.name: place for place, record in enumerate(chain(*dataset.splits.values()))}
    index = {key: getattr(dataset, key) for key in COPIED} | {
        "classes": asdict(dataset.classes),
        "notes": dataset.notes,
    }
    write_json(root / INDEX, index | {"train": [places[x.name] for x in dataset.train], "splits": listed})
    if damaged := [problem for rows in listed.values() for problem in rows["problem"] if problem]:
        logging.getLogger(__name__).warning(
            f"Training will skip damaged unlabelled pictures, {len(damaged):,} in all: "
            f"{some_of(damaged, limit=3)}"
        )


def _write_split(folder: Path, split: str, rows: Iterable[_Row], problems: list[str]) -> Any:
    """Returns the split's `SplitInfo`, and adds each row's problem to `problems`."""
    size, lengths = 0, list[int]()

    def shard_of(row: _Row) -> int:
        nonlocal size
        size += len(row.example)
        problems.append(row.problem)
        return size // SHARD_BYTES

    for _, shard in groupby(rows, shard_of):
        lengths.append(_write_shard(folder / str(len(lengths)), shard))
    for number in range(len(lengths)):  # A shard's name holds the number of shards.
        name = f"{TFDS_NAME}-{split}.array_record-{number:05d}-of-{len(lengths):05d}"
        (folder / str(number)).rename(folder / name)
    return tfds.core.SplitInfo(name=split, shard_lengths=lengths, num_bytes=size)


def _write_shard(path: Path, rows: Iterator[_Row]) -> int:
    # Groups of one give random access, and pictures are compressed already.
    count, writer = 0, ArrayRecordWriter(str(path), "group_size:1,uncompressed")
    try:
        for row in rows:
            writer.write(row.example)
            count += 1
        writer.close()
    except RuntimeError as error:
        raise UserError(f"{path.parent} cannot be written ({error}). Mend that, and try again.") from error
    return count


def _row(record: Record) -> _Row:
    """A damaged unlabelled picture keeps its place, so that the batches stay the same."""
    try:
        (image, mask), problem = record.read(), ""
    except UserError as error:
        if record.read_mask is not None or isinstance(error, DamagedShards):
            raise
        image, mask, problem = np.zeros((1, 1, 3), np.uint8), None, str(error)
    fields = {
        "name": record.name.encode(errors="replace"),
        "image": _png(image) if problem else _own_bytes(record, image) or _png(image),
        "mask": _NO_MASK if mask is None else _png(mask),
    }
    return _Row(_FEATURES.serialize_example(fields), problem)


def _own_bytes(record: Record, image: Image) -> bytes | None:
    """A JPEG would grow several times as a PNG, and lose detail as a JPEG again."""
    if (file := record.file) is None:
        return None
    content = file.read() if isinstance(file, Embedded) else file.read_bytes()
    stored = PIL.Image.open(io.BytesIO(content))
    # Any reader of a TFDS image must see the same, which rules out other formats, rotation and 16 bits.
    is_plain = stored.format in ("JPEG", "PNG") and stored.mode in ("L", "RGB")
    return content if is_plain and np.array_equal(np.asarray(stored.convert("RGB")), image) else None


def _png(pixels: np.ndarray) -> bytes:
    PIL.Image.fromarray(pixels).save(content := io.BytesIO(), "PNG", compress_level=1)
    return content.getvalue()


_NO_MASK = _png(np.full((1, 1), IGNORE, np.uint8))
