"""Runs a side of the speed benchmark in a process of its own, which is idle between requests."""

import math
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, cast
from unittest import mock

from benchmarks.workload import Batch, Workload
from carjax.allocator import huge_page_variables
from carjax.config import Settings

if TYPE_CHECKING:
    from benchmarks.carjax_side import CarjaxSide

SIDES = ("carjax", "plain", "tuned", "compiled")


class Side(Protocol):
    gpu: str | None
    precision: str

    def step(self, batch: Batch) -> None:
        """May return before the work is done."""

    def finish(self) -> float:
        """Waits for all steps, and returns the last loss."""

    def peak_gpu_bytes(self) -> int: ...


class Worker:
    """Holds a side, after its first step. `cache` is an empty folder for what the side compiles."""

    def __init__(self, name: str, settings: Settings, cache: str):
        workload, build = Workload(settings), _import_side(name)
        start = time.perf_counter()
        self._name, self._side, self._batches = name, build(workload, cache), workload.batches()
        self.seconds_per_step(1)
        self._first_step_seconds = time.perf_counter() - start

    def seconds_per_step(self, steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            self._side.step(next(self._batches))
        self._loss = self._side.finish()
        seconds = time.perf_counter() - start
        if not math.isfinite(self._loss):
            raise FloatingPointError(f"The loss of {self._name} is {self._loss}, so its times mean nothing.")
        return seconds / steps

    def facts(self) -> dict[str, Any]:
        side = self._side
        return {
            "gpu": side.gpu,
            "precision": side.precision,
            "first_step_seconds": self._first_step_seconds,
            "peak_bytes": side.peak_gpu_bytes() if side.gpu else _peak_resident_bytes(),
            "last_loss": self._loss,
        }

    def time_prototype_loss(self, rounds: int) -> dict[str, Any]:
        """Only for carjax's side of TDC."""
        return cast("CarjaxSide", self._side).time_prototype_loss(next(self._batches), rounds)

    def close(self) -> None:
        self._batches.close()


Remote = Callable[..., Any]
"""Calls a method of a `Worker` in its process: `remote(Worker.seconds_per_step, 3)`."""

_worker: Worker


@contextmanager
def spawn(name: str, settings: Settings) -> Iterator[Remote]:
    context = multiprocessing.get_context("spawn")
    # carjax's commands switch these on themselves, and a tuned peer deserves them too.
    huge_pages = {} if name == "plain" else huge_page_variables()
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, context) as process:
        with mock.patch.dict(os.environ, huge_pages):
            process.submit(_start, name, settings, cache).result()
        yield lambda *call: process.submit(_call, *call).result()
        process.submit(_call, Worker.close).result()


def _start(name: str, settings: Settings, cache: str) -> None:
    global _worker
    # The sides share a GPU, and the loader imports JAX into all of them.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    _worker = Worker(name, settings, cache)


def _call(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(_worker, *arguments)


def _import_side(name: str) -> Callable[[Workload, str], Side]:
    """Imports late, so that carjax's memory does not include PyTorch."""
    if name == "carjax":
        from benchmarks.carjax_side import CarjaxSide

        return CarjaxSide
    from benchmarks.peers.side import PeerSide

    return partial(PeerSide, tuned=name != "plain", compiled=name == "compiled")


def _peak_resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
