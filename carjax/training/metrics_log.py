"""`metrics.jsonl`, and the same numbers for TensorBoard."""

import json
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from carjax.formats import write_text


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The whole lines. A run that was killed may have left part of one more."""
    lines = path.read_text(encoding="utf-8").split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


class MetricsLog(AbstractContextManager):
    def __init__(self, path: Path, start_step: int):
        """Drops the steps after `start_step`, which the run is about to take again."""
        write_text(
            path, "".join(json.dumps(row) + "\n" for row in read_metrics(path) if row["step"] <= start_step)
        )
        self._file = path.open("a", encoding="utf-8", buffering=1)
        self._tensorboard = SummaryWriter(str(path.parent), purge_step=start_step + 1)

    def write(self, step: int, stage: str, metrics: dict[str, float]) -> None:
        self._file.write(json.dumps({"step": step, "stage": stage} | metrics) + "\n")
        for name, value in metrics.items():
            self._tensorboard.add_scalar(name, value, step)

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self._tensorboard.close()
