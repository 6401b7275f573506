"""What the benchmarks print and save alike."""

import json
import os
import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table


def describe_machine(gpu: str | None, packages: Iterable[str]) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "hardware": {"cpu": model[1] if model else platform.machine(), "cores": cores, "gpu": gpu},
        "versions": {"python": platform.python_version()} | {name: version(name) for name in packages},
    }


def publish(
    results: dict[str, Any],
    headers: Sequence[str],
    rows: Iterable[Sequence[str]],
    out: Path | None,
    notes: Iterable[str] = (),
) -> None:
    """Prints the table, `notes`, and the command and machine of `results`, and writes `results` to `out`."""
    table = Table(headers[0], *(Column(header, justify="right") for header in headers[1:]))
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    print(*notes, results["command"], sep="\n")
    for part in ("hardware", "versions"):
        print(", ".join(f"{name} {value}" for name, value in results[part].items() if value))
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(json.dumps(results, indent=2) + "\n")
