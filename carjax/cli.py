"""The `carjax` command."""

import argparse
import json
import sys
from collections.abc import Sequence

import carjax
from carjax import allocator, terminal

_DATA = "your own folder, one with VOC, Cityscapes or CamVid, packed data, or 'scenes'"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="carjax", description=carjax.__doc__)
    parser.add_argument("--version", action="version", version=carjax.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    check = commands.add_parser("check", help="say what a dataset holds, and all that is wrong with it")
    check.add_argument("data", metavar="DATA", help=_DATA)

    train = commands.add_parser(
        "train",
        help="train a model with a preset, or resume it",
        epilog="Any setting can be changed with --config.KEY=VALUE.",
        allow_abbrev=False,
    )
    train.add_argument("data", metavar="DATA", help=_DATA)
    train.add_argument("--workdir", required=True, metavar="RUN", help="the run's folder")
    train.add_argument(
        "--preset", choices=["quick", "best"], default="quick", help="quick (the default) freezes the encoder"
    )
    train.add_argument("--distributed", action="store_true", help="this is one of several hosts")

    model = argparse.ArgumentParser(add_help=False)
    model.add_argument("model", metavar="MODEL", help="an exported model, or a run folder, finished or not")
    model.add_argument(
        "--step", type=int, metavar="N", help="the run's checkpoint to use (default: the latest)"
    )

    evaluate = commands.add_parser("evaluate", parents=[model], help="score a model on a dataset")
    evaluate.add_argument("data", metavar="DATA", help=_DATA)
    evaluate.add_argument(
        "--split", metavar="NAME", help="default: the split that the dataset's protocol scores"
    )
    evaluate.add_argument("--video", action="store_true", help="add TC, mVC, and mIoU by key-frame distance")
    evaluate.add_argument("--key-interval", type=int, metavar="N", help="in place of a video model's own")
    evaluate.add_argument("--json", action="store_true", help="print the scores as JSON")

    predict = commands.add_parser("predict", parents=[model], help="write masks for pictures and videos")
    predict.add_argument("inputs", nargs="+", metavar="INPUT", help="a picture, a video, or a folder of them")
    predict.add_argument("--out", required=True, metavar="DIR", help="where the masks go")
    predict.add_argument(
        "--confidence", action="store_true", help="also write a map of how sure the model is"
    )
    predict.add_argument("--flip", action="store_true", help="average with the mirror image")
    predict.add_argument(
        "--scales", type=float, nargs="+", metavar="S", help="average over these, not the model's own"
    )
    predict.add_argument(
        "--no-steady", dest="steady", action="store_false", help="predict each frame of a video by itself"
    )
    predict.add_argument(
        "--frames", action="store_true", help="each folder of pictures is a video, as it is below videos/"
    )
    predict.add_argument(
        "--suggest", type=int, default=10, metavar="N", help="how many to list for labelling (default: 10)"
    )
    predict.add_argument(
        "--suggest-by",
        choices=["spread", "unsure"],
        default="spread",
        help="evenly spread (the default), or unsure and unlike each other",
    )

    export = commands.add_parser("export", parents=[model], help="write a model for use elsewhere")
    export.add_argument("--out", required=True, metavar="PATH", help="a new file for onnx, else a new folder")
    export.add_argument(
        "--format",
        choices=["carjax", "stablehlo", "onnx"],
        default="carjax",
        help="carjax (the default) is safetensors and JSON",
    )
    export.add_argument(
        "--size",
        nargs=2,
        type=int,
        metavar=("HEIGHT", "WIDTH"),
        help="of the pictures that a stablehlo or onnx export takes (default: as in training)",
    )

    report = commands.add_parser("report", help="write one page about one or more runs")
    report.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder")
    report.add_argument("--out", required=True, metavar="FILE", help="the HTML file to write")

    pack = commands.add_parser("pack", help="write a dataset as a few large files, for a pod or a bucket")
    pack.add_argument("data", metavar="DATA", help=_DATA)
    pack.add_argument("--out", required=True, metavar="DIR", help="a new folder")
    pack.add_argument("--name", default="auto", help="as the setting data.name, such as cityscapes_full")
    return parser


def main() -> None:
    allocator.prepare_process()
    run(sys.argv[1:])


def run(argv: Sequence[str]) -> None:
    parser = _parser()
    args, others = parser.parse_known_args(argv)
    if others and args.command != "train":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    with terminal.as_command():
        match args.command:
            case "check":
                carjax.check(args.data)
            case "train":
                from carjax.flags import changes_in  # Not before it is needed, so that --help is quick.

                changes = changes_in(others)
                results = carjax.train(
                    args.data, args.workdir, args.preset, changes, distributed=args.distributed
                )
                terminal.print_run(results, args.workdir)
            case "evaluate":
                options = {"video": args.video, "key_interval": args.key_interval}
                results = carjax.evaluate(args.model, args.data, args.split, args.step, **options)
                if args.json:
                    print(json.dumps(results))
                else:
                    terminal.print_scores(results)
            case "predict":
                carjax.predict(**{name: value for name, value in vars(args).items() if name != "command"})
            case "export":
                carjax.export(args.model, args.out, args.step, format=args.format, size=args.size)
                terminal.say(f"Wrote {args.out}.")
            case "report":
                carjax.report(args.runs, args.out)
                terminal.say(f"Wrote {args.out}.")
            case "pack":
                carjax.pack(args.data, args.out, name=args.name)
