"""The paper-size steps on many chips: whether they lower, what they exchange, and their memory.

Nothing runs, and no accelerator is needed. The step that a TPU would get is compiled for eight CPU devices.
"""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
from jax.sharding import AbstractMesh, Mesh
from ml_collections import ConfigDict

from benchmarks import programs
from benchmarks.reporting import describe_machine, publish
from benchmarks.runs import RESULTS
from benchmarks.tables import UNFROZEN
from benchmarks.traffic import ROWS, Chip, Traffic
from carjax import hardware
from carjax.config import Settings, with_changes
from carjax.workflows.presets import preset_config
from experiments import card_voc, tdc_cityscapes, unimatch_voc

DEVICES, CHIPS = 8, 64
ROWS_PER_CHIP = (1, 4, 8)
MEMORY_ROWS = 2
SAVINGS: dict[str, dict[str, Any]] = {
    "plain": {},
    "fsdp": {"train.fsdp": True},
    "rematerialize": {"train.rematerialize": True},
    "micro_batches=2": {"train.micro_batches": 2},
}


def experiment(method: str) -> tuple[ConfigDict, int]:
    """A config and its number of classes. `card_tdc` has no paper, so it is `best`'s fine-tuning."""
    return {
        "card": (card_voc.get_config(), 21),
        "tdc": (tdc_cityscapes.get_config(), 19),
        "unimatch": (unimatch_voc.get_config(), 21),
        "card_tdc": (preset_config("best", "data", UNFROZEN | {"data.crop": (336, 336)}), 19),
    }[method]


def sized(method: str, batch_size: int, changes: dict[str, Any]) -> tuple[Settings, int]:
    config, classes = experiment(method)
    sizes = {"train.batch_size": batch_size, "train.steps": 40_000, "train.precision": "bfloat16"}
    return Settings.of(with_changes(config, sizes | changes)), classes


def lowering(method: str, mesh: Mesh) -> dict[str, Any]:
    """JAX partitions cuDNN's attention through a callback, which needs devices that exist."""
    meshes: dict[str, Mesh | AbstractMesh] = {"tpu": AbstractMesh((CHIPS,), ("batch",)), "cuda": mesh}
    found = {}
    for platform, target in meshes.items():
        text = programs.lower(*sized(method, CHIPS, {}), target, platform).as_text()
        found[platform] = {
            "devices": target.size,
            "native_convolutions": text.count("stablehlo.convolution"),
            "cudnn_attentions": text.count("@CustomSPMDPartitioning"),
        }
    return found


def scaling(method: str, mesh: Mesh) -> dict[str, Any]:
    compiled = programs.compile_here(*sized(method, ROWS * mesh.size, {}), mesh, "tpu")
    traffic, flops = Traffic.of(compiled.as_text() or ""), compiled.cost_analysis()["flops"]  # type: ignore[index]

    def efficiency(rows: int) -> float:
        alone, together = (Chip().seconds(flops, traffic, mesh.size, chips=n, rows=rows) for n in (1, CHIPS))
        return round(alone / together, 3)

    return {
        "flops_per_device": flops,
        "traffic": traffic._asdict(),
        "estimated_efficiency_by_rows": {rows: efficiency(rows) for rows in ROWS_PER_CHIP},
    }


def memory(method: str, mesh: Mesh) -> dict[str, Any]:
    found = {}
    for name, changes in SAVINGS.items():
        compiled = programs.compile_here(*sized(method, MEMORY_ROWS * mesh.size, changes), mesh, "tpu")
        found[name] = programs.memory(compiled)
    return found


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS / "scaling.json", metavar="FILE.json")
    options = parser.parse_args(arguments)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", DEVICES)
    hardware.use_compilation_cache()
    mesh = hardware.shardings()[0].mesh
    assert isinstance(mesh, Mesh)

    steps = {method: scaling(method, mesh) for method in ("card", "tdc", "unimatch", "card_tdc")}
    plans = {method: memory(method, mesh) for method in ("card", "unimatch")}
    lowered = {method: lowering(method, mesh) for method in ("card", "tdc", "unimatch")}
    setup = {"devices": DEVICES, "rows": ROWS, "memory_rows": MEMORY_ROWS, "assumed_chip": asdict(Chip())}
    results = {"command": parser.prog, **describe_machine(None, ["jax"]), **setup}
    publish(
        results | {"scaling": steps, "memory": plans, "lowering": lowered},
        ("Method", "TFLOP", "Exchanges", *(f"{name} (MB)" for name in Traffic._fields[1:])),
        [_row(method, step) for method, step in steps.items()],
        options.out,
        [
            f"Estimated efficiency on {CHIPS} chips, by rows on each:",
            *(f"  {method}: {step['estimated_efficiency_by_rows']}" for method, step in steps.items()),
            "Memory on each device:",
            *(
                f"  {method}, {name}: {sum(plan.values()) / 1e6:,.0f} MB"
                for method, settings in plans.items()
                for name, plan in settings.items()
            ),
            f"Lowered for TPU and for CUDA: {', '.join(lowered)}.",
        ],
    )


def _row(method: str, step: dict[str, Any]) -> list[str]:
    exchanges, *sizes = step["traffic"].values()
    return [
        method,
        f"{step['flops_per_device'] / 1e12:.1f}",
        str(exchanges),
        *(f"{x / 1e6:.1f}" for x in sizes),
    ]


if __name__ == "__main__":
    main()
