"""A trained video model, ready to predict."""

import functools
from collections.abc import Callable
from itertools import count

import jax
import numpy as np
from jaxtyping import Array

from carjax.inference.description import Description
from carjax.inference.model import MAX_FRAME_PIXELS, Follower, Model, Picture, network_blueprint, refuse_above
from carjax.inference.prediction import Prediction, from_logits
from carjax.inference.windows import PLAIN, Averaging
from carjax.networks.propagation import PROPAGATORS, Carried, VideoArchitecture
from carjax.networks.variables import Variables
from data_pipelines.dataset import Image
from data_pipelines.errors import UserError
from data_pipelines.motion import coarse_flow


class VideoModel(Model):
    """Runs its heavy segmenter only on key frames. A single picture is a key frame."""

    @property
    def architecture(self) -> VideoArchitecture:
        assert isinstance(self.description.architecture, VideoArchitecture)
        return self.description.architecture

    def follower(self, averaging: Averaging, *, steady: bool) -> Follower:
        """The first frame is a key frame, and so is one of a new size. `steady` changes nothing."""
        if averaging != PLAIN:
            raise UserError(
                "A video model carries its key frames along by itself, so it cannot flip or scale a video. "
                "Leave those out."
            )
        return _KeyFrames(self)


class _KeyFrames:
    _reference: Image
    _carried: Carried

    def __init__(self, model: VideoModel):
        self._model, self._shape, self._distances = model, (0, 0), count()

    def __call__(self, picture: Picture) -> Prediction:
        model, architecture = self._model, self._model.architecture
        start, advance = _jitted(model.description)
        refuse_above(MAX_FRAME_PIXELS, image := model.as_image(picture))
        if image.shape[:2] != self._shape:
            self._shape, self._distances = image.shape[:2], count()
        frame = model._padded(image)
        if next(self._distances) % architecture.key_interval == 0:
            self._reference, (self._carried, planes) = frame, start(model.variables, frame[None])
        else:
            flow = coarse_flow(frame, self._reference)[None] if architecture.flow == "dis" else None
            moved, planes = advance(model.variables, self._carried, frame[None], flow)
            if PROPAGATORS[architecture.kind].hops:
                self._reference, self._carried = frame, moved
        return Prediction(*np.asarray(planes)[0, :, : image.shape[0], : image.shape[1]].copy())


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
        return carried, from_logits(network.key_output(carried))

    def advance(
        variables: Variables, carried: Carried, frames: Array, flow: Array | None
    ) -> tuple[Carried, Array]:
        network = blueprint.bind(variables)
        carried = network.advance(carried, frames, flow)
        return carried, from_logits(network.output(carried))

    return jax.jit(start), jax.jit(advance)
