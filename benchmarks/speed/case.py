"""What is timed: a case is one piece of work at one size, and each of its sides is one way to do it."""

import resource
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.jobs import peak_bytes


class Request(NamedTuple):
    is_large: bool
    sides: frozenset[str]
    """Those that will run, so that nothing is prepared for the others."""
    scratch: Path
    data: str | None
    changes: Mapping[str, Any]


class Recipe(NamedTuple):
    side: str
    """`module:Class`. Only the side's own process imports it, so carjax's memory never includes PyTorch."""
    arguments: tuple
    first_is_typical: bool = False
    """A command that caches nothing: its first call counts as a round."""


class Case(NamedTuple):
    about: str
    recipes: Mapping[str, Recipe]
    pictures: int | None = None
    """How many one call handles, where their rate is of interest."""


class Side(ABC):
    is_resident = True
    """Or else each call is a new process."""
    untimed_calls = 1
    """Made before a resident side's turn, to warm its memory and use up work done while it waited."""

    @abstractmethod
    def call(self) -> None:
        """Does the work once. It may return before a device has finished."""

    def finish(self) -> None:  # noqa: B027
        """Waits for all calls."""

    def close(self) -> None:  # noqa: B027
        pass

    def facts(self) -> dict[str, Any]:
        """Asked for after the last turn: `peak_bytes`, and maybe `gpu`, `operations` and `product_rate`."""
        return {
            "peak_bytes": peak_bytes(
                resource.getrusage(resource.RUSAGE_SELF if self.is_resident else resource.RUSAGE_CHILDREN)
            )
        }


def beside_pytorch(ours: str, theirs: str, *arguments: Any) -> dict[str, Recipe]:
    return {"carjax": Recipe(f"benchmarks.speed.carjax_sides:{ours}", arguments)} | {
        name: Recipe(f"benchmarks.peers.sides:{theirs}", (name, *arguments))
        for name in ("plain", "tuned", "compiled")
    }
