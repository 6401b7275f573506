"""The command line of a benchmark that trains the preset `quick` with several seeds."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.runs import RESULTS
from carjax import terminal
from carjax.flags import changes_in


def parse(
    name: str, about: str | None, arguments: list[str] | None
) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The options, and the settings that were changed."""
    parser = argparse.ArgumentParser(
        f"python -m benchmarks.{name}",
        description=about,
        epilog="Any setting can be changed with --config.KEY=VALUE.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--data", type=Path, help="the dataset's folder")
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[0, 1, 2], help="each can have its own process"
    )
    parser.add_argument("--limit", type=int, metavar="N", help="for a trial, use only this many pictures")
    parser.add_argument("--runs", type=Path, default=Path("runs", name), help="where the runs go")
    parser.add_argument("--results", type=Path, default=RESULTS / name, help="where their scores go")
    args, others = parser.parse_known_args(arguments)
    return args, dict(changes_in(others))


def add_run_options(parser: argparse.ArgumentParser, run_name: str) -> None:
    """Those that `runs.make_missing` reads."""
    parser.add_argument("--data", help="the dataset's folder")
    parser.add_argument(
        "--ifr-lists", type=Path, metavar="FOLDER", help="with IFR's lists of labelled frames"
    )
    parser.add_argument("--only", nargs="+", metavar=run_name, help="make only these runs")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="where the runs go")
    parser.add_argument("--results", type=Path, default=RESULTS, help="where their scores go")


def run(main: Callable[[], None]) -> None:
    # This process predicts while others train, so none may claim the whole of a GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with terminal.as_command():
        main()
