"""Parts of networks whose activations the backward pass can compute again, rather than keep."""

from functools import wraps
from typing import Any, cast

import jax
from flax import nnx

from carjax.networks.tracing import Call, on_a_copy


def rematerialize(network: nnx.Module) -> None:
    """From now on, the `recomputable` parts of `network` keep only their inputs."""
    for _, module in nnx.iter_modules(network):
        module.rematerialized = True  # type: ignore[attr-defined]


def recomputable(method: Call) -> Call:
    """Marks a module's method, which may update batch statistics but must not draw from `nnx.Rngs`."""

    @wraps(method)
    def call(module: nnx.Module, *arguments: Any, **options: Any) -> Any:
        if not getattr(module, "rematerialized", False):
            return method(module, *arguments, **options)

        pure = jax.checkpoint(lambda: on_a_copy(method, *nnx.split(module), *arguments, **options))
        result, statistics = pure()
        nnx.update(module, statistics)
        return result

    return cast(Call, call)
