"""What carjax 0.1 wrote, every later release must open. Never make the archives again: add others.

One holds a tiny pack. The other holds a finished CARD run without its report, and the model's prediction
for one picture. The frozen backbone's kernels repeat 61 numbers, so that they compress.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import carjax
from data_pipelines.sources import open_dataset
from experiments import repeat


def unpack(name, folder):
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / name) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def run(tmp_path):
    return unpack("version_1.tar.xz", tmp_path) / "run"


@pytest.mark.parametrize(("part", "step"), [("model", None), (".", 42)], ids=["model", "checkpoint"])
def test_it_predicts_as_it_did(run, part, step):
    stored = np.load(run.parent / "prediction.npz")
    mask, confidence = carjax.load(run / part, step).predict_with_confidence(stored["image"])
    assert np.mean(mask == stored["mask"]) > 0.999
    np.testing.assert_allclose(confidence.astype(int), stored["confidence"], atol=1)


def test_its_whole_state_is_restored_and_reported(run, caplog):
    results = json.loads((run / "results.json").read_text())
    assert carjax.run_experiment(repeat.get_config(str(run)), run) == results
    assert not [record.getMessage() for record in caplog.records if record.name.startswith("carjax")]
    assert f"{results['miou']:.2f} mIoU" in (run / "report.html").read_text()


def test_its_pack_opens_whole(tmp_path):
    dataset = open_dataset(str(unpack("version_1_pack.tar.xz", tmp_path) / "pack"))
    assert (dataset.classes.names, dataset.classes.values) == (("ground", "weed"), (0, 7))
    records = [*dataset.train, *dataset.frames(), *dataset.splits[dataset.scored_split]]
    assert [(x.name, x.frame) for x in records] == [("a", None), ("v/0", 0), ("v/1", 1), ("val/b", None)]
    for number, record in enumerate(records):
        mask = None if record.video else np.arange(24).reshape(4, 6) % 2
        np.testing.assert_equal(record.read(), (np.arange(72).reshape(4, 6, 3) + number, mask))
