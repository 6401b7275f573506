"""What carjax sets up, or finds out, about the machine that it runs on."""

import ctypes
import functools
import mmap
import os
import platform
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import DTypeLike

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


@functools.cache
def prepare() -> None:
    """Switches on the persistent compilation cache and, on a CPU, the reuse of memory between steps."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "carjax" / "xla"
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if platform.libc_ver()[0] == "glibc" and _is_cpu_only():
        _keep_freed_memory()


def _is_cpu_only() -> bool:
    # Asking JAX would start its threads, and a running thread keeps the allocator that it has.
    has_accelerator_support = entry_points(group="jax_plugins") or find_spec("libtpu")
    return jax.config.values["jax_platforms"] == "cpu" or not has_accelerator_support


def _keep_freed_memory() -> None:
    """XLA allocates its temporaries anew for every step, and by default glibc maps fresh pages each time."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    # Growing the heap once lets all of it be marked for huge pages. It takes no memory until it is used.
    size = ctypes.c_size_t(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2)
    libc.malloc.restype = ctypes.c_void_p
    if start := libc.malloc(size):
        libc.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), size, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))


def compute_dtype(precision: str) -> DTypeLike:
    """Resolves `train.precision`: `auto` is bfloat16 wherever the hardware multiplies it natively."""
    if precision != "auto":
        return jnp.dtype(precision)
    return jnp.dtype(jnp.bfloat16 if _has_bfloat16(jax.devices()[0]) else jnp.float32)


def _has_bfloat16(device: jax.Device) -> bool:
    if device.platform == "cpu":
        cpuinfo = Path("/proc/cpuinfo")
        return cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
    return device.platform == "tpu" or "cuda" not in str(device) or float(device.compute_capability) >= 8


def shardings() -> tuple[NamedSharding, NamedSharding]:
    """A copy on every device, and a batch divided among them. One device is a mesh of one."""
    mesh = Mesh(np.array(jax.devices()), ("batch",))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("batch"))
