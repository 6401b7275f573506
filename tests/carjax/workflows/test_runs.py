"""Whole runs, and everything that is done with one afterwards. They share one run and its compilations."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import PIL.Image
import pytest
import safetensors.numpy

import carjax
from benchmarks.jobs import Job, completed
from carjax import cli
from carjax.training.metrics_log import MetricsLog
from carjax.training.run_folder import RunFolder
from carjax.workflows import experiment
from carjax.workflows.scoring import score_pictures
from data_pipelines.dataset import even_sample
from data_pipelines.sources import open_dataset
from experiments import repeat
from tests import tiny
from tests.disks import full_disk


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "tiny <b>run"
    carjax.run_experiment(tiny.config(), run)
    return run


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def weights(model):
    return safetensors.numpy.load_file(model / "model.safetensors")


def results(run):
    return json.loads((run / "results.json").read_text())


def without_time(rows):
    return [{name: value for name, value in row.items() if not name.endswith("seconds")} for row in rows]


def interrupt(run, after_step):
    """Leaves what a kill would: later log lines, the last one cut short, but no later checkpoint."""
    shutil.rmtree(run / "model")
    for name in ("results.json", "report.json", "report.html"):
        (run / name).unlink()
    for checkpoint in (run / "checkpoints").iterdir():
        if checkpoint.name.isdigit() and int(checkpoint.name) > after_step:
            shutil.rmtree(checkpoint)
    (run / "metrics.jsonl").write_text((run / "metrics.jsonl").read_text()[:-20])


def test_a_run_writes_its_folder(finished):
    rows = tiny.metrics(finished)
    assert [row["step"] for row in rows] == list(range(1, 9))
    assert [row["stage"] for row in rows] == ["warm-up"] * 4 + ["self-training"] * 4
    assert all({"loss", "supervised_loss", "relation_loss", "seconds"} <= row.keys() for row in rows)
    assert [row["step"] for row in rows if {"pseudo_label_miou", "corrected_label_miou"} <= row.keys()] == [
        6,
        8,
    ]
    scores = results(finished)
    assert (scores["steps"], scores["devices"], scores["images"]) == (8, 1, 72)
    assert scores["miou"] == pytest.approx(np.mean(list(scores["per_class_iou"].values())))
    assert len((finished / "labeled.txt").read_text().split()) == int(tiny.config().data.labeled)
    assert json.loads((finished / "config.json").read_text())["settings"]["train"]["steps"] == 8
    assert list(finished.glob("events.out.tfevents.*"))
    assert PIL.Image.open(finished / "preview.png").size == (1152, 1152)


def test_the_report_shows_the_score_the_pictures_and_the_corrections(finished):
    page = (finished / "report.html").read_text()
    assert f"tiny &lt;b&gt;run: {results(finished)['miou']:.2f} mIoU" in page
    assert (page.count("<figcaption>"), page.count("<canvas")) == (6, 8)


def test_the_labels_only_stage_is_compared_on_the_same_pictures(finished):
    compared = results(finished)["labels_only"]
    sample = even_sample(open_dataset("", "scenes").splits["val"], compared["images"])
    for step, name in ((4, "miou"), (8, "final_miou")):
        assert score_pictures(carjax.load(finished, step), sample, lambda _: None).miou == compared[name]
    assert "only 4 of the 8 steps" in (finished / "report.html").read_text()


def test_a_failing_report_loses_nothing_and_is_tried_again(finished, copy, monkeypatch, caplog):
    interrupt(copy, 8)
    with monkeypatch.context() as patch:
        for name in ("corrections", "write_exhibits"):
            patch.setattr(f"carjax.workflows.train.{name}", lambda *_: 1 / 0)
        assert carjax.run_experiment(tiny.config(), copy) == results(finished)
    assert "The report failed (ZeroDivisionError" in caplog.text
    assert not (copy / "report.html").exists()
    np.testing.assert_equal(weights(copy / "model"), weights(finished / "model"))
    carjax.run_experiment(tiny.config(), copy)
    assert (copy / "report.html").read_text().count("<canvas") == 8


@pytest.mark.parametrize("step", [2, 4, 6], ids=["in the warm-up", "between stages", "in self-training"])
def test_a_resumed_run_equals_an_unbroken_one(finished, copy, step):
    interrupt(copy, step)
    # Even with one checkpoint to keep, that of the labels-only stage must last.
    carjax.run_experiment(tiny.config(checkpoint__keep=1), copy)
    np.testing.assert_equal(weights(copy / "model"), weights(finished / "model"))
    assert without_time([results(copy)]) == without_time([results(finished)])
    assert (copy / "report.json").read_text() == (finished / "report.json").read_text()
    assert without_time(tiny.metrics(copy)) == without_time(tiny.metrics(finished))
    seconds = [row["seconds"] for row in tiny.metrics(copy)]
    assert seconds == sorted(seconds)


def test_a_run_that_is_killed_and_then_stopped_equals_an_unbroken_one(finished, copy, monkeypatch, capsys):
    interrupt(copy, 2)
    with Job(["experiments.main", *tiny.flags()], copy) as job:
        job.wait_for_step(4)  # Its save has just begun. Leaving the context sends SIGKILL.
    write = MetricsLog.write

    def write_and_signal(log, step, *row):
        write(log, step, *row)
        if step == 5:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(MetricsLog, "write", write_and_signal)
        carjax.run_experiment(tiny.config(checkpoint__every=100), copy)
    assert "Step 7 is saved" in capsys.readouterr().err
    carjax.run_experiment(tiny.config(), copy)
    assert "after step 7" in capsys.readouterr().err
    np.testing.assert_equal(weights(copy / "model"), weights(finished / "model"))
    assert without_time(tiny.metrics(copy)) == without_time(tiny.metrics(finished))


def test_a_run_moves_to_two_hosts_and_back(finished, copy):
    interrupt(copy, 4)
    scores = completed(["experiments.main", *tiny.flags()], copy, hosts=2)
    moved, unbroken = ([row["loss"] for row in tiny.metrics(run)] for run in (copy, finished))
    np.testing.assert_allclose(moved, unbroken, rtol=2e-3)
    assert (scores["hosts"], scores["devices"]) == (2, 2)
    assert scores["confusion"] == carjax.evaluate(copy, "scenes")["confusion"]
    assert scores["labels_only"]["miou"] == results(finished)["labels_only"]["miou"]
    galleries = json.loads((copy / "report.json").read_text())["galleries"]

    interrupt(copy, 8)
    carjax.run_experiment(tiny.config(), copy)
    assert json.loads((copy / "report.json").read_text())["galleries"] == galleries
    assert results(copy)["confusion"] == scores["confusion"]


def test_a_finished_run_trains_no_further(finished, copy):
    assert carjax.run_experiment(tiny.config(), copy)["miou"] == results(finished)["miou"]
    assert tiny.metrics(copy) == tiny.metrics(finished)


def test_a_run_is_repeated_from_its_own_files_whatever_the_hidden_masks_hold(finished, tmp_path, monkeypatch):
    labeled = set((finished / "labeled.txt").read_text().split())
    dataset = open_dataset("", "scenes")
    spoiled = [
        record if record.name in labeled else replace(record, read_mask=lambda: np.ones((96, 128), np.uint8))
        for record in dataset.train
    ]
    monkeypatch.setattr(experiment, "open_dataset", lambda *_: replace(dataset, train=tuple(spoiled)))
    carjax.run_experiment(repeat.get_config(str(finished)), tmp_path)
    np.testing.assert_equal(weights(tmp_path / "model"), weights(finished / "model"))
    assert tiny.metrics(tmp_path)[-1]["pseudo_label_miou"] != tiny.metrics(finished)[-1]["pseudo_label_miou"]


def test_four_devices_train_as_one_does(finished, tmp_path, pytestconfig):
    command = [sys.executable, "-m", "experiments.main", *tiny.flags(), f"--workdir={tmp_path}"]
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    output = subprocess.run(
        command, cwd=pytestconfig.rootpath, env=os.environ | devices, capture_output=True, text=True
    )
    assert output.returncode == 0, output.stderr
    assert f"mIoU {results(tmp_path)['miou']:.2f}" in output.stdout
    assert results(tmp_path)["devices"] == 4
    one, four = ([row["loss"] for row in tiny.metrics(run)] for run in (finished, tmp_path))
    np.testing.assert_allclose(four, one, rtol=2e-3)
    assert carjax.evaluate(tmp_path, "scenes", step=8)["confusion"] == results(tmp_path)["confusion"]


def test_an_export_scores_as_its_run_did(finished, tmp_path, capsys):
    cli.run(["export", str(finished), "--step", "8", "--out", str(tmp_path / "model")])
    cli.run(["evaluate", str(tmp_path / "model"), "scenes", "--json"])
    scores = json.loads(capsys.readouterr().out)
    assert {"miou", "pixel_accuracy", "per_class_iou"} <= scores.keys()
    assert scores.items() <= results(finished).items()
    np.testing.assert_equal(weights(tmp_path / "model"), weights(finished / "model"))


def test_an_unfinished_run_delivers_its_latest_checkpoint(finished, copy):
    interrupt(copy, 4)
    latest, same, later = (
        model.variables.params["head/branches/0/kernel"]
        for model in (carjax.load(copy), carjax.load(finished, 4), carjax.load(finished, 6))
    )
    np.testing.assert_array_equal(latest, same)
    assert np.any(latest != later)


def test_a_model_is_loaded_in_another_precision(finished):
    image = open_dataset("", "scenes").splits["val"][0].read_image()
    own, same, rounded = (
        carjax.load(finished, precision=name).predict_with_confidence(image).confidence
        for name in (None, "float32", "bfloat16")
    )
    np.testing.assert_array_equal(same, own)
    assert np.any(rounded != own)
    with pytest.raises(carjax.UserError, match="float32 or bfloat16"):
        carjax.load(finished, precision="float16")


def test_a_model_predicts_arrays_files_and_videos(finished, tmp_path):
    model, image = carjax.load(finished), open_dataset("", "scenes").splits["val"][0].read_image()
    PIL.Image.fromarray(image).save(tmp_path / "a.png")
    mask = model.predict(image)
    assert (mask.shape, mask.dtype) == ((96, 128), np.uint8)
    np.testing.assert_array_equal(model.predict(tmp_path / "a.png"), mask)
    masks = list(model.predict_video([image[:70, :101], image, image[:1, :1]], steady=False))
    assert [each.shape for each in masks] == [(70, 101), (96, 128), (1, 1)]
    np.testing.assert_array_equal(masks[1], mask)
    with av.open(tmp_path / "clip.mkv", "w") as file:
        stream = file.add_stream("ffv1", width=128, height=96, pix_fmt="bgr0")
        for frame in (av.VideoFrame.from_ndarray(image), av.VideoFrame.from_ndarray(image), None):
            file.mux(stream.encode(frame))
    np.testing.assert_array_equal(
        list(model.predict_video(tmp_path / "clip.mkv", steady=False)), [mask, mask]
    )


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((8, 8, 3)), "float64"),
        (np.zeros((3, 8, 8), np.uint8), "height, width, 3"),
        (np.broadcast_to(np.uint8(0), (30_000, 30_000, 3)), "limit"),
        ("nowhere.jpg", "nowhere.jpg"),
    ],
)
def test_a_model_refuses_what_is_no_picture(finished, image, message):
    with pytest.raises(carjax.UserError, match=message):
        carjax.load(finished).predict(image)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"data__labeled": "9"}, "the labeled images differ"),
        ({"eval__limit": 2}, "eval.limit was 0"),
    ],
)
def test_another_experiment_does_not_resume_a_run(finished, copy, change, message):
    with pytest.raises(carjax.UserError, match=message):
        carjax.run_experiment(tiny.config(**change), copy)
    assert (copy / "config.json").read_text() == (finished / "config.json").read_text()


def test_a_busy_folder_is_refused(copy):
    with RunFolder(copy).claim(), pytest.raises(carjax.UserError, match="Another run"):
        carjax.run_experiment(tiny.config(), copy)


def test_other_files_are_never_written_over(finished, tmp_path):
    mine = {"config.json": '{"name": "carjax"}', "labeled.txt": "mine", "checkpoints/best.pth": "mine"}
    (tmp_path / "checkpoints").mkdir()
    for name, text in mine.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(carjax.UserError, match="not a carjax run"):
        carjax.run_experiment(tiny.config(), tmp_path)
    with pytest.raises(carjax.UserError, match="already exists"):
        carjax.export(finished, tmp_path)
    assert {str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.rglob("*.*")} == mine


def test_an_export_fills_the_current_folder_but_no_url(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(carjax.UserError, match="not on a local"):
        carjax.export(finished, "gs://bucket/model")
    carjax.export(finished, ".")
    assert sorted(path.name for path in Path().iterdir()) == ["model.json", "model.safetensors"]


def test_a_damaged_checkpoint_is_named_and_kept_and_the_one_before_is_used(finished, copy, caplog):
    interrupt(copy, 8)
    for path in (copy / "checkpoints" / "8").rglob("d/*"):
        path.write_bytes(b"cut")
    carjax.run_experiment(tiny.config(), copy)
    assert "checkpoints/8 cannot be read" in caplog.text and "Falling back to step 6" in caplog.text
    assert {path.read_bytes() for path in (copy / "damaged-checkpoint-8").rglob("d/*")} == {b"cut"}
    np.testing.assert_equal(weights(copy / "model"), weights(finished / "model"))
    assert without_time(tiny.metrics(copy)) == without_time(tiny.metrics(finished))


def test_a_full_disk_leaves_no_part_of_an_export(finished, tmp_path, capsys):
    with full_disk(), pytest.raises(SystemExit, match="2"):
        cli.run(["export", str(finished), "--out", str(tmp_path / "model")])
    assert "File too large" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_a_kill_while_the_folder_is_made_does_not_block_it(tmp_path):
    (tmp_path / ".config.json.partial").write_text("{")
    with RunFolder(tmp_path).claim():
        assert RunFolder(tmp_path).is_run()


def test_a_run_from_a_newer_release_is_refused(copy):
    edit_json(copy / "config.json", format_version=99)
    with pytest.raises(carjax.UserError, match="Upgrade carjax"):
        carjax.run_experiment(tiny.config(), copy)


def test_scoring_the_training_images_is_flagged_but_the_hidden_ones_are_not(finished, caplog):
    assert carjax.evaluate(finished, "scenes", "hidden")["images"] == 470
    assert "flatters" not in caplog.text
    assert carjax.evaluate(finished, "scenes", "train")["images"] == 480
    assert "flatters" in caplog.text


def test_a_run_that_diverges_stops_and_saves_nothing_broken(tmp_path):
    config = tiny.config(method="supervised", optimizer__learning_rate=1e38, train__log_every=100)
    with pytest.raises(carjax.UserError, match=r"diverged by step 2: .*(nan|inf|weights)"):
        carjax.run_experiment(config, tmp_path)
    assert not [path for path in (tmp_path / "checkpoints").iterdir() if path.name.isdigit()]


def test_with_every_image_labelled_the_run_is_supervised(tmp_path):
    scores = carjax.run_experiment(tiny.config(data__labeled="all", eval__limit=3), tmp_path)
    assert (scores["method"], scores["images"]) == ("supervised", 3)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: edit_json(model / "model.json", format_version=99), "Upgrade carjax"),
        (lambda model: edit_json(model / "model.json", network={}), "model.json is damaged"),
        (lambda model: (model / "model.json").write_text("{"), "model.json is damaged"),
        (lambda model: (model / "model.safetensors").write_bytes(b"cut"), "not a whole safetensors file"),
        (lambda model: safetensors.numpy.save_file({}, model / "model.safetensors"), "disagree"),
    ],
)
def test_a_damaged_model_is_refused(copy, damage, message):
    damage(copy / "model")
    with pytest.raises(carjax.UserError, match=message):
        carjax.load(copy / "model")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["{run}", "scenes", "--step", "3"], "Choose from 2, 4, 6, 8"),
        (["{run}", "scenes", "--split", "dev"], "--split is 'dev'"),
        (["{run}/model", "scenes", "--step", "8"], "has no steps"),
        (["{run}/nothing", "scenes"], "does not exist"),
        (["{run}", "{run}"], "Found no voc"),
    ],
)
def test_a_mistake_ends_with_one_message(finished, capsys, arguments, message):
    with pytest.raises(SystemExit) as stop:
        cli.run(["evaluate", *(argument.format(run=finished) for argument in arguments)])
    assert stop.value.code == 2
    assert message in capsys.readouterr().err


def test_a_model_is_not_scored_on_other_classes(finished, real_data):
    with pytest.raises(carjax.UserError, match="trained on"):
        carjax.evaluate(finished, real_data / "camvid")
