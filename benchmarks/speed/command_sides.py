"""Sides that start a process for each call. They import little: a child's peak starts at its parent's."""

import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import count, pairwise
from pathlib import Path
from typing import Any

from benchmarks.jobs import ROOT, as_flags
from benchmarks.speed.case import Side
from carjax.config import Settings
from carjax.schema import walk

_STEPS = 6


class Command(Side):
    """`python -m WORDS`, where `{out}` stands for a new folder."""

    is_resident = False

    def __init__(self, *words: str):
        self._words, self._scratch, self._calls = words, tempfile.TemporaryDirectory(), count()

    def call(self) -> None:
        done = subprocess.run(self._command(), cwd=ROOT, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{done.args} failed.\n{done.stderr}")

    def close(self) -> None:
        self._scratch.cleanup()

    def _command(self) -> list[str]:
        self._out = Path(self._scratch.name, str(next(self._calls)))
        return [sys.executable, "-m", *(word.replace("{out}", str(self._out)) for word in self._words)]


class FirstStep(Command):
    """A new run, up to its first finished step. Its facts come from one more, which saves a checkpoint."""

    def __init__(self, settings: Settings):
        short = {"train.supervised_steps": 0, "train.log_every": 1, "checkpoint.every": _STEPS - 2}
        flags = as_flags({name: value for name, value, _ in walk(settings)} | short)
        super().__init__("experiments.main", "--config=experiments/card_voc.py", "--workdir={out}", *flags)
        self._every = settings.checkpoint.every
        self._ended = ExitStack()  # They are waited for later, since dying takes a while.

    def call(self) -> None:
        self._train_until(1)

    def facts(self) -> dict[str, Any]:
        from carjax.training.metrics_log import read_metrics

        self._train_until(_STEPS + 1)
        self._ended.close()
        return super().facts() | waiting(read_metrics(self._out / "metrics.jsonl")[:_STEPS], self._every)

    def _train_until(self, step: int) -> None:
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process, lines = self._ended.enter_context(subprocess.Popen(self._command(), cwd=ROOT, **pipes)), []
        for line in process.stdout or ():
            if line.startswith(f"step {step}/"):
                return process.kill()
            lines.append(line)
        raise RuntimeError("The run ended early.\n" + "".join(lines))


def waiting(rows: list[dict[str, Any]], every: int) -> dict[str, float]:
    """From a row for each step. The longest wait is the checkpoint's, which comes once in `every` steps."""
    *for_data, stall = sorted(row["waiting_seconds"] for row in rows[1:])
    step = statistics.median(b["seconds"] - a["seconds"] for a, b in pairwise(rows))
    share = (statistics.mean(for_data) + stall / every) / step
    return {"step_seconds": step, "checkpoint_seconds": stall, "waiting_share": share}
