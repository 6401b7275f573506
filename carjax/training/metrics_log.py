"""`metrics.jsonl`, and the same numbers for TensorBoard."""

import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from carjax.training.buckets import copy_files, written_locally
from data_pipelines.formats import write_text

_SECONDS_BETWEEN_FLUSHES = 60


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The whole lines. A kill or a power cut may have left others, after the last checkpoint."""
    rows = []
    for line in path.read_bytes().split(b"\n")[:-1] if path.exists() else []:
        with suppress(ValueError):
            rows.append(json.loads(line))
    return rows


class MetricsLog:
    """A bucket cannot append, so there the files are written locally and copied at each `flush`."""

    def __init__(self, path: Path, start_step: int, resources: ExitStack):
        self._folder, self._local = path.parent, resources.enter_context(written_locally(path.parent))
        kept = (row for row in read_metrics(path) if row["step"] <= start_step)
        write_text(self._local / path.name, "".join(json.dumps(row) + "\n" for row in kept))
        self._file = resources.enter_context((self._local / path.name).open("a", 1, encoding="utf-8"))
        self._resources, self._start_step, self._flushed = resources, start_step, time.monotonic()

    @classmethod
    @contextmanager
    def open(cls, path: Path, start_step: int) -> Iterator["MetricsLog"]:
        """Drops the steps after `start_step`, which the run is about to take again."""
        with ExitStack() as resources:
            yield cls(path, start_step, resources)

    def write(self, step: int, stage: str, metrics: dict[str, float]) -> None:
        self._file.write(json.dumps({"step": step, "stage": stage} | metrics) + "\n")
        values = [{"tag": name, "simple_value": value} for name, value in metrics.items()]
        self._add_event(step, summary={"value": values})
        if time.monotonic() > self._flushed + _SECONDS_BETWEEN_FLUSHES:
            self.flush()

    def flush(self) -> None:
        """Comes before a checkpoint, since the steps up to one are never logged again."""
        os.fsync(self._file.fileno())
        if self._local != self._folder:
            copy_files(self._local, self._folder)
        self._flushed = time.monotonic()

    @cached_property
    def _add_event(self) -> Callable[..., None]:
        """Made at the first row, since tensorboardX imports PyTorch if it can, which takes seconds."""
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event

        # SummaryWriter writes from a thread, which a full disk ends. Its callers then wait for ever.
        events = self._resources.enter_context(closing(EventsWriter(str(self._local / "events"))))

        def add(step: int, **content: Any) -> None:
            events.write_event(Event(wall_time=time.time(), step=step, **content))
            events.flush()

        add(self._start_step + 1, session_log={"status": "START"})
        return add
