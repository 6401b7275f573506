"""Everything that changes during training, as one tree of arrays."""

from typing import Any, NamedTuple

import optax
from jaxtyping import Array, Int, UInt32

from carjax.networks.variables import Variables


class TrainState(NamedTuple):
    step: Int[Array, ""]
    """Steps taken in this stage."""
    seed: UInt32[Array, " 2"]
    """This stage's key, as raw data. A step's randomness is a function of it and of `step`."""
    networks: Variables
    memory: dict[str, Any]
    teacher: Variables | None = None
    optimizer: optax.OptState = None

    @property
    def delivered(self) -> Variables:
        """The segmenter that is scored and exported: the teacher, if there is one."""
        return self.teacher or self.networks.under("segmenter")
