"""Grain pipelines: endless batches of crops for training, and whole pictures for scoring."""

import hashlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import lru_cache
from statistics import mode
from typing import TypeVar

import grain
import numpy as np

from data_pipelines.clips import Clip, Overlap, Source, Streams
from data_pipelines.crops import (
    Cropping,
    Example,
    blank_crop,
    decoded,
    random_clip_crop,
    random_crop,
    random_history_crop,
    random_overlap,
    stack,
)
from data_pipelines.dataset import IGNORE, Image, Mask, Record, even_sample
from data_pipelines.errors import DamagedShards, UserError
from data_pipelines.histories import History

T = TypeVar("T")
Item = TypeVar("Item")

_CACHE_BYTES = 256 * 2**20  # For each stream. It holds CamVid, or 120 labelled Cityscapes frames.
_MAX_THREADS = 8


def train_batches(
    streams: Streams,
    *,
    cropping: Cropping,
    batch_size: int,
    seed: int,
    start_step: int,
    shard_index: int = 0,
    shard_count: int = 1,
) -> Generator[dict[str, Example], None, None]:
    """One batch of `random_crop`s from each stream for every step from `start_step` on. Close it when done.

    Clips give `random_clip_crop`s instead, histories `random_history_crop`s and overlaps `random_overlap`s.

    A stream's batch depends only on the seed, the stream's name and the step, so a resume needs no state.
    `batch_size` is global, and a multiple of `shard_count`: each shard reads only its consecutive rows.
    """
    rows = range(shard_index * batch_size // shard_count, (shard_index + 1) * batch_size // shard_count)
    crops = {name: _endless_crops(name, records, cropping, seed) for name, records in streams.items()}

    def batches_at(step: int) -> dict[str, Example]:
        return {name: stack([crops[name][step * batch_size + row] for row in rows]) for name in crops}

    return prefetch(grain.MapDataset.range(start_step, sys.maxsize // batch_size).map(batches_at))


def read_records(records: Sequence[Record]) -> Generator[tuple[Record, Image, Mask | None], None, None]:
    """Each record with its whole picture and mask, in order."""
    return read_ahead(lambda record: (record, *record.read()), records)


def read_ahead(read: Callable[[Item], T], items: Sequence[Item]) -> Generator[T, None, None]:
    return prefetch(grain.MapDataset.source(items).map(read))


def fixed_batches(
    records: Sequence[Record], *, cropping: Cropping, batch_size: int, count: int
) -> list[Example]:
    """About `count` crops with masks, the same every time. A damaged record gives one that is all ignored."""
    spread = even_sample(records, count)

    def crop(index: int) -> Example:
        try:
            return random_crop(
                decoded(spread[index % len(spread)], cropping.resize), np.random.default_rng(index), cropping
            )
        except DamagedShards:
            raise
        except UserError:
            return blank_crop(cropping) | {"mask": np.full(cropping.size, IGNORE, np.uint8)}

    total = -(-count // batch_size) * batch_size
    return list(prefetch(grain.MapDataset.range(total).map(crop).batch(batch_size))) if spread else []


def prefetch(dataset: "grain.MapDataset[T]") -> Generator[T, None, None]:
    """The elements in order, computed a little ahead by threads: decoding releases the GIL."""
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
    with closing(iter(dataset.to_iter_dataset(options))) as elements:
        yield from elements


def endless(
    items: Sequence[T], draw: Callable[[T, np.random.Generator], Example], *, seed: int, name: str
) -> grain.MapDataset:
    """`draw` of each item, in a new order every epoch. An element depends on its index, `seed` and `name`."""
    digest = hashlib.sha256(f"{seed}/{name}".encode()).digest()
    order_seed, draw_seed = np.frombuffer(digest, "<u4")[:2].tolist()

    # Grain's own shuffle holds the GIL for a millisecond an element of a short list, which starves a GPU.
    @lru_cache(_MAX_THREADS)
    def order(epoch: int) -> np.ndarray:
        return np.random.default_rng([order_seed, epoch]).permutation(len(items))

    def item_at(index: int) -> T:
        epoch, position = divmod(index, len(items))
        return items[order(epoch)[position]]

    return grain.MapDataset.range(sys.maxsize).map(item_at).random_map(draw, seed=draw_seed)


def _endless_crops(name: str, records: Sequence[Source], cropping: Cropping, seed: int) -> grain.MapDataset:
    if not records:
        raise UserError(f"There are no {name} images to train on. Change data.labeled, or the method.")
    return endless(records, _Cropper(cropping), seed=seed, name=name)


class _Cropper:
    """Cropping for a long run: it keeps decoded pictures, and outlives a damaged unlabelled one."""

    def __init__(self, cropping: Cropping) -> None:
        self._cropping = cropping
        self._decoded: dict[tuple[str, bool], Record] = {}
        self._free_bytes = _CACHE_BYTES
        self._skipped: set[str] = set()
        self._lock = threading.Lock()

    def __call__(self, source: Source, rng: np.random.Generator) -> Example:
        if isinstance(source, History):
            earlier, record = self._images(source.draw(rng)), self._readable(source.record)
            assert record is not None
            return random_history_crop(earlier, record, source.length, rng, self._cropping)
        if isinstance(source, Clip):
            return random_clip_crop(self._images(source.draw(rng)), source.length, rng, self._cropping)
        if isinstance(source, Overlap):
            images = self._images([source.record])
            crops = random_overlap((images or [blank_crop(self._cropping)["image"]])[0], rng, self._cropping)
            return crops | {"valid": crops["valid"] & bool(images)}
        record = self._readable(source)
        return random_crop(record, rng, self._cropping) if record else blank_crop(self._cropping)

    def _images(self, frames: Sequence[Record]) -> list[Image]:
        """The frames that can be read and have the commonest size: one crop would misalign the others."""
        images = [(frame, record.read_image()) for frame in frames if (record := self._readable(frame))]
        shape = mode(image.shape for _, image in images) if images else ()
        for frame, image in images:
            if image.shape != shape:
                self._warn_once(
                    frame,
                    f"{frame.name} is {image.shape[1]}x{image.shape[0]} but other frames of its clip are "
                    f"{shape[1]}x{shape[0]}. Save a video's frames at one size.",
                )
        return [image for _, image in images if image.shape == shape]

    def _readable(self, record: Record) -> Record | None:
        try:
            return self._decoded.get(_key(record)) or self._decode(record)
        except UserError as error:
            if record.read_mask is not None or isinstance(error, DamagedShards):
                raise
            self._warn_once(record, str(error))
            return None

    def _warn_once(self, record: Record, problem: str) -> None:
        with self._lock:
            if record.name not in self._skipped:
                self._skipped.add(record.name)
                logging.getLogger(__name__).warning("Skipping an unlabelled picture: %s", problem)

    def _decode(self, record: Record) -> Record:
        in_memory = decoded(record, self._cropping.resize)
        size = sum(x.nbytes for x in in_memory.read() if x is not None)
        # Nothing is evicted: every epoch visits every record once, so no choice would hit more often.
        with self._lock:
            if size <= self._free_bytes and _key(record) not in self._decoded:
                self._decoded[_key(record)] = in_memory
                self._free_bytes -= size
        return in_memory


def _key(record: Record) -> tuple[str, bool]:
    """One frame can be the labelled end of one history and an unlabelled part of the next."""
    return record.name, record.read_mask is None
