"""Where the gradients of CARD's losses go, and what a whole step does with them."""

import jax
import numpy as np
import pytest
from jax.interpreters.partial_eval import dce_jaxpr

from carjax.training.optimizer import make_optimizer
from tests import plain


def reached_by_gradient(function, params):
    """The paths of the parameters whose tangents the derivative of `function` reads. Nothing is compiled."""
    traced = jax.make_jaxpr(lambda tangents, params: jax.linearize(function, params)[1](tangents))
    _, used = dce_jaxpr(traced(params, params).jaxpr, [True])
    return {path for path, is_used in zip(sorted(params), used, strict=False) if is_used}


@pytest.mark.parametrize(
    ("term", "network"), [("relation_loss", "relation"), ("unlabeled_loss", "segmenter")]
)
def test_each_loss_trains_all_of_its_own_network_and_neither_the_other_nor_the_teacher(
    make_trainer, make_state, make_context, make_batch, term, network
):
    trainer = make_trainer(extended=True)
    state = jax.device_put(make_state(trainer))
    params = state.networks.params | {f"teacher/{path}": x for path, x in state.teacher.params.items()}

    def loss(params):
        networks = state.networks._replace(params=params)
        teacher = state.teacher._replace(params=networks.under("teacher").params)
        context = make_context(trainer, state._replace(networks=networks, teacher=teacher))
        return trainer.method.self_training_loss(context, make_batch())[1][term]

    assert reached_by_gradient(loss, params) == {path for path in params if path.startswith(network)}


@pytest.fixture(scope="module")
def take_step(make_trainer, make_state):
    """One real self-training step from a fixed state: the states before and after, and the metrics."""
    changes = {"optimizer.learning_rate": 0.1, "optimizer.weight_decay": 0.0, "optimizer.train_norms": True}
    trainer = make_trainer(changes | {"self_training.teacher_decay": 0.75}, extended=True)
    stage, state = trainer.method.stages()[1], make_state(trainer)
    optimizer = jax.jit(make_optimizer(trainer.settings.optimizer, stage.steps).init)(state.networks.params)
    state, step = state._replace(optimizer=jax.device_get(optimizer)), trainer.step(stage)
    return lambda batch: (state, *jax.device_get(step(jax.tree.map(np.copy, state), batch)))


def test_a_step_changes_every_weight_and_statistic(take_step, make_batch):
    before, after, _ = take_step(make_batch())
    assert after.step == before.step + 1
    for old, new in zip(before.networks, after.networks, strict=True):
        assert [path for path in old if np.array_equal(old[path], new[path])] == []


def test_the_teacher_moves_towards_the_updated_student(take_step, make_batch):
    before, after, _ = take_step(make_batch())
    student = after.networks.under("segmenter")
    expected = jax.tree.map(lambda old, new: 0.75 * old + 0.25 * new, before.teacher, student)
    jax.tree.map(plain.assert_close, after.teacher, expected)


def test_a_batch_of_padding_gives_zero_loss_and_teaches_nothing(take_step, make_batch):
    batch = make_batch()
    batch["labeled"]["mask"][:] = 255
    for crops in batch.values():
        crops["valid"][:], crops["image"][:] = False, (124, 116, 104)
    before, after, metrics = take_step(batch)
    assert metrics == dict.fromkeys(metrics, 0)
    np.testing.assert_equal(after.networks.params, before.networks.params)
    assert not after.memory["confidences"].counts.any()
    assert not after.memory["voters"].counts.any()
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(after))
