"""Training runs whose scores are kept."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks.jobs import as_flags, status_and_peak_bytes
from benchmarks.tables import Run
from carjax.training.metrics_log import read_metrics
from carjax.training.run_folder import RunFolder
from data_pipelines.errors import UserError

RESULTS = Path(__file__).parent / "results"
_PATHS = (("data", "root"), ("data", "labeled"), ("video", "key_model"), ("video", "update_model"))


def train(config: str, changes: Mapping[str, object], workdir: Path) -> dict[str, Any]:
    """Runs or resumes `experiments/CONFIG` or a preset, as a user would, and returns scores and settings."""
    flags = [f"--workdir={workdir}", *as_flags(changes)]
    command = ["experiments.main", f"--config=experiments/{config}"]
    if ".py" not in config:
        command = ["carjax", "train", str(changes["data.root"]), f"--preset={config}"]
    resumed, start = workdir.exists(), time.monotonic()
    status, peak = status_and_peak_bytes([*command, *flags])
    if status:
        sys.exit(status)
    costs = {"command_seconds": time.monotonic() - start, "peak_megabytes": peak / 2**20}
    return (dict.fromkeys(costs) if resumed else costs) | _summarize(RunFolder(workdir))


def make_missing(wanted: Mapping[str, Run], args: argparse.Namespace, group: str) -> None:
    """Makes those runs that have no result in `args.results / group`, if `args` names the data."""
    if unknown := set(args.only or ()) - wanted.keys():
        raise UserError(f"There is no run {', '.join(unknown)}. Choose from {', '.join(wanted)}.")
    pending = {
        name: {"data.root": args.data, **run.changes, **_labels(run.fold, args.ifr_lists)}
        for name, run in wanted.items()
        if args.data
        and name in (args.only or [name])
        and not (args.results / group / f"{name}.json").exists()
    }
    for name, changes in pending.items():
        keep(
            train(wanted[name].config, changes, args.runs / group / name),
            args.results / group / f"{name}.json",
        )


def _labels(fold: str, lists: Path | None) -> dict[str, object]:
    if fold.isdecimal():
        return {"data.fold": fold}
    pattern = f"*_{fold.removeprefix('ifr').lstrip('_') or '1-30'}.txt"
    found = [path for path in (lists or Path()).glob(pattern) if "unsup" not in path.name]
    if len(found) != 1:
        raise UserError(f"--ifr-lists must name a folder with one list {pattern}.")
    return {"data.labeled": found[0]}


def keep(result: Mapping[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result, indent=1) + "\n")


def _summarize(folder: RunFolder) -> dict[str, Any]:
    config, results = (json.loads(path.read_text()) for path in (folder.config, folder.results))
    del results["confusion"]
    for group, name in _PATHS:  # They mean nothing on another machine.
        config["settings"].get(group, {}).pop(name, None)
    rows = read_metrics(folder.metrics)
    last_stage = [row for row in rows if row["stage"] == rows[-1]["stage"]]
    steps = [(b["seconds"] - a["seconds"]) / (b["step"] - a["step"]) for a, b in pairwise(last_stage)]
    pseudo_labels = [
        {name: value for name, value in row.items() if name == "step" or name.endswith("_miou")}
        for row in rows
        if "pseudo_label_miou" in row
    ]
    return results | {
        "step_milliseconds": 1000 * statistics.median(steps) if steps else None,
        "pseudo_labels": pseudo_labels,
        "labeled": folder.labeled.read_text().splitlines(),
        "settings": config["settings"],
        "versions": config["versions"],
    }
