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
from data_pipelines.formats import any_path

# Without markup, so that a class or file named "[red]" stays text.
_messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_is_silent = False


def fall_silent() -> None:
    """From now on only warnings and errors are shown. Of several hosts, one tells the rest."""
    global _is_silent
    _is_silent = True


def say(message: str) -> None:
    if not _is_silent:
        _messages.print(message)


def progress_bar() -> Progress:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    hidden = _is_silent or not _messages.is_terminal
    return Progress(*columns, console=_messages, transient=True, disable=hidden, refresh_per_second=2)


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def score_note(results: dict[str, Any]) -> str:
    """Why a run has no score, or how it was estimated. Empty for an ordinary score."""
    unexplained = (
        "" if results["images"] else "There is no score, since the data has no val/ folder with masks."
    )
    return results.get("score_note", unexplained)


def print_run(results: dict[str, Any], workdir: str) -> None:
    if _is_silent:
        return
    if results["images"]:
        print_scores(results)
    if note := score_note(results):
        say(note)
    if comparison := results.get("labels_only"):
        say(f"Did the unlabelled data help? {comparison['answer']}")
    has_report = (any_path(workdir) / "report.html").exists()
    say(f"{'The model, preview.png and report.html are' if has_report else 'The model is'} in {workdir}.")


def print_scores(results: dict[str, Any]) -> None:
    table = Table("Class")
    table.add_column("IoU", justify="right")
    for name, iou in results["per_class_iou"].items():
        table.add_row(name, percent(iou))
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    console.print(
        f"{'Estimated ' * ('estimate' in results)}mIoU {percent(results['miou'])}, "
        f"pixel accuracy {percent(results['pixel_accuracy'])}, "
        f"on {counted(results['images'], 'image')} of {results['dataset']} {results['split']}"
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
        _messages.print(f"Warning: {record.getMessage()}")


@contextmanager
def as_command() -> Iterator[None]:
    """Shows our warnings plainly, and ends a user's mistake with one message and exit status 2."""
    loggers = [logging.getLogger(package) for package in ("carjax", "data_pipelines")]
    for logger in loggers:
        logger.handlers, logger.propagate = [_Warnings(logging.WARNING)], False
    try:
        yield
    except (UserError, OSError) as error:
        _messages.print(f"Error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        say("Interrupted.")
        sys.exit(130)
    finally:
        for logger in loggers:
            logger.handlers, logger.propagate = [], True
