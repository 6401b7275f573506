"""Times carjax beside its peers, taking turns. It needs no dataset and no download.

The peers are:

  plain        PyTorch in float32, eager, vectorised, with dense attention: as research code is published
  tuned        bfloat16 autocast, channels-last, fused attention and optimizer, huge pages
  compiled     tuned, with torch.compile. It runs only if --sides names it
  onnxruntime  carjax's own export, for predict and evaluate

The first call includes building and compiling, with empty caches. Peak memory is the process's, or on a GPU
what the framework allocated. The share is of the rate at which carjax multiplies two large matrices here,
with the operations counted in plain PyTorch.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import options
from benchmarks.reporting import describe_machine, publish
from benchmarks.speed import commands, loaders, operations, steps
from benchmarks.speed.case import Case, Request
from benchmarks.speed.turns import measure
from carjax import terminal
from carjax.flags import changes_in
from data_pipelines.errors import UserError

GROUPS: dict[str, dict[str, Callable[[Request], Case]]] = {
    "steps": {name: partial(steps.case, name) for name in steps.CONFIGS},
    "operations": {name: partial(operations.case, name) for name in operations.SHAPES},
    "loaders": {"load_stills": loaders.stills, "load_frames": loaders.frames, "load_mp4": loaders.mp4},
    "commands": {
        "predict_one": commands.one_picture,
        "predict_many": commands.many_pictures,
        "predict_huge": commands.huge_picture,
        "predict_video": commands.video,
        "evaluate": commands.evaluation,
    },
    "start": {"first_step": commands.first_step},
}
CASES = {name: make for group in GROUPS.values() for name, make in group.items()}
_PACKAGES = {
    "carjax": "jax",
    "plain": "torch",
    "tuned": "torch",
    "compiled": "torch",
    "onnxruntime": "onnxruntime",
}
_HEADERS = ("Side", "Median (ms)", "Range (ms)", "Ratio to\ncarjax", "First\ncall (s)", "Peak\n(GB)", "Share")


def parse(arguments: list[str] | None) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.speed",
        description=__doc__,
        epilog="groups and their cases:\n"
        + "".join(f"  {name:12}{', '.join(group)}\n" for name, group in GROUPS.items())
        + "\n--data and --config.KEY=VALUE change the train steps and first_step.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "cases", nargs="*", default=list(GROUPS), metavar="CASE", help="or group (default: all)"
    )
    parser.add_argument("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument(
        "--sides", nargs="+", choices=_PACKAGES, default=[x for x in _PACKAGES if x != "compiled"]
    )
    parser.add_argument("--rounds", type=int, default=5, help="turns that each side takes")
    parser.add_argument("--data", metavar="FOLDER", help="CamVid for tdc and card_tdc, else PASCAL VOC")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="for a JSON file of each case")
    args, others = parser.parse_known_args(arguments)
    args.cases = [name for each in args.cases for name in GROUPS.get(each, [each])]
    if unknown := [name for name in args.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}. --help lists them")
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    return args, others


def compared(sides: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    ours, count = sides.get("carjax", {}), sides.get("plain", {}).get("operations")
    return {
        name: side
        | {
            "ratio_to_carjax": side["seconds"] / ours["seconds"] if ours else None,
            "share": count / side["seconds"] / ours["product_rate"] if ours and count else None,
        }
        for name, side in sides.items()
    }


def _row(name: str, side: dict[str, Any]) -> list[str]:
    low, median, high = (
        f"{1000 * x:,.{1 if x < 1 else 0}f}"
        for x in (min(side["seconds_by_round"]), side["seconds"], max(side["seconds_by_round"]))
    )
    return [
        name,
        median,
        f"{low}-{high}",
        f"{side['ratio_to_carjax']:.2f}" if side["ratio_to_carjax"] else "",
        f"{side['first_seconds']:.1f}",
        f"{side['peak_bytes'] / 1e9:.2f}",
        f"{side['share']:.0%}" if side["share"] else "",
    ]


def _notes(case: Case, ours: dict[str, Any]) -> list[str]:
    if "waiting_share" in ours:
        return [
            "A step takes {step_seconds:.2f} s and a checkpoint stalls it by {checkpoint_seconds:.2f} s. "
            "At the config's checkpoint.every, {waiting_share:.2%} of training is waiting.".format(**ours)
        ]
    return (
        [f"carjax: {case.pictures / ours['seconds']:,.1f} pictures a second."]
        if case.pictures and ours
        else []
    )


def main(arguments: list[str] | None = None) -> None:
    args, flags = parse(arguments)
    packages, changes = sorted({_PACKAGES[name] for name in args.sides}), dict(changes_in(flags))
    if missing := [name for name in packages if not find_spec(name)]:
        raise UserError(
            f"The peers need more: pip install {' '.join(missing)}. Or leave them out of --sides."
        )
    for name in args.cases:
        for size in args.sizes:
            with tempfile.TemporaryDirectory() as scratch:
                case = CASES[name](
                    Request(size == "large", frozenset(args.sides), Path(scratch), args.data, changes)
                )
                terminal.say(f"\n{name}, {size}: {case.about}")
                sides = compared(
                    measure({x: case.recipes[x] for x in case.recipes if x in args.sides}, args.rounds)
                )
            words = [name, "--sizes", size, "--rounds", str(args.rounds), "--sides", *sides]
            command = " ".join(
                ["python -m benchmarks.speed", *words, *["--data DATA"] * bool(args.data), *flags]
            )
            gpu = next((side["gpu"] for side in sides.values() if side.get("gpu")), None)
            publish(
                {"command": command, "about": case.about, **describe_machine(gpu, packages), "sides": sides},
                _HEADERS,
                [_row(*each) for each in sides.items()],
                args.out and args.out / f"{name}-{size}.json",
                _notes(case, sides.get("carjax", {})),
            )


if __name__ == "__main__":
    options.run(main)
