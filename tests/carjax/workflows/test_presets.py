"""`carjax train` and `carjax predict` on a user's folder. They share one run."""

import json
import shutil

import numpy as np
import PIL.Image
import pytest
import safetensors.numpy

import carjax
from carjax import cli
from carjax.inference.scores import Scores
from carjax.workflows.experiment import Experiment, open_data
from carjax.workflows.presets import fitted, preset_config
from data_pipelines.dataset import Record
from data_pipelines.sources import scenes
from data_pipelines.splits import Partition
from tests import tiny

TINY = {
    "model.backbone": "dinov2_tiny",
    "model.patch_size": 8,
    "model.window": 48,
    "data.resize": 0.5,
    "cache.labeled_views": 4,
    "cache.unlabeled_views": 8,
    "train.steps": 6,
    "train.log_every": 1,
    "checkpoint.every": 2,
    "checkpoint.keep": 3,
    "card.width": 8,
}
FLAGS = [f"--config.{name}={value}" for name, value in TINY.items()]


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two folders of frames with a mask each, and two stills to score. The classes are 10, 20 and so on."""
    root, dataset = tmp_path_factory.mktemp("data"), scenes.load()
    for record in dataset.train[:16]:
        save(root / f"videos/{record.video}/{record.frame}.png", record.read_image())
        if record.frame == 3:
            save(root / f"masks/{record.video}/3.png", 10 + 10 * record.read_mask())
    for record in dataset.splits["val"][:6:3]:
        save(root / f"val/images/day 1/{record.name}.png", record.read_image())
        save(root / f"val/masks/day 1/{record.name}.png", 10 + 10 * record.read_mask())
    return root


@pytest.fixture(scope="module")
def run(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    cli.run(["train", str(folder), "--workdir", str(path), *FLAGS])
    return path


def weights(run):
    return safetensors.numpy.load_file(run / "model/model.safetensors")


def test_quick_learns_from_clips_and_leaves_its_encoder_alone(run):
    assert "prototype_loss" in tiny.metrics(run)[-1]
    early, last = carjax.load(run, step=2).variables.params, weights(run)
    changed = {path.split("/")[0] for path, x in early.items() if not np.array_equal(x, last[path])}
    assert changed == {"head"}


def test_python_resumes_the_commands_run_exactly_and_needs_no_val(run, folder, tmp_path, capsys):
    data, copy = shutil.copytree(folder, tmp_path / "data"), shutil.copytree(run, tmp_path / "run")
    for path in (copy / "model", copy / "checkpoints/6", data / "val"):
        shutil.rmtree(path)
    (copy / "results.json").unlink()
    assert carjax.train(data, copy, changes=TINY)["miou"] is None
    assert "Expect about" in capsys.readouterr().err
    np.testing.assert_equal(weights(copy), weights(run))


def test_predicted_files_hold_the_users_values_and_give_the_runs_score(run, folder, tmp_path):
    for _ in range(2):  # Its own earlier files may be replaced.
        cli.run(["predict", str(run), str(folder / "val/images"), "--out", str(tmp_path)])
    names = [path.relative_to(folder / "val/masks") for path in (folder / "val/masks").rglob("*.png")]
    pairs = [
        [np.asarray(PIL.Image.open(root / name)) // 10 - 1 for root in (folder / "val/masks", tmp_path)]
        for name in names
    ]
    scores = Scores.of(carjax.load(run).classes, pairs)
    assert scores.confusion.tolist() == json.loads((run / "results.json").read_text())["confusion"]
    assert PIL.Image.open(tmp_path / "overlays" / names[0].with_suffix(".jpg")).size == (128, 96)


def test_a_bad_picture_does_not_stop_the_rest(run, folder, tmp_path):
    inputs = shutil.copytree(folder / "val/images/day 1", tmp_path / "in")
    (inputs / "a.jpg").write_bytes(b"not a picture")
    for _ in range(2):  # The second time, the masks inside the folder must not be taken for pictures.
        with pytest.raises(carjax.UserError, match=r"1 of the 3 pictures could not be read: .*a\.jpg"):
            carjax.predict(run, inputs, inputs / "out")
    assert len(list((inputs / "out").rglob("*.png"))) == 2


def test_predict_writes_over_nothing_of_the_users(run, folder, tmp_path):
    data = shutil.copytree(folder / "val", tmp_path / "val")
    before = {path: path.read_bytes() for path in data.rglob("*.png")}
    for out in ("images", "masks"):
        with pytest.raises(carjax.UserError, match="would write over"):
            carjax.predict(run, data / "images", data / out)
    assert {path: path.read_bytes() for path in data.rglob("*.*")} == before
    with pytest.raises(carjax.UserError, match="would share the mask"):
        carjax.predict(run, [folder / "videos/scene00", folder / "videos/scene01"], tmp_path / "out")


def test_a_corrected_mask_is_not_written_over(run, folder, tmp_path):
    corrected, _ = carjax.predict(run, folder / "val/images", tmp_path)
    save(corrected, np.full((96, 128), 10, np.uint8))
    with pytest.raises(carjax.UserError, match="would write over"):
        carjax.predict(run, folder / "val/images", tmp_path)


@pytest.mark.parametrize("preset", ["quick", "best"])
@pytest.mark.parametrize("size", [(5, 7), (96, 128), (375, 500), (1080, 1920), (3000, 4000), (100, 9000)])
def test_the_rule_bounds_the_work_at_every_size(preset, size):
    picture = np.broadcast_to(np.uint8(0), (*size, 3))
    records = Partition((Record("a", lambda: picture, None),) * 15, (), ())
    settings = fitted(preset, preset_config(preset, "data", {}), {}, records, devices=3)
    patch, view = settings.model.patch_size, settings.cache.view
    assert np.prod(view) / patch**2 < 3200
    assert all(
        crop % patch == 0 and crop <= side for crop, side in zip(settings.data.crop, view, strict=True)
    )
    assert (settings.data.resize < 1) == (np.prod(size) > 800_000)
    assert all(size % 3 == 0 for size in settings.batch_sizes.values())
    assert bool(settings.fine_tune.steps) == (preset == "best")


@pytest.mark.parametrize(
    ("unlabeled", "changes", "unbias"),
    [
        ([("a", 75), ("a", 125), ("a", 900)], {}, 0.5),
        ([("a", 101)], {"self_training.unbias": 0.1}, 0.1),
        ([("a", 101), ("a", 130), ("b", 101)], {}, 0),
        ([(None, None)], {}, 0),
        ([], {}, 0),
    ],
)
def test_quick_unbiases_its_teacher_only_on_frames_near_labels(unlabeled, changes, unbias):
    def records(places):
        picture = np.zeros((96, 96, 3), np.uint8)
        return tuple(Record("x", lambda: picture, None, video=video, frame=frame) for video, frame in places)

    split = Partition(records([("a", 100), (None, None)]), records(unlabeled), ())
    settings = fitted("quick", preset_config("quick", "data", changes), changes, split, devices=1)
    assert (settings.self_training.unbias, settings.card.keep_borders) == (unbias, unbias > 0)


def test_best_on_packed_data_trains_the_encoder_in_its_last_steps_only_and_resumes_there(folder, tmp_path):
    def weights(step):
        return carjax.load(tmp_path / "run", step).variables.arrays

    def changed(first, second):
        return {name for name, x in first.items() if not np.array_equal(x, second[name])}

    carjax.pack(folder, tmp_path / "pack")
    changes = TINY | {
        "method": "self_training",
        "train.steps": 8,
        "train.supervised_steps": 4,
        "fine_tune.steps": 2,
        "checkpoint.every": 1,
        "checkpoint.keep": 8,
    }
    results = carjax.train(tmp_path / "pack", tmp_path / "run", "best", changes)
    stages = [row["stage"] for row in tiny.metrics(tmp_path / "run")]
    assert stages == ["warm-up"] * 4 + ["self-training"] * 2 + ["fine-tuning"] * 2
    assert {name.split("/")[0] for name in changed(weights(1), weights(6))} == {"head"}
    tuned = changed(weights(6), final := weights(8))
    assert {"backbone/embed/kernel", "head/classifier/kernel"} <= tuned
    np.testing.assert_allclose(weights(7)["head/norm/mean"], final["head/norm/mean"], rtol=1e-6)

    for name in ("checkpoints/8", "model"):
        shutil.rmtree(tmp_path / "run" / name)
    (tmp_path / "run/results.json").unlink()
    assert carjax.train(folder, tmp_path / "run", "best", changes)["confusion"] == results["confusion"]
    assert not changed(final, weights(8))


def test_without_video_the_recipe_reads_stills(folder, tmp_path):
    data = shutil.copytree(folder / "val", tmp_path / "data")
    save(data / "images/more.png", scenes.load().train[0].read_image())
    config = preset_config("quick", data, TINY)
    dataset, records = open_data(carjax.config.Settings.of(config))
    experiment = Experiment.of(fitted("quick", config, TINY, records, devices=1), dataset, records)
    assert experiment.method.stages()[-1].streams == ("labeled", "unlabeled")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config.train.stpes=5"], "no setting 'stpes'"),
        (["--config.train.steps=many"], "many"),
        (["extra"], "'extra' belongs to no flag"),
        (["--config.model.frozen=False"], "cache.enabled needs"),
        (["--config.fine_tune.steps=401"], "the last stage, which has 400"),
        (["--preset=best", "--config.model.frozen=False"], "needs model.frozen"),
        (["--config.finetune.steps=5"], "no setting 'finetune'. Did you mean"),
        (["--config.data.crop=(33,33)"], "whole patches"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(folder, tmp_path, capsys, flags, message):
    with pytest.raises(SystemExit) as stop:
        cli.run(["train", str(folder), "--workdir", str(tmp_path / "run"), *flags])
    assert stop.value.code == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
