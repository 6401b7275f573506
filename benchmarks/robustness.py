"""Does a run come out the same whatever happens to it? Tiny networks, generated scenes, CPU processes.

python -m benchmarks.robustness [CHECK ...] [--out FILE]
"""

import argparse
import io
import json
import os
import random
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import PIL.Image
import psutil
import safetensors.numpy

import carjax
from benchmarks.jobs import Job, as_flags, completed
from benchmarks.reporting import describe_machine
from benchmarks.runs import RESULTS, keep
from carjax.hosts import PATIENCE_SECONDS
from carjax.methods import METHODS
from carjax.training.metrics_log import read_metrics
from data_pipelines.masks import write_mask
from data_pipelines.sources import scenes

Findings = dict[str, Any]

_SCORED = "val[:7]"  # Neither two hosts nor four devices divide it.
_SETTINGS = {
    "data.crop": (33, 33),
    "data.clip_frames": 2,
    "model.output_stride": 8,
    "train.log_every": 1,
    "train.precision": "float32",
    "card.width": 8,
    "eval.split": _SCORED,
    "eval.pseudo_label_crops": 0,
}
# Adam would turn the rounding of a gradient near 0 into a full step. The rest makes every loss count at once.
_COMPARABLE = {
    "optimizer.name": "sgd",
    "optimizer.ramp_steps": 0,
    "self_training.teacher_decay": 0.5,
    "tdc.ramp_steps": 1,
    "unimatch.threshold": 0.2,
    "ifr.ramp_steps": 1,
    "cac.threshold": 0.0,
    "train.steps": 3,
    "train.supervised_steps": 0,
}
_LAYOUTS = {"four devices": (1, 4), "two hosts": (2, 2)}
_ROUNDING = 1e-4


def _command(changes: dict[str, Any]) -> list[str]:
    return ["experiments.main", "--config=experiments/demo.py", *as_flags(_SETTINGS | changes)]


def _compared(run: Path, reference: Path) -> Findings:
    rows, expected = (read_metrics(x / "metrics.jsonl") for x in (run, reference))
    weights, others = (safetensors.numpy.load_file(x / "model/model.safetensors") for x in (run, reference))
    return {
        "each_step_logged_once": [row["step"] for row in rows] == list(range(1, len(expected) + 1)),
        "loss_difference": max(abs(a["loss"] / b["loss"] - 1) for a, b in zip(rows, expected, strict=False)),
        "weight_difference": max(float(np.abs(x - others[name]).max()) for name, x in weights.items()),
        "bit_identical": all(x.tobytes() == others[name].tobytes() for name, x in weights.items()),
    }


def _is_close(compared: Findings) -> bool:
    differences = compared["loss_difference"], compared["weight_difference"]
    return compared["each_step_logged_once"] and max(differences) < _ROUNDING


def _last_step(run: Path) -> int:
    return max((row["step"] for row in read_metrics(run / "metrics.jsonl")), default=0)


def _saved_step(run: Path) -> int:
    return max((int(x.name) for x in run.glob("checkpoints/*") if x.name.isdigit()), default=0)


def agreement(method: str, folder: Path) -> Findings:
    """Four devices and two hosts against one device, which also scores their models again."""
    command, found = _command(_COMPARABLE | {"method": method}), {}
    completed(command, folder / "one device")
    for name, layout in _LAYOUTS.items():
        confusion = completed(command, run := folder / name, *layout)["confusion"]
        same = confusion == carjax.evaluate(run, "scenes", _SCORED)["confusion"]
        found[name] = _compared(run, folder / "one device") | {"same_confusion": same}
    return found | {"holds": all(_is_close(x) and x["same_confusion"] for x in found.values())}


def preset(folder: Path) -> Findings:
    """`carjax train` on two hosts against one, on a folder without val/: cache, estimate and report."""
    for number, record in enumerate(scenes.load().train[:16]):
        files = {"videos": record.read_image(), "masks": record.read()[1] if number % 2 else None}
        for kind, pixels in files.items():
            if pixels is not None:
                path = folder / f"data/{kind}/{number // 2}/{number % 2}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                PIL.Image.fromarray(pixels).save(path)
    small = {"model.backbone": "dinov2_tiny", "model.patch_size": 16, "card.width": 8, "train.log_every": 1}
    small |= {"cache.labeled_views": 8, "cache.unlabeled_views": 6, "train.precision": "float32"}
    command = ["carjax", "train", str(folder / "data"), *as_flags(small | _COMPARABLE)]
    one, two = (completed(command, folder / str(hosts), hosts) for hosts in (1, 2))
    found = _compared(folder / "2", folder / "1") | {"estimates": [one["miou"], two["miou"]]}
    has_figures = "<canvas" in (folder / "2" / "report.html").read_text()
    return found | {"holds": _is_close(found) and abs(one["miou"] - two["miou"]) < 0.1 and has_figures}


def moves(folder: Path, steps: int = 12) -> Findings:
    """One run goes from two hosts to one and back, stopped by a signal each time, with its state divided."""
    changes = _COMPARABLE | {"method": "supervised", "train.steps": steps}
    # On four devices, since over this many steps their rounding alone takes weights 6e-4 from one device's.
    completed(_command(changes), folder / "unbroken", 1, 4)
    command, run, stops = _command(changes | {"train.fsdp": True}), folder / "moved", []
    for hosts, devices, number in ((2, 2, signal.SIGTERM), (1, 1, signal.SIGINT)):
        done = _saved_step(run)
        with Job(command, run, hosts, devices) as job:
            job.wait_for_step(done + 1)
            job.processes[-1].send_signal(number)
            job.finish(128 + number)
        stops.append({"hosts": hosts, "signal": number.name, "saved_step": _saved_step(run)})
    was_unfinished = _saved_step(run) < steps
    completed(command, run, 2, 2)
    compared = _compared(run, folder / "unbroken")
    return {"stops": stops, **compared, "holds": _is_close(compared) and was_unfinished}


def kills(folder: Path, count: int = 20, steps: int = 80) -> Findings:
    """Each SIGKILL comes a random moment after some step is logged. Every second step is saved."""
    command = _command({"train.steps": steps, "train.supervised_steps": steps // 2, "checkpoint.every": 2})
    completed(command, folder / "unbroken")
    seconds = [row["seconds"] for row in read_metrics(folder / "unbroken" / "metrics.jsonl")]
    between_saves = float(np.median(np.diff(seconds[::2])))
    rng, run, found = random.Random(0), folder / "killed", []
    fixed = [steps // 2, steps // 2 + 1, steps]
    for target in sorted([*fixed, *rng.sample(range(1, steps - 20), count - len(fixed))]):
        step = max(target, _saved_step(run) + 1)
        with Job(command, run) as job:
            job.wait_for_step(step)
            time.sleep(rng.uniform(0, between_saves))
            job.processes[0].kill()
            job.finish(-signal.SIGKILL)
        during_save = any(run.glob("checkpoints/*tmp*"))
        found.append({"logged": _last_step(run), "saved": _saved_step(run), "during_save": during_save})
    completed(command, run)
    compared = _compared(run, folder / "unbroken")
    holds = (
        compared["bit_identical"] and compared["each_step_logged_once"] and not compared["loss_difference"]
    )
    return {"stage_ends": [steps // 2, steps], "kills": found, **compared, "holds": holds}


def dead_hosts(folder: Path) -> Findings:
    """Seconds until the other host exits. A frozen host closes no connection, as when its power is cut."""
    command, seconds = _command({"method": "supervised", "train.steps": 10**6}), {}
    for name, host, number in (("first killed", 0, signal.SIGKILL), ("second frozen", 1, signal.SIGSTOP)):
        with Job(command, folder / name, hosts=2) as job:
            job.wait_for_step(2)
            job.processes[host].send_signal(number)
            start = time.monotonic()
            status = job.processes[1 - host].wait(10 * PATIENCE_SECONDS)
            seconds[name] = {"seconds": round(time.monotonic() - start), "status": status}
    return seconds | {
        "holds": all(x["status"] and x["seconds"] < 2 * PATIENCE_SECONDS for x in seconds.values())
    }


def memory(folder: Path, steps: int = 5000, every: int = 250) -> Findings:
    """Resident megabytes through CARD's second stage, with a checkpoint at each reading."""
    length = {"train.steps": steps + every, "train.supervised_steps": 0, "train.batch_size": 2}
    command = _command(length | {"data.crop": (17, 17), "train.log_every": every, "checkpoint.every": every})
    resident = {}
    with Job(command, folder) as job:
        for step in range(every, steps + 1, every):
            job.wait_for_step(step)
            resident[step] = round(psutil.Process(job.processes[0].pid).memory_info().rss / 1e6)
    fifths = np.reshape(list(resident.values()), (5, -1)).mean(1)
    growth = float(fifths[-1] / fifths[1] - 1)  # In the first fifth the cache of decoded pictures fills.
    return {"megabytes": resident, "growth": growth, "holds": growth < 0.02}


def start_up(folder: Path, videos: int = 200, frames: int = 500) -> Findings:
    """Seconds to TDC's first step, compilation included, with 100,000 frames as files and packed."""
    image, mask = scenes.load().train[0].read()
    assert mask is not None
    PIL.Image.fromarray(image).save(picture := io.BytesIO(), "JPEG")
    for video in range(videos):
        (own := folder / f"files/videos/{video}").mkdir(parents=True)
        for frame in range(frames):
            (own / f"{frame}.jpg").write_bytes(picture.getvalue())
        write_mask(folder / f"files/masks/{video}/0.png", mask, scenes.CLASSES)
    start, seconds = time.monotonic(), {}
    carjax.pack(folder / "files", folder / "packed")
    packing = round(time.monotonic() - start)
    for name in ("files", "packed"):
        data = {
            "data.name": "auto",
            "data.root": folder / name,
            "data.labeled": "all",
            "eval.split": "default",
        }
        command = _command(data | {"method": "tdc", "train.supervised_steps": 0})
        start, cache = time.monotonic(), {"JAX_COMPILATION_CACHE_DIR": str(folder / f"cache of {name}")}
        with mock.patch.dict(os.environ, cache), Job(command, folder / f"run on {name}") as job:
            job.wait_for_step(1)
            seconds[name] = round(time.monotonic() - start)
    return {"seconds": seconds, "packing_seconds": packing, "holds": max(seconds.values()) < 60}


CHECKS: dict[str, Callable[[Path], Findings]] = {
    **{
        method: partial(agreement, method)
        for method in METHODS
        if method not in ("supervised", "self_training")
    },
    **{check.__name__: check for check in (preset, moves, kills, dead_hosts, memory, start_up)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"{', '.join(CHECKS)} (default: all)")
    parser.add_argument("--out", type=Path, default=RESULTS / "robustness.json", help="keeps other checks")
    args, failed = parser.parse_args(), []
    if unknown := set(args.checks) - set(CHECKS):
        parser.error(f"there is no check {', '.join(unknown)}")
    for name in args.checks or CHECKS:
        with tempfile.TemporaryDirectory() as folder:
            found = CHECKS[name](Path(folder)) | {"XLA_FLAGS": os.environ.get("XLA_FLAGS", "")}
        print(name, json.dumps(found), flush=True)
        failed += [] if found["holds"] else [name]
        kept = json.loads(args.out.read_text()) if args.out.exists() else {}
        keep(kept | describe_machine(None, ("jax", "orbax-checkpoint")) | {name: found}, args.out)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
