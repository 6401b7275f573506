"""A trained video model, ready to predict."""

import functools
from collections.abc import Callable, Iterable, Iterator
from itertools import count

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from carjax.inference.description import Description
from carjax.inference.model import Model, Picture, Video, frames_in, network_blueprint
from carjax.networks.propagation import PROPAGATORS, Carried, VideoArchitecture
from carjax.networks.variables import Variables
from carjax.ops.planes import top_class
from data_pipelines.dataset import Mask
from data_pipelines.motion import coarse_flow


class VideoModel(Model):
    """Runs its heavy segmenter only on key frames. A single picture is a key frame."""

    @property
    def architecture(self) -> VideoArchitecture:
        assert isinstance(self.description.architecture, VideoArchitecture)
        return self.description.architecture

    def predict_video(self, frames: Video) -> Iterator[Mask]:
        """One mask for each frame, in order. The first frame is a key frame, and so is one of a new size."""
        return self._follow(frames_in(frames))

    def _follow(self, frames: Iterable[Picture]) -> Iterator[Mask]:
        start, advance = _jitted(self.description)
        hops, needs_flow = PROPAGATORS[self.architecture.kind].hops, self.architecture.flow == "dis"
        shape: tuple[int, ...] | None = None
        for image in map(self.as_image, frames):
            if image.shape != shape:
                shape, distances = image.shape, count()
            frame = self._padded(image)
            if next(distances) % self.architecture.key_interval == 0:
                reference, (carried, masks) = frame, start(self.variables, frame[None])
            else:
                flow = coarse_flow(frame, reference)[None] if needs_flow else None
                moved, masks = advance(self.variables, carried, frame[None], flow)
                if hops:
                    reference, carried = frame, moved
            yield np.asarray(masks)[0, : image.shape[0], : image.shape[1]].copy()


def as_model(description: Description, variables: Variables) -> Model:
    """A `VideoModel`, if that is what `description` describes."""
    return (VideoModel if isinstance(description.architecture, VideoArchitecture) else Model)(
        description, variables
    )


@functools.cache
def _jitted(description: Description) -> tuple[Callable[..., tuple[Carried, Array]], ...]:
    blueprint = network_blueprint(description)

    def start(variables: Variables, frames: Array) -> tuple[Carried, Array]:
        network = blueprint.bind(variables)
        carried = network.start(frames)
        return carried, top_class(network.key_output(carried)).astype(jnp.uint8)

    def advance(
        variables: Variables, carried: Carried, frames: Array, flow: Array | None
    ) -> tuple[Carried, Array]:
        network = blueprint.bind(variables)
        carried = network.advance(carried, frames, flow)
        return carried, top_class(network.output(carried)).astype(jnp.uint8)

    return jax.jit(start), jax.jit(advance)
