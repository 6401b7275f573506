import json
import re
import subprocess
import sys
from pathlib import Path


def test_the_manuals_example_runs_from_outside_the_package(tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "methods.md").read_text()
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(example.splitlines()) <= 40
    (tmp_path / "mine.py").write_text(example)
    done = subprocess.run([sys.executable, "mine.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    run = tmp_path / "runs" / "minimum_entropy"
    assert json.loads((run / "results.json").read_text())["method"] == "minimum_entropy"
    assert json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["entropy_loss"] > 0
