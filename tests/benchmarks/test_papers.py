import importlib

import pytest

from benchmarks import papers, runs
from benchmarks.paper_tables import PAPER_TABLES, name_of
from benchmarks.tables import TABLES
from carjax.config import Settings, with_changes
from carjax.methods import METHODS
from carjax.workflows.presets import preset_config


def test_every_run_has_settings_that_hold_and_a_name_of_its_own():
    of_papers = [
        x
        for table in PAPER_TABLES.values()
        for row in table.rows.values()
        for cell in row.values()
        for x in cell.runs
    ]
    named = {name_of(run): run for run in of_papers}
    assert all(named[name_of(run)] == run for run in of_papers)
    for run in [*named.values(), *(run for table in TABLES.values() for run in table.runs().values())]:
        file, is_file, variant = run.config.partition(".py")
        if is_file:
            get_config = importlib.import_module(f"experiments.{file}").get_config
            config = get_config(variant[1:]) if variant else get_config()
        else:
            config = preset_config(file, "data", {})
        assert Settings.of(with_changes(config, run.changes)).method in METHODS


def test_it_makes_each_missing_run_once_and_says_what_has_not_run(tmp_path, monkeypatch, capsys):
    made = []

    def train(config, changes, workdir):
        made.append(changes)
        if len(made) == 5:
            raise KeyboardInterrupt
        return {"miou": 50 + int(changes["data.fold"])}

    monkeypatch.setattr(runs, "train", train)
    shown = ["card3", "--results", str(tmp_path)]
    with pytest.raises(KeyboardInterrupt):
        papers.main([*shown, "--data", "voc"])
    papers.main(shown)
    table = capsys.readouterr().out
    assert "| Supervised | 51.00 (56.25) |" in table
    assert "| Self-training | 50.00, 1 of 3 folds (59.91) |" in table
    assert "| + CARNet | not run (70.45) |" in table
    papers.main([*shown, "--data", "voc"])
    assert len(made) == 6 * 3 + 1
    assert "not run" not in capsys.readouterr().out
