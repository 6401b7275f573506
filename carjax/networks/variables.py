"""A network as a fixed structure plus flat dictionaries of arrays, which are cheap to pass to `jax.jit`."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from flax import nnx

Module = TypeVar("Module", bound=nnx.Module)
Arrays = dict[str, Any]
"""Arrays or their shapes by path, such as `backbone/stem/conv/kernel`."""


class Variables(NamedTuple):
    params: Arrays
    stats: Arrays

    @property
    def arrays(self) -> Arrays:
        return self.params | self.stats

    def filled_from(self, arrays: Mapping[str, Any]) -> "Variables":
        """Variables with these paths, and the values that `arrays` has for them."""
        return Variables(*({path: arrays[path] for path in part} for part in self))

    def under(self, prefix: str) -> "Variables":
        """The variables of the submodule `prefix`, by their paths within it."""
        start = prefix + "/"
        params, stats = (
            {path.removeprefix(start): x for path, x in arrays.items() if path.startswith(start)}
            for arrays in self
        )
        return Variables(params, stats)


def variables_of(module: nnx.Module) -> Variables:
    params, stats = (
        {_name(path): variable.get_value() for path, variable in nnx.to_flat_state(state)}
        for state in nnx.state(module, nnx.Param, nnx.BatchStat)
    )
    return Variables(params, stats)


class Blueprint(Generic[Module]):
    """The structure of the module that `build` returns, found without allocating its weights."""

    def __init__(self, build: Callable[[nnx.Rngs], Module]):
        self.build = build
        self.abstract = nnx.eval_shape(lambda: build(nnx.Rngs(0)))
        self.shapes = variables_of(self.abstract)
        self._graph, state = nnx.split(self.abstract)
        self._paths = [path for path, _ in nnx.to_flat_state(state)]

    def bind(self, variables: Variables) -> Module:
        """A new module that holds `variables`. What it updates is read back with `variables_of`."""
        arrays = variables.arrays
        state = nnx.traversals.unflatten_mapping({path: arrays[_name(path)] for path in self._paths})
        return nnx.merge(self._graph, state, copy=True)


def _name(path: tuple[object, ...]) -> str:
    return "/".join(map(str, path))
