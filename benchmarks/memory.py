"""Temporary memory of the pixels-by-pixels operations in float32, against their dense forms.

The figures are the compiler's own plan. Nothing runs, so the sizes may exceed this machine's memory.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from benchmarks import dense
from benchmarks.reporting import describe_machine, publish
from carjax.ops.attention import attend
from carjax.ops.relation import relation_loss
from carjax.ops.vote import vote

BATCH, CHANNELS, CLASSES = 8, 128, 21
SIZES = ((41, 41), (33, 65), (65, 129), (129, 257))


class Case(NamedTuple):
    carjax: Callable[..., Any]
    dense: Callable[..., Any]
    arguments: tuple[jax.ShapeDtypeStruct, ...]


def cases(cells: int) -> dict[str, Case]:
    features, probabilities = (
        jax.ShapeDtypeStruct((BATCH, cells, width), jnp.float32) for width in (CHANNELS, CLASSES)
    )
    labels, flags = (jax.ShapeDtypeStruct((BATCH, cells), dtype) for dtype in (jnp.int32, jnp.bool))

    def loss_and_gradient(form: Callable[..., Any]) -> Callable[..., Any]:
        return jax.value_and_grad(partial(form, classes=CLASSES))

    def attention_and_gradient(form: Callable[..., Any]) -> Callable[..., Any]:
        def run(queries: jax.Array, keys: jax.Array, values: jax.Array, grad: jax.Array) -> Any:
            output, backward = jax.vjp(partial(form, scale=CHANNELS**-0.5), queries, keys, values)
            return output, backward(grad)

        return run

    return {
        "relation loss with gradient": Case(
            loss_and_gradient(relation_loss), loss_and_gradient(dense.relation_loss), (features, labels)
        ),
        "vote": Case(vote, dense.vote, (features, features, probabilities, flags)),
        "attention with gradient": Case(
            attention_and_gradient(attend), attention_and_gradient(dense.attend), (features,) * 4
        ),
    }


def temporary_bytes(function: Callable[..., Any], arguments: tuple[jax.ShapeDtypeStruct, ...]) -> int:
    plan = jax.jit(function).lower(*arguments).compile().memory_analysis()
    assert plan is not None
    return plan.temp_size_in_bytes


def measure() -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [
        {
            "operation": name,
            "features": f"{height}x{width}",
            "carjax_bytes": temporary_bytes(case.carjax, case.arguments),
            "dense_bytes": temporary_bytes(case.dense, case.arguments),
        }
        for height, width in SIZES
        for name, case in cases(height * width).items()
    ]
    return sorted(rows, key=lambda row: row["operation"])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.memory", description=__doc__)
    parser.add_argument("--out", type=Path, metavar="FILE.json")
    options = parser.parse_args(arguments)
    rows, device = measure(), jax.devices()[0]
    machine = describe_machine(None if device.platform == "cpu" else device.device_kind, ["jax"])
    shape = {"batch": BATCH, "channels": CHANNELS, "classes": CLASSES}
    publish(
        {"command": parser.prog, **machine, **shape, "temporary_memory": rows},
        ("Operation", "Features", "carjax (MB)", "Dense (MB)", "Ratio"),
        [_row(**row) for row in rows],
        options.out,
    )


def _row(operation: str, features: str, carjax_bytes: int, dense_bytes: int) -> list[str]:
    megabytes = (f"{size / 1e6:,.0f}" for size in (carjax_bytes, dense_bytes))
    return [operation, features, *megabytes, f"{dense_bytes / carjax_bytes:.1f}"]


if __name__ == "__main__":
    main()
