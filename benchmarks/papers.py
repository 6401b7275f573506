"""Prints the tables of CARD and TDC with carjax's figures beside the published ones, and makes their runs.

    python -m benchmarks.papers [TABLE ...] [--list] [--data DATA [--ifr-lists FOLDER]]

With --data it first makes the runs that have no result yet. An interrupted run resumes.
"""

import argparse
import json
import statistics
from pathlib import Path

from benchmarks import options, runs
from benchmarks.jobs import as_flags
from benchmarks.paper_tables import PAPER_TABLES, Cell, PaperTable, name_of
from data_pipelines.errors import UserError


def markdown(table: PaperTable, folder: Path) -> str:
    def shown(cell: Cell) -> str:
        paths = [folder / f"{name_of(run)}.json" for run in cell.runs]
        scores = [json.loads(path.read_text())[table.score] for path in paths if path.exists()]
        ours = f"{statistics.mean(scores):.2f}" if scores else "not run"
        part = f", {len(scores)} of {len(paths)} folds" if 0 < len(scores) < len(paths) else ""
        return f"{ours}{part} ({cell.published:.2f})"

    columns = list(next(iter(table.rows.values())))
    rows = [[f"{table.score}: ours (published)", *columns], ["---", *["--:"] * len(columns)]]
    rows += [[name, *map(shown, row.values())] for name, row in table.rows.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.papers",
        description=__doc__,
        epilog="tables:\n" + "\n".join(f"  {name:8}{table.about}" for name, table in PAPER_TABLES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="default: all")
    parser.add_argument("--list", action="store_true", help="print each run's name, config and settings")
    options.add_run_options(parser, "NAME")
    args = parser.parse_args(arguments)
    if unknown := set(args.tables) - PAPER_TABLES.keys():
        raise UserError(f"There is no table {', '.join(unknown)}. Choose from {', '.join(PAPER_TABLES)}.")
    tables, results = (
        {name: PAPER_TABLES[name] for name in args.tables or PAPER_TABLES},
        args.results / "papers",
    )
    wanted = {name: run for table in tables.values() for name, run in table.runs.items()}
    runs.make_missing(wanted, args, "papers")
    for name, run in wanted.items() if args.list else ():
        flags = " ".join([f"--config=experiments/{run.config}", *as_flags(run.changes)])
        state = "done" if (results / f"{name}.json").exists() else "not run"
        print(f"{name} ({state}): {flags}, fold {run.fold}")
    for name, table in () if args.list else tables.items():
        print(f"{name}: {table.about}\n\n{markdown(table, results)}\n")


if __name__ == "__main__":
    options.run(main)
