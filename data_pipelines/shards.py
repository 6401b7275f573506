"""A TensorFlow Datasets dataset on disk or in a bucket, read in any order and without TensorFlow."""

import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from data_pipelines.errors import DamagedShards
from data_pipelines.formats import any_path
from data_pipelines.images import Embedded

INFO = "dataset_info.json"
_RECENT_ROWS = 32  # A picture's header, its pixels and its mask are asked for in turn, by several threads.
_OPENING = threading.Lock()
_LENGTH, _CHECKSUM = struct.Struct("<Q4x"), 4


class Shards:
    """One split. Its fields stay encoded, since TFDS would turn a palette mask into colours."""

    def __init__(self, folder: Path, split: str):
        self._folder, self._split = folder, split
        self._opened: Any = None
        self._fields = lru_cache(_RECENT_ROWS)(self._read)

    def __len__(self) -> int:
        with self._reading():
            return len(self._rows())

    def field(self, row: int, key: str) -> bytes:
        with self._reading():
            return self._fields(row)[key].bytes_list.value[0]

    def file(self, row: int, key: str, name: str) -> Embedded:
        return Embedded(f"The {key} of {name} in {self._folder}", partial(self.field, row, key))

    def _read(self, row: int) -> Any:
        serialized = self._rows()[row]
        from tensorflow_datasets.proto import tf_example_pb2

        return tf_example_pb2.Example.FromString(serialized).features.feature

    def _rows(self) -> Any:
        with _OPENING:
            if self._opened is None:
                self._opened = _open(self._folder, self._split)
        return self._opened

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TFDS, ArrayRecord and protobuf share no narrower kind.
            raise DamagedShards(
                f"The split {self._split} in {self._folder} cannot be read ({error}). Copy or make it again."
            ) from error


def _open(folder: Path, split: str) -> Any:
    import tensorflow_datasets as tfds  # Only now, since it takes a second.

    # This is the builder behind `tfds.data_source`, less the search by name, which could start a download.
    builder = tfds.builder_from_directory(str(folder))
    if builder.info.file_format == tfds.core.FileFormat.TFRECORD:
        return _TfRecords(builder.info.splits[split].file_instructions)
    return builder.as_data_source(split, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)


class _TfRecords:
    """TFDS's default format has no index, but each record starts with its length."""

    def __init__(self, shards: Sequence[Any]):
        self._places = [
            place for shard in shards for place in self._places_in(any_path(shard.filename), shard.take)
        ]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, row: int) -> bytes:
        path, start, length = self._places[row]
        with path.open("rb") as file:
            file.seek(start)
            return file.read(length)

    @staticmethod
    def _places_in(path: Path, count: int) -> Iterator[tuple[Path, int, int]]:
        with path.open("rb") as file:
            for _ in range(count):
                [length] = _LENGTH.unpack(file.read(_LENGTH.size))
                yield path, file.tell(), length
                file.seek(file.tell() + length + _CHECKSUM)
