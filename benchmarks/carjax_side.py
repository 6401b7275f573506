"""carjax's side of the speed benchmark."""

import re

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workload import RESIDUAL_GAIN, Batch, Workload
from carjax import hardware
from carjax.methods import METHODS
from carjax.networks.pretrained import load_pretrained
from carjax.networks.segmenter import BACKBONES
from carjax.training.step import Trainer


class CarjaxSide:
    def __init__(self, workload: Workload, cache: str):
        # The peers use one GPU.
        jax.config.update("jax_cuda_visible_devices", "0")
        jax.config.update("jax_compilation_cache_dir", cache)
        settings, device = workload.settings, jax.devices()[0]
        self.gpu = None if device.platform == "cpu" else device.device_kind
        self.precision = jnp.dtype(hardware.compute_dtype(settings.train.precision)).name

        architecture, _ = load_pretrained(settings.model, workload.classes)
        trainer = Trainer(METHODS[settings.method](settings, workload.classes), architecture)
        last = 2 if BACKBONES[architecture.backbone].depth.bottleneck else 1
        gains = {
            path: np.full(x.shape, RESIDUAL_GAIN, np.float32)
            for path, x in trainer.segmenter.shapes.params.items()
            if re.search(f"/convs/{last}/norm/scale$", path)
        }
        stage = trainer.method.stages()[-1]
        self._state, self._step = trainer.enter(stage, trainer.initial_state(gains)), trainer.step(stage)

    def step(self, batch: Batch) -> None:
        self._state, self._metrics = self._step(self._state, batch)

    def finish(self) -> float:
        jax.block_until_ready(self._state)
        return float(self._metrics["loss"])

    def peak_gpu_bytes(self) -> int:
        return jax.devices()[0].memory_stats()["peak_bytes_in_use"]
