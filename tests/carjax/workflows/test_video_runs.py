"""The video models, from a generated Cityscapes tree to predictions. They share their segmenters."""

import json
import shutil

import numpy as np
import PIL.Image
import pytest
import safetensors.numpy

import carjax
from carjax import cli
from carjax.config import Settings
from carjax.inference.scores import Scores
from carjax.workflows.experiment import Experiment, open_data
from data_pipelines.sources import open_dataset, scenes
from tests import reference, tiny

LABEL_IDS = np.uint8([23, 11, 7, 21, 26, 24])
SNIPPETS = {
    "train": ["aachen_000000", "aachen_000001", "bonn_000000"],
    "val": ["lindau_000000", "lindau_000001"],
}


@pytest.fixture(scope="module")
def cityscapes(tmp_path_factory):
    """Each snippet pans across a generated scene."""
    root, stills = tmp_path_factory.mktemp("cityscapes"), iter(scenes.load().train[::8])

    def save(name, pixels):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(pixels).save(root / name)

    for split, sequences in SNIPPETS.items():
        for sequence, still in zip(sequences, stills, strict=False):
            stem, (image, mask) = f"{split}/{sequence.split('_')[0]}/{sequence}", still.read()
            for frame in range(30):
                save(f"leftImg8bit_sequence/{stem}_{frame:06d}_leftImg8bit.png", np.roll(image, 2 * frame, 1))
            save(f"gtFine/{stem}_000019_gtFine_labelIds.png", LABEL_IDS[np.roll(mask, 38, 1)])
    return root


def config(root, model, **changes):
    result = tiny.config(method="tdc", model__head="pspnet", video__model=model, **changes)
    result.data.update(name="cityscapes", root=root, labeled=2, clip_frames=2, crop=(32, 40))
    result.train.update(steps=2, supervised_steps=0, batch_size=2)
    result.video.update(update_backbone="resnet_tiny", steps=4, key_interval=3, learning_rate=1e-2)
    return result


def weights(run):
    return safetensors.numpy.load_file(run / "model" / "model.safetensors")


def changed(before, after):
    """The parts of the video model that training changed."""
    paths = [path for path, x in before.items() if not np.array_equal(x, after[path])]
    return {"/".join(path.split("/")[: 3 if "head" in path else 1]) for path in paths}


def under(name, arrays):
    return {f"{name}/{path}": x for path, x in arrays.items()}


def interrupt(run, after_step):
    shutil.rmtree(run / "model")
    (run / "results.json").unlink()
    for checkpoint in (run / "checkpoints").glob("[0-9]*"):
        if int(checkpoint.name) > after_step:
            shutil.rmtree(checkpoint)


@pytest.fixture(scope="module")
def accel(cityscapes, tmp_path_factory):
    run = tmp_path_factory.mktemp("accel")
    carjax.run_experiment(config(cityscapes, "accel"), run)
    return run


def test_accel_trains_its_segmenters_and_then_only_their_classifiers_and_the_fusion(accel):
    before = under("key", weights(accel / "key")) | under("update", weights(accel / "update"))
    before["fuse/kernel"] = np.tile(np.eye(19, dtype=np.float32) / 2, (1, 1, 2, 1))
    assert changed(before, weights(accel)) == {"key/head/classifier", "update/head/classifier", "fuse"}
    assert {row["stage"] for row in tiny.metrics(accel / "key")} == {"TDC"}
    assert [row["step"] for row in tiny.metrics(accel)] == [1, 2, 3, 4]


def test_a_run_resumes_in_a_segmenter_and_in_the_video_stage(accel, cityscapes, tmp_path):
    for name, interruptions in {"early": {"update": 0, ".": 0}, "late": {".": 2}}.items():
        run = shutil.copytree(accel, tmp_path / name)
        for part, step in interruptions.items():
            interrupt(run / part, step)
        finished = (run / "key/results.json").read_text()
        carjax.run_experiment(config(cityscapes, "accel"), run)
        assert changed(weights(accel), weights(run)) == set()
        assert (run / "key/results.json").read_text() == finished


def test_an_export_predicts_the_masks_that_were_scored(accel, cityscapes, tmp_path, capsys):
    carjax.export(accel, tmp_path / "model", step=4)
    model, dataset = carjax.load(tmp_path / "model"), open_dataset(str(cityscapes))
    frames = {frame.name: frame.read_image() for frame in dataset.frames(dataset.splits["val"])}

    def scores(distance):
        pairs = []
        for still in dataset.splits["val"]:
            clip = [frames[f"{still.name[:-2]}{number}"] for number in range(19 - distance, 20)]
            pairs.append((still.read_mask(), list(model.predict_video(clip))[-1]))
        return Scores.of(model.classes, pairs)

    results = json.loads((accel / "results.json").read_text())
    assert (results["key_distance"], results["confusion"]) == (2, scores(2).confusion.tolist())
    cli.run(["evaluate", str(tmp_path / "model"), str(cityscapes), "--video", "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["miou_by_distance"] == [scores(distance).miou for distance in range(3)]
    assert 0 < printed["tc"] <= 100
    assert printed["mvc8"] is None


def test_key_frames_come_at_the_interval_and_at_a_new_size(accel):
    frames = [record.read_image()[:48, :64] for record in scenes.load().train[:40:8]]
    frames.append(frames[0][:45, :61])
    for interval, keys in {None: [0, 3, 5], 2: [0, 2, 4, 5]}.items():
        model = carjax.load(accel, key_interval=interval)
        masks = zip(model.predict_video(frames), map(model.predict, frames), strict=True)
        assert [index for index, pair in enumerate(masks) if np.array_equal(*pair)] == keys
    with pytest.raises(carjax.UserError, match="no key interval"):
        carjax.load(accel / "key", key_interval=2)


def test_a_missing_frame_leaves_its_clip_out_aloud(accel, cityscapes, tmp_path, caplog):
    root = shutil.copytree(cityscapes, tmp_path / "data")
    (root / "leftImg8bit_sequence/val/lindau/lindau_000001_000018_leftImg8bit.png").unlink()
    assert carjax.evaluate(accel, root)["images"] == 1
    assert "lindau_000001_000019" in caplog.text
    (root / "leftImg8bit_sequence/val/lindau/lindau_000000_000017_leftImg8bit.png").unlink()
    with pytest.raises(carjax.UserError, match=r"None of the 2 .* Lower the key interval to 2"):
        carjax.run_experiment(config(root, "accel"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_dff_trains_flownet_from_the_authors_file(accel, cityscapes, tmp_path):
    tensors = reference.tensors("flownet")
    safetensors.numpy.save_file(tensors, tmp_path / "flow.safetensors")
    changes = {"video__key_model": accel / "key", "video__flow": tmp_path / "flow.safetensors"}
    carjax.run_experiment(config(cityscapes, "dff", **changes), tmp_path / "run")
    before = under("key", weights(accel / "key")) | {"flow/encoder/0/0/bias": tensors["conv1.0.bias"]}
    after = weights(tmp_path / "run")
    assert changed(before | {"scale/kernel": np.zeros((1, 1, 74, 19))}, after) == {"flow", "scale"}
    np.testing.assert_allclose(after["flow/encoder/0/0/bias"], tensors["conv1.0.bias"], atol=0.01)
    assert not (tmp_path / "run/key").exists()


def test_davss_trains_one_network_in_each_stage(accel, cityscapes, tmp_path):
    settings = config(cityscapes, "davss", video__key_model=accel / "key", checkpoint__every=1)
    settings.video.distortion_share = 0.5
    carjax.run_experiment(settings, tmp_path)
    first, second, last = (carjax.load(tmp_path, step).variables.arrays for step in (1, 2, 4))
    assert (changed(first, second), changed(second, last)) == ({"distortion"}, {"correction"})
    assert [row["stage"] for row in tiny.metrics(tmp_path)] == ["distortion"] * 2 + ["correction"] * 2


def test_wrong_parts_are_refused_before_any_training(accel, cityscapes, tmp_path):
    for changes, message in [
        ({"video__update_model": accel}, "is a video model"),
        ({"video__update_weights": "missing.pth"}, "missing.pth"),
        (
            {"model__backbone": "dinov2_tiny", "model__frozen": True, "cache__enabled": True},
            "light branch shares",
        ),
        ({"video__flow": "DIS"}, "dis or untrained"),
        ({"video__flow": "flow.pth"}, r"video\.flow"),
    ]:
        with pytest.raises(carjax.UserError, match=message):
            carjax.run_experiment(config(cityscapes, "accel", **changes), tmp_path)
        assert not (tmp_path / "key").exists()


@pytest.mark.parametrize(
    ("model", "part"), [("none", "key_model"), ("none", "flow"), ("dff", "update_model")]
)
def test_a_part_that_would_go_unused_is_refused(cityscapes, tmp_path, model, part):
    with pytest.raises(carjax.UserError, match=part):
        carjax.run_experiment(config(cityscapes, model, **{f"video__{part}": "given"}), tmp_path)


def test_a_run_keeps_frames_with_short_histories_for_the_scores_over_time(cityscapes):
    settings = config(cityscapes, "dff")
    settings.data.update(name="scenes")
    settings = Settings.of(settings)
    experiment = Experiment.of(settings, *open_data(settings))
    assert list(experiment.scored) == list(experiment.dataset.splits["val"])
    assert {record.frame for record in experiment.scorable} == {2}
