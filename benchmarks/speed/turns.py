"""Each side has a process of its own, with empty caches, which is idle while another takes its turn."""

import math
import multiprocessing
import os
import pkgutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from benchmarks.speed.case import Recipe, Side
from carjax import terminal
from carjax.allocator import huge_page_variables
from data_pipelines.errors import UserError

_TURN_SECONDS, _TURN_CALLS, _AMPLE_SECONDS = 1.0, 3, 6.0

_side: Side


def measure(recipes: Mapping[str, Recipe], rounds: int) -> dict[str, dict[str, Any]]:
    """Each side's facts, with the seconds of its first call and of a call in each round."""
    with ExitStack() as processes:
        remotes, sides = {}, dict[str, dict[str, Any]]()
        for name, recipe in recipes.items():
            terminal.say(f"Starting {name}.")
            remotes[name] = remote = processes.enter_context(_spawned(name))
            first, calls = remote(_start, recipe), remote(_warm_up)
            done = [first] if recipe.first_is_typical else []
            sides[name] = {"first_seconds": first, "calls_per_round": calls, "seconds_by_round": done}
        for turn in range(rounds):
            for name, side in sides.items():
                if len(times := side["seconds_by_round"]) == turn:
                    times.append(remotes[name](_turn, side["calls_per_round"]))
        for name, side in sides.items():
            side |= remotes[name](_last_facts) | {"seconds": statistics.median(side["seconds_by_round"])}
    if len({bool(side["gpu"]) for side in sides.values() if "gpu" in side}) > 1:
        raise UserError("Only some sides found a GPU. Install CUDA builds of both JAX and PyTorch.")
    return sides


@contextmanager
def _spawned(name: str) -> Iterator[Callable[..., Any]]:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, context) as process:
        variables = dict.fromkeys(("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR"), cache)
        # carjax's commands switch these on themselves, and a tuned peer deserves them too.
        variables |= {} if name == "plain" else huge_page_variables()
        with mock.patch.dict(os.environ, variables):
            os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
            process.submit(os.getpid).result()
        yield lambda *call: process.submit(*call).result()


def _start(recipe: Recipe) -> float:
    global _side
    kind, start = pkgutil.resolve_name(recipe.side), time.perf_counter()
    _side = kind(*recipe.arguments)
    return time.perf_counter() - start + _seconds_per_call(1)


def _warm_up() -> int:
    """Returns the calls in a turn."""
    if not _side.is_resident:
        return 1
    call = _turn(_side.untimed_calls)
    return math.ceil(max(_TURN_SECONDS / call, min(_TURN_CALLS, _AMPLE_SECONDS / call), _side.untimed_calls))


def _turn(calls: int) -> float:
    if _side.is_resident:
        _seconds_per_call(_side.untimed_calls)
    return _seconds_per_call(calls)


def _seconds_per_call(calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        _side.call()
    _side.finish()
    return (time.perf_counter() - start) / calls


def _last_facts() -> dict[str, Any]:
    try:
        return _side.facts()
    finally:
        _side.close()
