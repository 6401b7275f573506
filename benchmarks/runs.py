"""Training runs whose scores are kept."""

import json
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from carjax.training.metrics_log import read_metrics
from carjax.training.run_folder import RunFolder

RESULTS = Path(__file__).parent / "results"
_PATHS = (("data", "root"), ("data", "labeled"), ("video", "key_model"), ("video", "update_model"))


def train(config: str, changes: Mapping[str, object], workdir: Path) -> dict[str, Any]:
    """Runs or resumes `experiments/CONFIG` or a preset, as a user would, and returns scores and settings."""
    flags = [f"--workdir={workdir}", *(f"--config.{name}={value}" for name, value in changes.items())]
    command = ["experiments.main", f"--config=experiments/{config}"]
    if ".py" not in config:
        command = ["carjax", "train", str(changes["data.root"]), f"--preset={config}"]
    resumed, start = workdir.exists(), time.monotonic()
    if status := subprocess.run([sys.executable, "-m", *command, *flags], check=False).returncode:
        sys.exit(status)
    return {"command_seconds": None if resumed else time.monotonic() - start} | _summarize(RunFolder(workdir))


def keep(result: Mapping[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result, indent=1) + "\n")


def _summarize(folder: RunFolder) -> dict[str, Any]:
    config, results = (json.loads(path.read_text()) for path in (folder.config, folder.results))
    del results["confusion"]
    for group, name in _PATHS:  # They mean nothing on another machine.
        config["settings"].get(group, {}).pop(name, None)
    pseudo_labels = [
        {name: value for name, value in row.items() if name == "step" or name.endswith("_miou")}
        for row in read_metrics(folder.metrics)
        if "pseudo_label_miou" in row
    ]
    return results | {
        "pseudo_labels": pseudo_labels,
        "labeled": folder.labeled.read_text().splitlines(),
        "settings": config["settings"],
        "versions": config["versions"],
    }
