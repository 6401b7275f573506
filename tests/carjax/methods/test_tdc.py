import jax
import numpy as np
import pytest

import carjax
from carjax.config import OptimizerSettings
from carjax.methods import tdc
from carjax.training.optimizer import make_optimizer
from tests import tiny

TDC = {
    "method": "tdc",
    "model__head": "pspnet",
    "model__head_relu": False,
    "data__clip_frames": 3,
    "train__supervised_steps": 0,
    "train__precision": "bfloat16",
    "tdc__ramp_steps": 5,
    "eval__limit": 4,
}


def test_a_run_ramps_its_loss_learns_its_scales_and_delivers_a_model(tmp_path):
    results = carjax.run_experiment(tiny.config(**TDC), tmp_path)
    rows = tiny.metrics(tmp_path)
    assert len(rows) == 8
    for step, row in enumerate(rows):
        weight = 0.2 * np.exp(-5 * (1 - min(step / 5, 1)) ** 2)
        assert row["loss"] == pytest.approx(row["supervised_loss"] + weight * row["unlabeled_loss"], rel=1e-5)
    assert rows[0]["global_scale"] == rows[0]["context_scale"] == 1
    assert rows[-1]["context_scale"] > 1
    assert carjax.load(tmp_path).description.architecture.head_relu is False
    assert results["images"] == 4


def test_prototypes_learn_ten_times_faster_than_scales_and_all_rates_end_at_the_floor():
    settings = OptimizerSettings("sgd", 1e-3, final_learning_rate=1e-4, ramp_steps=0, weight_decay=0.0)
    optimizer, ones = make_optimizer(settings, steps=1), {"prototypes/vectors": 1.0, "prototypes/scales": 1.0}
    first, state = optimizer.update(ones, optimizer.init(ones), ones)
    last, _ = optimizer.update(ones, state, ones)
    np.testing.assert_allclose([first[name] for name in ones], [-1e-2, -1e-3], rtol=1e-5)
    np.testing.assert_allclose([last[name] for name in ones], -1.9e-4, rtol=1e-5)


def test_with_a_teacher_the_student_sees_mixed_frames_and_the_weak_view_gets_no_gradient(
    make_trainer, make_state, make_context, make_batch, monkeypatch
):
    changes = {"method": "tdc", "tdc.teacher": True, "data.clip_frames": 2, "self_training.mix": "classmix"}
    trainer, batch, seen = make_trainer(changes, extended=True), make_batch(), {}
    clips = {name: np.stack([x, x[::-1]], 1) for name, x in batch.pop("unlabeled").items()}
    state, stage = jax.device_put(make_state(trainer)), trainer.method.stages()[-1]

    def spy(weak, strong, labels, *_, targets, **__):
        seen.update(labels=labels, targets=targets)
        return weak.sum()

    def loss(params):
        context = make_context(trainer, state._replace(networks=state.networks._replace(params=params)))
        _, metrics = stage.loss(context, batch | {"clips": clips})
        teacher = trainer.method.ask_teacher(context, {name: x[:, 1] for name, x in clips.items()})[1]
        return metrics["unlabeled_loss"], (dict(seen), teacher[:, ::8, ::8].reshape(2, -1))

    monkeypatch.setattr(tdc, "prototype_loss", spy)
    grads, (found, second_frames) = jax.jit(jax.grad(loss, has_aux=True))(state.networks.params)
    assert stage.teacher_decay is not None
    assert not any(np.any(x) for x in grads.values())
    np.testing.assert_array_equal(found["labels"][:, 1], second_frames)
    assert 0 < np.mean(found["targets"] != found["labels"]) < 1
