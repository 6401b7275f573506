"""Makes the runs of an accuracy table that have no result yet, then prints it with mean and spread.

    python -m benchmarks.accuracy TABLE --data DATA [--ifr-lists FOLDER]

Without --data it only prints. An interrupted run resumes. To repeat a run, delete its result.
"""

import argparse
import json
import statistics
from pathlib import Path

from benchmarks import options, runs
from benchmarks.tables import TABLES, Table


def markdown(table: Table, folder: Path, score: str) -> str:
    lines = [
        f"| {score} | {' | '.join(f'Fold {fold}' for fold in table.folds)} | Mean ± SD | Minutes |",
        "|---|" + "--:|" * (len(table.folds) + 2),
    ]
    for row in table.rows:
        paths = {fold: folder / f"{row}-{fold}.json" for fold in table.folds}
        done = {fold: json.loads(path.read_text()) for fold, path in paths.items() if path.exists()}
        done = {fold: result for fold, result in done.items() if result.get(score) is not None}
        scores = [result[score] for result in done.values()]
        cells = [f"{done[fold][score]:.1f}" if fold in done else "not run" for fold in table.folds]
        has_mean = len(scores) > 1 and table.folds_are_alike
        spread = f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}" if has_mean else ""
        minutes = (
            f"{statistics.median(result['seconds'] for result in done.values()) / 60:.0f}" if done else ""
        )
        lines.append("| " + " | ".join([row, *cells, spread, minutes]) + " |")
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.accuracy",
        description=__doc__,
        epilog="tables:\n" + "\n".join(f"  {name:20}{table.about}" for name, table in TABLES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("table", choices=TABLES, metavar="TABLE")
    options.add_run_options(parser, "ROW-FOLD")
    args = parser.parse_args(arguments)
    table = TABLES[args.table]
    runs.make_missing(table.runs(), args, args.table)
    print("\n\n".join(markdown(table, args.results / args.table, score) for score in table.scores))


if __name__ == "__main__":
    options.run(main)
