"""The `carjax` command."""

import argparse
import json
import sys
from collections.abc import Sequence

import carjax
from carjax import allocator, terminal


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="carjax", description=carjax.__doc__, epilog="To train: python -m experiments.main --config=FILE"
    )
    parser.add_argument("--version", action="version", version=carjax.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    model = argparse.ArgumentParser(add_help=False)
    model.add_argument("model", metavar="MODEL", help="an exported model, or a run folder, finished or not")
    model.add_argument(
        "--step", type=int, metavar="N", help="the run's checkpoint to use (default: the latest)"
    )

    evaluate = commands.add_parser("evaluate", parents=[model], help="score a model on a dataset")
    evaluate.add_argument("data", metavar="DATA", help="a folder with VOC, Cityscapes or CamVid, or 'scenes'")
    evaluate.add_argument(
        "--split", metavar="NAME", help="default: the split that the dataset's protocol scores"
    )
    evaluate.add_argument("--video", action="store_true", help="add TC, mVC, and mIoU by key-frame distance")
    evaluate.add_argument("--key-interval", type=int, metavar="N", help="in place of a video model's own")
    evaluate.add_argument("--json", action="store_true", help="print the scores as JSON")

    export = commands.add_parser("export", parents=[model], help="write a run's model to a folder of its own")
    export.add_argument("--out", required=True, metavar="PATH", help="a folder that is new or empty")
    export.add_argument("--format", choices=["carjax"], default="carjax", help="safetensors and JSON")
    return parser


def main() -> None:
    allocator.restart_with_huge_pages()
    run(sys.argv[1:])


def run(argv: Sequence[str]) -> None:
    args = _parser().parse_args(argv)
    with terminal.as_command():
        if args.command == "export":
            carjax.export(args.model, args.out, args.step)
            terminal.say(f"Wrote {args.out}.")
            return
        results = carjax.evaluate(
            args.model, args.data, args.split, args.step, video=args.video, key_interval=args.key_interval
        )
        if args.json:
            print(json.dumps(results))
        else:
            terminal.print_scores(results)
