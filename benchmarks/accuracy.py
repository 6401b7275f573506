"""CARD's Table 3 on CamVid: runs the rows that have no result yet, then prints mean and spread.

    python -m benchmarks.accuracy --data CAMVID --ifr-list train_sup_1-30.txt

Without --data it only prints. An interrupted run resumes. To repeat a run, delete its result.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from carjax.training.metrics_log import read_metrics
from carjax.training.run_folder import RunFolder

RESULTS = Path(__file__).parent / "results" / "card_table3"
FOLDS = ("ifr", "1", "2")
ROWS: dict[str, tuple[tuple[str, ...], dict[str, object]]] = {
    "labels_only": (FOLDS, {"method": "supervised"}),
    "self_training": (FOLDS[:1], {"method": "self_training", "self_training.weighted_loss": False}),
    "weighted_loss": (FOLDS[:1], {"method": "self_training"}),
    "printed_vote": (FOLDS[:1], {"card.vote": "printed"}),
    "card": (FOLDS, {}),
}


def run(row: str, fold: str, args: argparse.Namespace) -> dict[str, Any]:
    labels = {"data.labeled": args.ifr_list} if fold == "ifr" else {"data.fold": fold}
    changes = {"data.root": args.data} | labels | ROWS[row][1]
    folder = RunFolder(args.runs / f"{row}-{fold}")
    command = [
        "-m",
        "experiments.main",
        "--config=experiments/card_camvid_small.py",
        f"--workdir={folder.path}",
    ]
    flags = [f"--config.{name}={value}" for name, value in changes.items()]
    if status := subprocess.run([sys.executable, *command, *flags], check=False).returncode:
        sys.exit(status)
    return summarize(folder)


def summarize(folder: RunFolder) -> dict[str, Any]:
    """The run's scores and all that is needed to repeat it, without this machine's paths."""
    config, results = (json.loads(path.read_text()) for path in (folder.config, folder.results))
    del config["settings"]["data"]["root"], config["settings"]["data"]["labeled"], results["confusion"]
    pseudo_labels = [
        {name: value for name, value in row.items() if name == "step" or name.endswith("_miou")}
        for row in read_metrics(folder.metrics)
        if "pseudo_label_miou" in row
    ]
    return results | {
        "pseudo_labels": pseudo_labels,
        "labeled": folder.labeled.read_text().splitlines(),
        "settings": config["settings"],
        "versions": config["versions"],
    }


def table(folder: Path) -> str:
    lines = ["| Row | IFR list | Fold 1 | Fold 2 | Mean ± SD | Minutes |", "|---|--:|--:|--:|--:|--:|"]
    for row in ROWS:
        paths = {fold: folder / f"{row}-{fold}.json" for fold in FOLDS}
        done = {fold: json.loads(path.read_text()) for fold, path in paths.items() if path.exists()}
        scores = [result["miou"] for result in done.values()]
        cells = [f"{done[fold]['miou']:.1f}" if fold in done else "not run" for fold in FOLDS]
        spread = f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}" if scores[1:] else ""
        minutes = (
            f"{statistics.median(result['seconds'] for result in done.values()) / 60:.0f}" if done else ""
        )
        lines.append("| " + " | ".join([row, *cells, spread, minutes]) + " |")
    return "\n".join(lines)


def main() -> None:
    runs = {f"{row}-{fold}": (row, fold) for row, (folds, _) in ROWS.items() for fold in folds}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", help="the CamVid folder")
    parser.add_argument("--ifr-list", help="IFR's list of 15 labelled CamVid frames")
    parser.add_argument("--only", nargs="+", choices=runs, default=list(runs), metavar="ROW-FOLD")
    parser.add_argument("--runs", type=Path, default=Path("runs/card_table3"), help="where the runs go")
    parser.add_argument("--results", type=Path, default=RESULTS, help="where their scores go")
    args = parser.parse_args()
    if args.data and not args.ifr_list:
        parser.error("--data needs --ifr-list")
    for name in args.only if args.data else []:
        if not (result := args.results / f"{name}.json").exists():
            result.parent.mkdir(parents=True, exist_ok=True)
            result.write_text(json.dumps(run(*runs[name], args), indent=1) + "\n")
    print(table(args.results))


if __name__ == "__main__":
    main()
