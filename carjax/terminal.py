"""What the commands show. Results go to standard output; progress and messages go to standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from data_pipelines.errors import UserError

# Without markup, so that a class or file named "[red]" stays text.
_messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    _messages.print(message)


def progress_bar() -> Progress:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    return Progress(
        *columns, console=_messages, transient=True, disable=not _messages.is_terminal, refresh_per_second=2
    )


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.2f}"


def print_run(results: dict[str, Any], workdir: str) -> None:
    if results["images"]:
        print_scores(results)
    else:
        say("There is no score, since the data has no val/ folder with masks.")
    say(f"The model, preview.png and report.html are in {workdir}.")


def print_scores(results: dict[str, Any]) -> None:
    table = Table("Class")
    table.add_column("IoU", justify="right")
    for name, iou in results["per_class_iou"].items():
        table.add_row(name, percent(iou))
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    console.print(
        f"mIoU {percent(results['miou'])}, pixel accuracy {percent(results['pixel_accuracy'])}, "
        f"on {results['images']} images of {results['dataset']} {results['split']}"
        + (f", {results['key_distance']} frames after a key frame" if "key_distance" in results else "")
    )
    if "miou_by_distance" in results:
        console.print("mIoU by distance, from 0: " + ", ".join(map(percent, results["miou_by_distance"])))
    if "tc" in results:
        console.print(
            "TC {}, mVC8 {}, mVC16 {}".format(*(percent(results[x]) for x in ("tc", "mvc8", "mvc16")))
        )


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(f"Warning: {record.getMessage()}")


@contextmanager
def as_command() -> Iterator[None]:
    """Shows our warnings plainly, and ends a user's mistake with one message and exit status 2."""
    loggers = [logging.getLogger(package) for package in ("carjax", "data_pipelines")]
    for logger in loggers:
        logger.handlers, logger.propagate = [_Warnings(logging.WARNING)], False
    try:
        yield
    except (UserError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        say("Interrupted.")
        sys.exit(130)
    finally:
        for logger in loggers:
            logger.handlers, logger.propagate = [], True
