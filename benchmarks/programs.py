"""A method's last step as a program: traced from shapes alone, for chips that need not be present."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax.sharding import AbstractMesh, Mesh
from jax.stages import Compiled, Lowered

from carjax import hardware
from carjax.config import Settings
from carjax.methods import METHODS, Method
from carjax.networks.pretrained import load_pretrained
from carjax.training.step import Trainer

# Spares LLVM's work, which comes after XLA's partitioning, fusion and memory plan.
UNOPTIMIZED: dict[str, Any] = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


@contextmanager
def pretending(platform: str, devices: int) -> Iterator[None]:
    """Makes the operations that ask about the machine while they are traced get this answer."""
    with (
        mock.patch.object(jax, "default_backend", lambda: {"cuda": "gpu"}.get(platform, platform)),
        mock.patch.object(jax, "device_count", lambda: devices),
        mock.patch.object(cudnn, "check_cudnn_version", lambda: 91000),
    ):
        # JAX would reuse a jitted operation's trace from another platform.
        jax.clear_caches()
        try:
            yield
        finally:
            jax.clear_caches()


def lower(settings: Settings, classes: int, mesh: Mesh | AbstractMesh, platform: str) -> Lowered:
    """The step that `mesh` would get if it were made of `cpu`, `cuda` or `tpu` devices."""
    architecture, _ = load_pretrained(replace(settings.model, weights="none"), classes)
    method = METHODS[settings.method](settings, classes)
    stage, trainer = method.stages()[-1], Trainer(method, architecture, mesh)
    batch = {stream: crop_shapes(method, stream) for stream in stage.streams}
    with pretending(platform, mesh.size):
        return trainer.step(stage).trace(trainer.shapes(stage), batch).lower(lowering_platforms=(platform,))  # type: ignore[attr-defined]


def crop_shapes(method: Method, stream: str) -> dict[str, jax.ShapeDtypeStruct]:
    frames = {"clips": [method.clip_frames], "labeled_clips": [2], "overlaps": [2]}.get(stream, [])
    rows, size = method.settings.train.batch_size, method.settings.data.crop
    crops = {"image": jax.ShapeDtypeStruct((rows, *frames, *size, 3), jnp.uint8)}
    if stream.startswith("labeled"):
        crops["mask"], frames = jax.ShapeDtypeStruct((rows, *size), jnp.uint8), []
    if stream == "overlaps":
        crops["placement"] = jax.ShapeDtypeStruct((rows, 2, 2, 2), jnp.float32)
    return crops | {"valid": jax.ShapeDtypeStruct((rows, *frames, *size), jnp.bool)}


def compile_here(settings: Settings, classes: int, mesh: Mesh, platform: str) -> Compiled:
    """Gives that platform's step to the compiler of the devices at hand."""
    options = hardware.compiler_options()
    return lower(settings, classes, mesh, platform).compile(UNOPTIMIZED | options)


def memory(compiled: Compiled) -> dict[str, int]:
    """XLA's plan for one device, in bytes. The new state takes the place of the old among the arguments."""
    plan = compiled.memory_analysis()
    assert plan is not None
    return {"arguments": plan.argument_size_in_bytes, "temporary": plan.temp_size_in_bytes}
