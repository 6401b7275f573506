"""Times a method's train step in carjax and in PyTorch, taking turns.

  card      the self-training step of experiments/card_voc.py
  tdc       the step of experiments/tdc_camvid.py, and the share of carjax's that the prototype loss takes
  unimatch  the step of experiments/unimatch_voc.py
  card_tdc  the preset best's fine-tuning step, with clips of two frames, at its resolution for 360x480

The PyTorch sides are:

  plain     float32, eager, vectorised, dense attention: as research code is published
  tuned     bfloat16 autocast, channels-last, fused attention and optimizer, huge pages
  compiled  tuned, with torch.compile on the networks, UniMatch's colour changes, and all of its loss

Each side has its own process, random weights and the real loader. The time to the first step includes
building the networks and compiling, with empty caches. Peak memory is the process's on a CPU, and what the
framework allocated on a GPU.
"""

import argparse
import math
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from benchmarks.reporting import describe_machine, publish
from benchmarks.tables import UNFROZEN
from benchmarks.workers import SIDES, Remote, Worker, spawn
from carjax import terminal
from carjax.config import Settings
from carjax.workflows.presets import FINE_TUNE_CROP, PRESETS, preset_config
from data_pipelines.errors import UserError
from experiments import card_voc, tdc_camvid, unimatch_voc


def _best_preset() -> ConfigDict:
    """Its fine-tuning step on CamVid, with clips. The generated scenes are too small to fit it to."""
    patch = round(math.sqrt(360 * 480 / PRESETS["best"].patches))
    changes = {"data.name": "camvid", "data.crop": (patch * FINE_TUNE_CROP,) * 2, "model.patch_size": patch}
    return preset_config("best", "data", changes | UNFROZEN | {"data.clip_frames": 2})


_CONFIGS: dict[str, Callable[[], ConfigDict]] = {
    "card": card_voc.get_config,
    "tdc": tdc_camvid.get_config,
    "unimatch": unimatch_voc.get_config,
    "card_tdc": _best_preset,
}
_WARM_UP_STEPS = 2
# A turn starts with an idle device and a full loader, which a long one averages out.
_TURN_SECONDS, _FEWEST_STEPS = 1.0, 3


def parse_arguments(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.speed", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--method", choices=_CONFIGS, default="card")
    parser.add_argument(
        "--data",
        metavar="FOLDER",
        help="CamVid for tdc and card_tdc, else PASCAL VOC (default: generated scenes)",
    )
    parser.add_argument("--backbone", help="default: the config's")
    parser.add_argument("--batch-size", type=int, help="default: 2, or the preset's for card_tdc")
    parser.add_argument(
        "--crop", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"), help="default: the config's"
    )
    parser.add_argument("--rounds", type=int, default=7, help="turns that each side takes")
    parser.add_argument("--paper", action="store_true", help="time card_voc.py:paper")
    parser.add_argument("--sides", nargs="+", choices=SIDES, help="default: all, but compiled only on a GPU")
    parser.add_argument("--out", type=Path, metavar="FILE.json")
    options = parser.parse_args(arguments)
    if options.batch_size is None:
        options.batch_size = _best_preset().train.batch_size if options.method == "card_tdc" else 2
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if options.paper and options.method != "card":
        parser.error("--paper is for --method card. The other methods have one recipe each")
    if options.method == "tdc" and options.batch_size < 2:
        parser.error(
            "--batch-size must be 2 or more for tdc, since PSPNet normalises a 1x1 map over the batch"
        )
    return options


def settings_for(options: argparse.Namespace) -> Settings:
    config = card_voc.get_config("paper") if options.paper else _CONFIGS[options.method]()
    config.data.update({"root": options.data} if options.data else {"name": "scenes"})
    config.data.crop = tuple(options.crop or config.data.crop)
    backbone = options.backbone or config.model.backbone
    if backbone.startswith("dinov2") != config.model.backbone.startswith("dinov2"):
        raise UserError(
            f"--backbone is {backbone}. For {options.method}, give one like {config.model.backbone}."
        )
    config.model.update(backbone=backbone, weights="none")
    # The length only shapes the schedules.
    config.train.update(batch_size=options.batch_size, steps=config.train.supervised_steps + 50_000)
    return Settings.of(config)


def measure(settings: Settings, names: list[str] | None, rounds: int) -> dict[str, dict[str, Any]]:
    """Each side's facts, and its seconds per step in each round."""
    with ExitStack() as processes:
        sides: dict[str, Remote] = {}

        def start(name: str) -> str | None:
            terminal.say(f"Starting {name}.")
            sides[name] = processes.enter_context(spawn(name, settings))
            sides[name](Worker.seconds_per_step, _WARM_UP_STEPS)
            return sides[name](Worker.facts)["gpu"]

        first, *others = dict.fromkeys(names or SIDES)
        gpu = start(first)
        for name in others:
            if (names or gpu or name != "compiled") and bool(start(name)) != bool(gpu):
                raise UserError(f"Only one of {first} and {name} found a GPU. Install CUDA builds of both.")

        steps = {name: _steps_per_turn(side) for name, side in sides.items()}
        times: dict[str, list[float]] = {name: [] for name in sides}
        for number in range(1, rounds + 1):
            for name, side in sides.items():
                times[name].append(side(Worker.seconds_per_step, steps[name]))
            latest = ", ".join(f"{name} {_milliseconds(seconds[-1])} ms" for name, seconds in times.items())
            terminal.say(f"Round {number}/{rounds}: {latest}")
        facts = {
            name: side(Worker.facts) | {"steps_per_round": steps[name], "step_seconds_by_round": times[name]}
            for name, side in sides.items()
        }
        # This comes after the facts, so that it adds nothing to the peak memory.
        if settings.method == "tdc" and "carjax" in sides:
            facts["carjax"]["prototype_loss"] = sides["carjax"](Worker.time_prototype_loss, rounds)
        return facts


def _steps_per_turn(side: Remote) -> int:
    return max(_FEWEST_STEPS, math.ceil(_TURN_SECONDS / side(Worker.seconds_per_step, _FEWEST_STEPS)))


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.{1 if seconds < 1 else 0}f}"


def _command(options: argparse.Namespace, settings: Settings) -> str:
    """Spells out the defaults, and leaves out the paths."""
    words: list[object] = ["python -m benchmarks.speed", "--method", options.method]
    words += ["--data", settings.data.name.upper()] if options.data else []
    words += ["--backbone", settings.model.backbone, "--batch-size", options.batch_size]
    words += ["--crop", *settings.data.crop]
    words += ["--rounds", options.rounds, *(["--paper"] if options.paper else [])]
    return " ".join(map(str, words + (["--sides", *options.sides] if options.sides else [])))


def _row(name: str, side: dict[str, Any]) -> list[str]:
    times, ratio = side["step_seconds_by_round"], side["ratio_to_carjax"]
    return [
        name,
        side["precision"],
        _milliseconds(side["step_seconds"]),
        f"{_milliseconds(min(times))}-{_milliseconds(max(times))}",
        "n/a" if ratio is None else f"{ratio:.2f}",
        f"{side['first_step_seconds']:.1f}",
        f"{side['peak_bytes'] / 1e9:.2f}",
    ]


def main(arguments: list[str] | None = None) -> None:
    options = parse_arguments(arguments)
    has_peers = set(options.sides or SIDES) != {"carjax"}
    if has_peers and not find_spec("torch"):
        raise UserError("The peers need PyTorch: pip install torch. Or pass --sides carjax.")
    settings = settings_for(options)
    sides = measure(settings, options.sides, options.rounds)
    medians = {name: statistics.median(side["step_seconds_by_round"]) for name, side in sides.items()}
    for name, side in sides.items():
        gpu = side.pop("gpu")
        side["step_seconds"] = medians[name]
        side["ratio_to_carjax"] = medians[name] / medians["carjax"] if "carjax" in medians else None
    notes = []
    if loss := sides.get("carjax", {}).get("prototype_loss"):
        loss["seconds"] = statistics.median(loss["seconds_by_round"])
        loss["share_of_step"] = loss["seconds"] / medians["carjax"]
        notes.append(
            f"The prototype loss and its gradients, alone: {loss['seconds']:.3g} s, "
            f"or {loss['share_of_step']:.2%} of carjax's median step."
        )
    machine = describe_machine(gpu, ["jax", "flax", *(["torch"] if has_peers else [])])
    publish(
        {"command": _command(options, settings), "method": options.method, **machine, "sides": sides},
        (
            "Side",
            "Precision",
            "Median\nstep (ms)",
            "Range (ms)",
            "Ratio to\ncarjax",
            "First\nstep (s)",
            "Peak\n(GB)",
        ),
        [_row(name, side) for name, side in sides.items()],
        options.out,
        notes,
    )


if __name__ == "__main__":
    with terminal.as_command():
        main()
