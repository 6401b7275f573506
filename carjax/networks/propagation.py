"""Video models: a heavy segmenter on key frames, whose logits are carried along optical flow to the rest."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, UInt8

from carjax.networks.correction import CorrectionNet, DistortionNet
from carjax.networks.flownet import FlowNet, Motion
from carjax.networks.layers import Conv
from carjax.networks.segmenter import Architecture, Segmenter
from carjax.ops.grid import Grid
from carjax.ops.warp import warp
from data_pipelines.motion import FLOW_STRIDE

QUARTER = Grid(FLOW_STRIDE, origin=(FLOW_STRIDE - 1) / 2)
"""Where flow and carried logits lie."""

Frames = UInt8[Array, "b H W 3"]
Logits = Float[Array, "b H W classes"]
Flow = Float[Array, "b h w 2"]


@dataclass(frozen=True)
class VideoArchitecture:
    """All that is needed to build a video model and run it."""

    kind: str
    key: Architecture
    update: Architecture | None
    """Accel's light segmenter."""
    flow: str
    """`flownet`, or `dis`, which runs outside the network."""
    key_interval: int

    @property
    def classes(self) -> int:
        return self.key.classes

    def build(self, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs) -> "Propagator":
        return PROPAGATORS[self.kind](self, dtype=dtype, rngs=rngs)


class Carried(NamedTuple):
    """What one frame hands to the next."""

    reference: Frames
    """The frame that the next flow must point into."""
    maps: Float[Array, "b h w _"]
    """Lined up with `reference`: the key frame's logits and, for DAVSS, its colours."""


class Propagator(nnx.Module):
    """The segmenters always use their running statistics, since they are trained already."""

    hops: ClassVar[bool] = True
    """Whether logits move one frame at a time, rather than straight from the key frame."""

    def __init__(self, architecture: VideoArchitecture, *, dtype: DTypeLike, rngs: nnx.Rngs):
        self.dtype, self.key = dtype, architecture.key.build(dtype=dtype, rngs=rngs)
        self.flow = FlowNet(rngs=rngs) if architecture.flow == "flownet" else None

    def start(self, frames: Frames) -> Carried:
        return Carried(frames, _quarter_logits(self.key, frames))

    def advance(self, carried: Carried, frames: Frames, flow: Flow | None) -> Carried:
        """Lines `carried` up with `frames`. Without a flow network, `flow` must be given."""
        return Carried(frames, warp(carried.maps, self.motion(frames, carried.reference, flow).flow))

    def output(self, carried: Carried) -> Logits:
        """The prediction for `carried.reference`, which is never carried on."""
        return QUARTER.upsample(carried.maps, carried.reference.shape[1:3])

    def key_output(self, carried: Carried) -> Logits:
        return self.output(carried)

    def predict(self, images: Frames) -> Logits:
        """A single picture is a key frame."""
        return self.key_output(self.start(images))

    def motion(self, frames: Frames, earlier: Frames, flow: Flow | None) -> Motion:
        if self.flow is None:
            assert flow is not None
            return Motion(flow, jnp.abs(flow))
        return self.flow(
            (jnp.concatenate([frames[..., ::-1], earlier[..., ::-1]], -1) / 255).astype(self.dtype)
        )


class DFF(Propagator):
    """Deep Feature Flow (Zhu et al., 2017): one warp from the key frame, times a predicted scale."""

    hops = False

    def __init__(self, architecture: VideoArchitecture, *, dtype: DTypeLike, rngs: nnx.Rngs):
        super().__init__(architecture, dtype=dtype, rngs=rngs)
        inputs = 2 if self.flow is None else self.flow.width
        self.scale = Conv(inputs, architecture.classes, init=jax.nn.initializers.zeros, rngs=rngs)

    def advance(self, carried: Carried, frames: Frames, flow: Flow | None) -> Carried:
        motion = self.motion(frames, carried.reference, flow)
        return Carried(frames, warp(carried.maps, motion.flow) * (1 + self.scale(motion.features)))


class Accel(Propagator):
    """Accel (Jain et al., 2019): the carried logits are fused with those of a light segmenter."""

    def __init__(self, architecture: VideoArchitecture, *, dtype: DTypeLike, rngs: nnx.Rngs):
        super().__init__(architecture, dtype=dtype, rngs=rngs)
        assert architecture.update is not None
        self.update, classes = architecture.update.build(dtype=dtype, rngs=rngs), architecture.classes

        def average(*_: object, **__: object) -> Array:
            return jnp.tile(jnp.eye(classes) / 2, (1, 1, 2, 1))

        self.fuse = Conv(2 * classes, classes, bias=True, init=average, rngs=rngs)

    def output(self, carried: Carried) -> Logits:
        both = jnp.concatenate([carried.maps, _quarter_logits(self.update, carried.reference)], -1)
        return super().output(carried._replace(maps=self.fuse(both)))


class Corrected(NamedTuple):
    """The parts of DAVSS's prediction, at the size of the frames."""

    warped: Logits
    correction: Logits
    distortion: Float[Array, "b H W 1"]

    @property
    def blended(self) -> Logits:
        return self.warped * (1 - self.distortion) + self.correction * self.distortion


class DAVSS(Propagator):
    """DAVSS (Zhuang et al., 2020): where the warped picture looks wrong, a light network takes over."""

    def __init__(self, architecture: VideoArchitecture, *, dtype: DTypeLike, rngs: nnx.Rngs):
        super().__init__(architecture, dtype=dtype, rngs=rngs)
        self.distortion, self.correction = (
            DistortionNet(rngs=rngs),
            CorrectionNet(architecture.classes, rngs=rngs),
        )

    def start(self, frames: Frames) -> Carried:
        return Carried(frames, jnp.concatenate([super().start(frames).maps, self._thumbnails(frames)], -1))

    def output(self, carried: Carried) -> Logits:
        return self.correct(carried, train=False).blended

    def key_output(self, carried: Carried) -> Logits:
        return super().output(carried._replace(maps=carried.maps[..., :-3]))

    def distortion_map(self, carried: Carried, *, train: bool) -> Float[Array, "b H W 1"]:
        frames = carried.reference
        cells = self.distortion(carried.maps[..., -3:], self._thumbnails(frames), train=train)
        return QUARTER.upsample(cells, frames.shape[1:3])

    def correct(self, carried: Carried, *, train: bool) -> Corrected:
        """`train` applies to the correction network alone: the distortion network has its own stage."""
        frames = carried.reference
        cells = self.correction(self.key.preprocess(frames).astype(self.dtype), train=train)
        return Corrected(
            self.key_output(carried),
            QUARTER.upsample(cells, frames.shape[1:3]),
            self.distortion_map(carried, train=False),
        )

    def _thumbnails(self, frames: Frames) -> Array:
        return Grid(stride=1).resample(self.key.preprocess(frames), QUARTER, _quarter_shape(frames))


PROPAGATORS: dict[str, type[Propagator]] = {"accel": Accel, "dff": DFF, "davss": DAVSS}


def _quarter_shape(frames: Frames) -> tuple[int, ...]:
    return tuple(-(-length // FLOW_STRIDE) for length in frames.shape[1:3])


def _quarter_logits(segmenter: Segmenter, frames: Frames) -> Array:
    return segmenter.grid.resample(segmenter(frames, train=False).logits, QUARTER, _quarter_shape(frames))
