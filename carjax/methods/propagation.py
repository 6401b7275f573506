"""Stage two of the video models: supervised training on labelled frames and the frames just before them.

`docs/video.md` says where this follows the code of TDC's authors, and where it cannot.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Crops, Loss, Stage
from carjax.methods.supervised import Supervised
from carjax.networks.propagation import Carried
from carjax.ops.losses import cross_entropy
from carjax.ops.planes import top_class
from data_pipelines.dataset import IGNORE

_SMALLEST_PROBABILITY = 1e-6


class Propagation(Supervised):
    """`networks["segmenter"]` is a `Propagator`, and the stream `histories` ends each clip with its mask."""

    @property
    def frames(self) -> int:
        """In each clip."""
        return 2

    @property
    def reach(self) -> int:
        """How far back a clip's frames are drawn from: 9 for the usual interval of 5."""
        return 2 * self.settings.video.key_interval - 1

    def stage(self, name: str, steps: int, loss: Callable[[Context, Batch], Loss], *trained: str) -> Stage:
        video = self.settings.video
        optimizer = replace(
            self.settings.optimizer,
            name=video.optimizer,
            learning_rate=video.learning_rate,
            weight_decay=video.weight_decay,
            schedule=video.schedule,
            final_learning_rate=0.0,
            head_multiplier=1.0,
            helper_multiplier=1.0,
        )
        return Stage(
            name,
            steps,
            ("histories",),
            loss,
            trained=f"segmenter/({'|'.join(trained)})/",
            optimizer=optimizer,
        )

    def follow(self, context: Context, clips: Crops) -> Iterator[Carried]:
        """What is carried from the first frame of each clip to each of the others."""
        network, frames = context.networks["segmenter"], jnp.unstack(clips["image"], axis=1)
        carried = network.start(frames[0])
        for hop, frame in enumerate(frames[1:]):
            carried = network.advance(carried, frame, clips["flow"][:, hop] if "flow" in clips else None)
            yield carried

    def last_frame_loss(self, context: Context, batch: Batch) -> Loss:
        *_, carried = self.follow(context, batch["histories"])
        logits = context.networks["segmenter"].output(carried)
        loss = self.labeled_loss(context, logits, batch["histories"]["mask"])
        return loss, {"supervised_loss": loss}


class Dff(Propagation):
    def stages(self) -> list[Stage]:
        return [self.stage("DFF", self.settings.video.steps, self.last_frame_loss, "flow", "scale")]


class Accel(Propagation):
    @property
    def frames(self) -> int:
        return self.settings.video.key_interval

    @property
    def reach(self) -> int:
        return self.frames - 1

    def stages(self) -> list[Stage]:
        trained = "flow", "fuse", "(key|update)/head/classifier"
        return [self.stage("Accel", self.settings.video.steps, self.last_frame_loss, *trained)]


class Davss(Propagation):
    @property
    def frames(self) -> int:
        return 3

    def stages(self) -> list[Stage]:
        video = self.settings.video
        first = round(video.distortion_share * video.steps)
        return [
            self.stage("distortion", first, self.distortion_loss, "distortion"),
            self.stage("correction", video.steps - first, self.correction_loss, "flow", "correction"),
        ]

    def distortion_loss(self, context: Context, batch: Batch) -> Loss:
        """Stage A: predict where the carried labels differ from the heavy segmenter's own."""
        network, clips, losses = context.networks["segmenter"], batch["histories"], []
        for carried in self.follow(context, clips):
            wrong = top_class(network.key_output(carried)) != self._own_labels(context, carried)
            distortion = network.distortion_map(carried, train=True)[..., 0]
            likelihood = jnp.where(wrong, distortion, 1 - distortion)
            losses.append(-jnp.log(jnp.maximum(likelihood, _SMALLEST_PROBABILITY)).mean(where=clips["valid"]))
        return jnp.stack(losses).mean(), {}

    def correction_loss(self, context: Context, batch: Batch) -> Loss:
        """Stage B. The middle frame has no mask, so the heavy segmenter labels it."""
        clips = batch["histories"]
        middle, last = self.follow(context, clips)
        self.count_classes(context, clips["mask"])
        pseudo_labels = jnp.where(clips["valid"], self._own_labels(context, middle), IGNORE)
        weights, losses = self.class_weights(context), []
        for carried, labels in ((middle, pseudo_labels), (last, clips["mask"])):
            parts = context.networks["segmenter"].correct(carried, train=True)
            distortion = lax.stop_gradient(parts.distortion[..., 0])
            warped, blended = (
                cross_entropy(x, labels, class_weights=weights) for x in (parts.warped, parts.blended)
            )
            correction = cross_entropy(
                parts.correction, labels, class_weights=weights, pixel_weights=distortion
            )
            losses.append((warped + blended) / 2 + correction)
        return jnp.stack(losses).mean(), {"supervised_loss": blended}

    def _own_labels(self, context: Context, carried: Carried) -> Array:
        return top_class(context.networks["segmenter"].predict(carried.reference))


PROPAGATIONS: dict[str, type[Propagation]] = {"accel": Accel, "dff": Dff, "davss": Davss}
