"""carjax's sides that stay in one process."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from benchmarks.speed import operations, stand_ins
from benchmarks.speed.case import Side
from benchmarks.speed.steps import Workload
from carjax import hardware
from carjax.config import Settings
from carjax.networks.pretrained import load_pretrained
from carjax.ops.prototypes import prototype_loss
from carjax.ops.relation import relation_loss
from carjax.ops.vote import vote
from carjax.training.step import Trainer
from carjax.workflows.plan import product_rate


class _OnDevice(Side):
    def __init__(self, precision: str):
        jax.config.update("jax_cuda_visible_devices", "0")  # The peers use one GPU.
        self._precision = precision

    def facts(self) -> dict[str, Any]:
        facts, device = super().facts() | {"gpu": None}, jax.devices()[0]
        if device.platform != "cpu":
            facts = {"gpu": device.device_kind, "peak_bytes": device.memory_stats()["peak_bytes_in_use"]}
        rate = product_rate(self._precision, side=8192 if facts["gpu"] else 2048)
        return facts | {"precision": hardware.compute_dtype(self._precision).name, "product_rate": rate}


class Step(_OnDevice):
    def __init__(self, settings: Settings):
        super().__init__(settings.train.precision)
        workload = Workload(settings)
        trainer = Trainer(workload.method, load_pretrained(settings.model, workload.classes)[0])
        # Loaded as pretrained weights are, so that start-up is what a real run sees.
        weights = stand_ins.weights(trainer.segmenter.shapes)
        state = trainer.initial_state(
            {path: x for path, x in weights.items() if path.startswith("backbone/")}
        )
        self._state, self._step = trainer.enter(workload.stage, state), trainer.step(workload.stage)
        self._batches = workload.batches()

    def call(self) -> None:
        self._state, self._metrics = self._step(self._state, next(self._batches))

    def finish(self) -> None:
        jax.block_until_ready(self._state)
        if not math.isfinite(self._metrics["loss"]):
            raise FloatingPointError("carjax's loss is not finite, so its times mean nothing.")

    def close(self) -> None:
        self._batches.close()


class Operation(_OnDevice):
    def __init__(self, name: str, cells: tuple[int, ...], precision: str = "auto"):
        super().__init__(precision)
        x, dtype = jax.device_put(operations.arrays(cells)), hardware.compute_dtype(precision)
        features, others, scale = (
            x["features"].astype(dtype),
            x["others"].astype(dtype),
            operations.PROTOTYPE_SCALE,
        )
        forms: dict[str, tuple[Callable[..., Any], list[Array]]] = {
            "relation_loss": (
                jax.value_and_grad(partial(relation_loss, **operations.RELATION)),
                [features, x["labels"]],
            ),
            "vote": (
                partial(vote, **operations.VOTE),
                [features, features, x["probabilities"], x["reliable"]],
            ),
            "prototype_loss": (
                jax.value_and_grad(prototype_loss, argnums=(0, 1, 3, 4, 5)),
                [features, others, x["labels"], x["prototypes"], jnp.float32(scale), jnp.float32(scale)],
            ),
        }
        self._function = partial(jax.jit(forms[name][0]), *forms[name][1])

    def call(self) -> None:
        self.result = self._function()

    def finish(self) -> None:
        jax.block_until_ready(self.result)
