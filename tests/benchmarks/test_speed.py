"""The speed benchmark's cases and figures, and that each peer does carjax's work. Nothing is timed."""

import json
from contextlib import closing

import jax
import numpy as np
import PIL.Image
import pytest

import carjax
from benchmarks.speed import __main__ as speed
from benchmarks.speed import carjax_sides, command_sides, commands, loaders, operations, stand_ins, steps
from benchmarks.speed.case import Request
from carjax.inference.description import Description
from carjax.networks.segmenter import Architecture


def settings_for(method, *, large=True, **changes):
    return steps.settings_for(method, Request(large, frozenset(), None, None, changes))


@pytest.mark.parametrize(
    ("method", "backbone", "crop", "streams"),
    [
        ("card", "resnet101", (321, 321), {"labeled": (2,), "unlabeled": (2,)}),
        ("tdc", "resnet18", (200, 240), {"labeled": (2,), "clips": (2, 5)}),
        ("unimatch", "dinov2_small", (518, 518), {"labeled": (2,), "unlabeled": (2,)}),
        ("card_tdc", "dinov2_small", (288, 288), {"labeled": (2,), "clips": (2, 2)}),
    ],
)
def test_a_large_step_is_the_last_stage_of_its_config(method, backbone, crop, streams):
    settings = settings_for(method)
    assert (settings.method, settings.model.backbone, settings.data.crop) == (method, backbone, crop)
    assert settings_for(method, large=False).data.crop < crop
    with closing(steps.Workload(settings_for(method, **{"data.crop": (48, 64)})).batches()) as batches:
        assert {name: crops["image"].shape[:-3] for name, crops in next(batches).items()} == streams


def test_groups_stand_for_their_cases_and_others_are_refused(capsys):
    assert speed.parse(["operations", "tdc"])[0].cases == ["relation_loss", "vote", "prototype_loss", "tdc"]
    with pytest.raises(SystemExit):
        speed.parse(["tcd"])
    assert "there is no case tcd" in capsys.readouterr().err


def test_ratios_and_shares():
    sides = {"carjax": {"seconds": 2.0, "product_rate": 100.0}, "plain": {"seconds": 5.0, "operations": 50}}
    found = {name: (side["ratio_to_carjax"], side["share"]) for name, side in speed.compared(sides).items()}
    assert found == {"carjax": (1, 0.25), "plain": (2.5, 0.1)}


def test_a_checkpoint_s_stall_is_spread_over_the_steps_between_two():
    rows = [{"seconds": 2.0 * step, "waiting_seconds": x} for step, x in enumerate([9, 0.01, 5, 0.03])]
    assert command_sides.waiting(rows, every=100)["waiting_share"] == pytest.approx((0.02 + 0.05) / 2)


def test_a_case_runs_in_a_process_and_is_saved(tmp_path):
    speed.main(["load_stills", "--sizes=small", "--sides=carjax", "--rounds=2", f"--out={tmp_path}"])
    (side,) = json.loads((tmp_path / "load_stills-small.json").read_text())["sides"].values()
    assert len(side["seconds_by_round"]) == 2


@pytest.mark.parametrize("name", operations.SHAPES)
def test_the_peer_computes_the_same_operation(name):
    sides = pytest.importorskip("benchmarks.peers.sides")
    cells = (2, 3, 40) if name == "prototype_loss" else (2, 40)
    ours, theirs = carjax_sides.Operation(name, cells, "float32"), sides.Operation("plain", name, cells)
    ours.call(), theirs.call()
    np.testing.assert_allclose(jax.tree.leaves(ours.result)[0], theirs.result.detach().cpu(), atol=1e-4)


@pytest.mark.parametrize("video", [False, True])
def test_the_peer_loads_as_much(video, tmp_path):
    peer = pytest.importorskip("benchmarks.peers.loader")
    loading = loaders.Loading(stand_ins.write_pictures(tmp_path, [(40, 60)] * 2, masks=True), 2, 1, (32, 48))
    if video:
        loading = loaders.Loading(
            stand_ins.write_video(tmp_path / "a.mp4", (40, 60), 9), 9, 1, (32, 48), 3, 5
        )
    with closing(loaders.Loader(loading)) as ours:
        ours.call()
    expected = ours.batch["image"][0] if video else [ours.batch[key][0] for key in ("image", "mask")]
    assert [x.shape for x in peer.Crops(loading)[0]] == [x.shape for x in expected]


@pytest.mark.parametrize(("runtime", "size"), [("plain", (48, 80)), ("onnxruntime", (48, 48))])
def test_the_peer_predicts_the_same_masks(runtime, size, tmp_path):
    pytest.importorskip("torch" if runtime == "plain" else runtime)
    from benchmarks.peers import predict

    classes, model = stand_ins.generated().classes, tmp_path / "model"
    architecture = Architecture("dinov2_tiny", len(classes), "light", patch_size=6)
    description = Description(architecture, classes, "folder", "full", "float32", window=48)
    commands.write_for_all(description, model, size, {runtime})
    images = stand_ins.write_pictures(tmp_path, [size])
    predict.main([runtime, str(model), str(images), "--out", str(tmp_path / "out")])
    expected = carjax.load(model).predict(images / "000000.jpg")
    assert len(np.unique(expected)) > 1
    assert np.mean(np.asarray(PIL.Image.open(tmp_path / "out/000000.png")) == expected) > 0.999
