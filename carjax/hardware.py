"""What carjax sets up, or finds out, about the machine that it runs on."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from data_pipelines.errors import UserError


def use_compilation_cache() -> None:
    """Keeps compiled programs between runs, unless the user has given JAX a folder for that already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "carjax" / "xla"
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def compiler_options() -> dict[str, Any]:
    if jax.default_backend() == "gpu":
        # XLA would spend a long time trying kernels of its own for each product, and gain little.
        return {"xla_gpu_enable_triton_gemm": False}
    if jax.default_backend() == "cpu":
        # Without its barriers, XLA would keep what the backward pass means to compute again.
        return {"xla_disable_hlo_passes": "cse_barrier_expander"}
    return {}


def compute_dtype(precision: str) -> np.dtype:
    """Resolves `train.precision`: `auto` is bfloat16 wherever the hardware multiplies it natively."""
    if precision != "auto":
        return jnp.dtype(precision)
    return jnp.dtype(jnp.bfloat16 if _has_bfloat16(jax.devices()[0]) else jnp.float32)


def _has_bfloat16(device: jax.Device) -> bool:
    if device.platform == "cpu":
        cpuinfo = Path("/proc/cpuinfo")
        return cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
    return "cuda" not in str(device) or float(device.compute_capability) >= 8


def shardings(devices: Sequence[jax.Device] | None = None) -> tuple[NamedSharding, NamedSharding]:
    """A copy on each of `devices`, or of all, and a batch divided among them. One device is a mesh of one."""
    # Host by host, so that each holds consecutive rows. On some TPU slices its ids are not consecutive.
    ordered = sorted(devices or jax.devices(), key=lambda device: (device.process_index, device.id))
    return shardings_on(Mesh(np.array(ordered), ("batch",)))


def shardings_on(mesh: Mesh | AbstractMesh) -> tuple[NamedSharding, NamedSharding]:
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("batch"))


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Turns running out of device memory into advice. Steps are queued, so enclose their reads too."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # JAX's fast dispatch raises the second.
        # XLA's status, RESOURCE_EXHAUSTED, is also TensorStore's for a full disk.
        if not re.search("out of memory|(attempting|failed) to (allocate|reserve)", str(error).lower()):
            raise
        raise UserError(
            "The device ran out of memory. Set train.rematerialize=True, or on several devices "
            "train.fsdp=True: a run resumes with either. Or start a new run with train.micro_batches=2 or "
            f"more. docs/memory.md compares them. XLA said: {str(error).splitlines()[0]}"
        ) from error
