"""FSDP, rematerialisation and accumulation: the plain step's results, in less memory."""

import shutil
from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from benchmarks import programs
from carjax import UserError, hardware, run_experiment
from carjax.config import Settings
from carjax.methods import METHODS
from carjax.methods.base import Context
from carjax.methods.propagation import PROPAGATIONS
from carjax.networks.propagation import VideoArchitecture
from carjax.networks.segmenter import Architecture
from carjax.networks.variables import variables_of
from carjax.training.step import Trainer
from tests import tiny
from tests.devices import mesh_of, with_eight

CLASSES, SIDE, BATCH, RATE = 3, 28, 4, 0.01
RESNET, DINO = Architecture("resnet_tiny", CLASSES), Architecture("dinov2_tiny", CLASSES, aspp_branches=1)
FSDP, REMATERIALIZE, PARTS = (
    {"train__fsdp": True},
    {"train__rematerialize": True},
    {"train__micro_batches": 2},
)
# Adam would blow the rounding of a gradient near zero up to a whole step.
SGD = {
    "optimizer__name": "sgd",
    "optimizer__learning_rate": RATE,
    "optimizer__head_multiplier": 1.0,
    "optimizer__weight_decay": 0.0,
    "optimizer__ramp_steps": 0,
}


def new_trainer(name, architecture, devices=1, **changes):
    config = tiny.config(method=name, data__clip_frames=2, tdc__ramp_steps=0, **SGD, **changes)
    method = (METHODS | PROPAGATIONS)[name](Settings.of(config), CLASSES)
    return Trainer(method, architecture, mesh_of(devices)), method.stages()[-1]


def new_batch(stage):
    rng = np.random.default_rng(0)

    def crops(*frames):
        image = rng.integers(256, size=(BATCH, *frames, SIDE, SIDE, 3), dtype=np.uint8)
        return {"image": image, "valid": np.ones(image.shape[:-1], bool)}

    mask = {"mask": rng.integers(CLASSES, size=(BATCH, SIDE, SIDE), dtype=np.uint8)}
    histories = crops(3) | mask | {"valid": crops()["valid"]}
    streams = {"labeled": crops() | mask, "unlabeled": crops(), "clips": crops(2), "histories": histories}
    return {name: streams[name] for name in stage.streams}


def first_state(trainer, stage):
    rng = np.random.default_rng(0)
    weights = {
        path: np.float32(rng.normal(size=x.shape) * (x.shape[-1] / x.size) ** 0.5)
        for path, x in trainer.segmenter.shapes.params.items()
        if x.ndim > 1
    }
    return trainer.enter(stage, trainer.initial_state(weights))


@cache
def trained(name, architecture, devices=1, steps=2, **changes):
    """The state and the metrics after some steps, and the share of the state's bytes on one device."""
    trainer, stage = new_trainer(name, architecture, devices, **changes)
    state, batch = first_state(trainer, stage), new_batch(stage)
    step = trainer.step(stage).lower(state, batch).compile(programs.UNOPTIMIZED)
    for _ in range(steps):
        state, metrics = step(state, batch)
    assert jax.tree.map(lambda x: x.sharding, state) == trainer.shardings(state)
    assert jax.tree.map(jnp.shape, state) == jax.tree.map(lambda x: x.shape, trainer.shapes(stage))
    arrays = jax.tree.leaves(state)
    share = sum(x.addressable_data(0).nbytes for x in arrays) / sum(x.nbytes for x in arrays)
    return jax.device_get((state, metrics)), share


def assert_same(actual, expected):
    def compare(path, a, b):
        np.testing.assert_allclose(a, b, 1e-4, 2e-5, err_msg=jax.tree_util.keystr(path))

    jax.tree.map_with_path(compare, actual, expected)


@pytest.mark.parametrize(
    ("name", "architecture", "devices", "changes"),
    [
        ("supervised", RESNET, 4, FSDP),
        ("supervised", RESNET, 1, REMATERIALIZE),
        ("card_tdc", RESNET, 4, FSDP | REMATERIALIZE),
        ("unimatch", DINO, 4, FSDP | REMATERIALIZE),
    ],
    ids=["fsdp", "rematerialize", "both in card_tdc", "both in unimatch"],
)
def test_the_state_and_losses_are_those_of_the_plain_step_on_one_device(name, architecture, devices, changes):
    result, share = with_eight(trained, name, architecture, devices, **changes)
    assert_same(result, with_eight(trained, name, architecture)[0])
    assert share == pytest.approx(1 / devices, abs=0.06)


def test_parts_give_the_plain_step_when_rows_do_not_affect_each_other():
    independent = {"data__color_jitter": 0.0, "train__class_balance": 0.0}
    result, _ = with_eight(trained, "supervised", DINO, 2, **independent, **PARTS)
    assert_same(result, with_eight(trained, "supervised", DINO, **independent)[0])


def test_each_part_is_a_small_batch_that_carries_on_from_the_one_before():
    (actual, metrics), _ = with_eight(trained, "self_training", RESNET, 2, steps=1, **PARTS, **FSDP)

    trainer, stage = new_trainer("self_training", RESNET)
    state, batch = first_state(trainer, stage), new_batch(stage)

    def loss(params, stats, memory, rows, key):
        networks = trainer.networks.bind(state.networks._replace(params=params, stats=stats))
        context = Context(networks, trainer.segmenter.bind(state.teacher), memory, state.step, nnx.Rngs(key))
        return stage.loss(context, rows)[0], (variables_of(networks).stats, context.memory)

    differentiate = jax.jit(jax.value_and_grad(loss, has_aux=True), compiler_options=programs.UNOPTIMIZED)
    key = jax.random.fold_in(jax.random.wrap_key_data(state.seed), 0)
    (params, stats), memory, mean_loss = jax.device_get(state.networks), state.memory, 0
    for part in range(2):
        rows = jax.tree.map(lambda x, part=part: x[part::2], batch)
        (value, (stats, memory)), grads = jax.device_get(
            differentiate(state.networks.params, stats, memory, rows, jax.random.fold_in(key, part))
        )
        params, mean_loss = {p: x - RATE * grads[p] / 2 for p, x in params.items()}, mean_loss + value / 2
    assert_same((*actual.networks, actual.memory, metrics["loss"]), (params, stats, memory, mean_loss))


@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        ("card", replace(DINO, head="light")),
        ("tdc", replace(RESNET, head="pspnet", dropout=0.1)),
        ("unimatch", replace(DINO, head="dpt")),
        ("accel", VideoArchitecture("accel", RESNET, RESNET, "flownet", 3)),
        ("davss", VideoArchitecture("davss", RESNET, None, "flownet", 3)),
    ],
)
def test_all_three_work_together_in_the_other_networks(name, architecture):
    trainer, stage = new_trainer(name, architecture, **FSDP, **REMATERIALIZE, **PARTS)
    traced = trainer.step(stage).trace(trainer.shapes(stage), new_batch(stage))
    assert jax.tree.map(jnp.shape, traced.out_info[0]) == jax.tree.map(jnp.shape, trainer.shapes(stage))


@cache
def planned_bytes(backbone, side, **changes):
    sizes = {"model__backbone": backbone, "data__crop": (side, side), "train__batch_size": 32}
    config = tiny.config(method="supervised", **sizes, **changes)
    compiled = programs.compile_here(Settings.of(config), CLASSES, mesh_of(8), "cpu")
    return sum(programs.memory(compiled).values())


@pytest.mark.parametrize(
    ("size", "changes"),
    [(("resnet_tiny", 33), FSDP), (("resnet18", 321), REMATERIALIZE), (("resnet18", 321), PARTS)],
    ids=["fsdp", "rematerialize", "parts"],
)
def test_each_lowers_the_memory_that_xla_plans(size, changes):
    assert with_eight(planned_bytes, *size, **changes) < 0.8 * with_eight(planned_bytes, *size)


def run_to_step_four(folder, **changes):
    short = {"train__steps": 4, "train__batch_size": 8, "eval__limit": 2}
    run_experiment(tiny.config(method="supervised", **short, **SGD, **changes), folder)
    return [row["loss"] for row in tiny.metrics(folder)]


def test_a_run_resumes_with_fsdp_and_rematerialization_switched_on(tmp_path):
    plain = with_eight(run_to_step_four, tmp_path)
    for name in ("checkpoints/4", "model"):
        shutil.rmtree(tmp_path / name)
    for name in ("results.json", "metrics.jsonl"):
        (tmp_path / name).unlink()
    assert with_eight(run_to_step_four, tmp_path, **FSDP, **REMATERIALIZE) == pytest.approx(plain[2:], 1e-5)


def test_parts_that_do_not_divide_the_batch_are_refused():
    with pytest.raises(UserError, match=r"train\.batch_size \(4\) a multiple of 3"):
        new_trainer("supervised", RESNET, train__micro_batches=3)


def test_running_out_of_memory_names_the_settings():
    advice = r"train\.rematerialize.*train\.fsdp.*train\.micro_batches"
    with pytest.raises(UserError, match=advice), hardware.explaining_memory():
        # More than a process can address, so the request fails at once.
        jnp.zeros((2**25, 2**25)).block_until_ready()


def test_a_full_disk_is_not_taken_for_memory():
    with pytest.raises(ValueError, match="No space"), hardware.explaining_memory():
        raise ValueError("RESOURCE_EXHAUSTED: Failed to write: No space left on device")
