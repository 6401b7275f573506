"""TDC (Zhuang et al., CVPR 2024): pseudo labels and a classifier that remembers a neighbouring frame.

Where the authors' code differs from the paper, this follows the code. `docs/tdc.md` lists the differences.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Crops, Loss, Stage
from carjax.methods.self_training import Lesson, SelfTraining
from carjax.networks.segmenter import Segmenter
from carjax.ops.color import distort_colors
from carjax.ops.prototypes import prototype_loss
from carjax.ops.views import deinterleave, interleave
from data_pipelines.dataset import IGNORE

_NEIGHBOURS = {"none": (), "previous": (-1,), "both": (-1, 1)}


class Prototypes(nnx.Module):
    """The global prototypes, and the scales of the global and the context cosines (Eq. 10)."""

    def __init__(self, classes: int, width: int, scale: float, *, rngs: nnx.Rngs):
        bound = width**-0.5
        self.vectors = nnx.Param(
            jax.random.uniform(rngs.params(), (classes, width), minval=-bound, maxval=bound)
        )
        self.scales = nnx.Param(jnp.full(2, scale, jnp.float32))


class Tdc(SelfTraining):
    def networks(self, new_segmenter: Callable[[], Segmenter], rngs: nnx.Rngs) -> dict[str, nnx.Module]:
        segmenter = new_segmenter()
        prototypes = Prototypes(
            self.classes, segmenter.feature_width, self.settings.tdc.initial_scale, rngs=rngs
        )
        return {"segmenter": segmenter, "prototypes": prototypes}

    def stages(self) -> list[Stage]:
        if not self.settings.tdc.teacher:
            return self.after_warm_up("TDC", "clips", self.published_loss)
        decay = self.settings.self_training.teacher_decay
        return self.after_warm_up("TDC", "clips", self.taught_loss, teacher_decay=decay)

    def published_loss(self, context: Context, batch: Batch) -> Loss:
        """Eq. 3 to 8, in three passes. Gradients reach the weak one through the context prototypes."""
        labeled = self.supervised_loss(context, batch) if "labeled" in batch else None
        frames = _frames(batch["clips"])
        weak = context.segment(frames["image"])
        strong = context.segment(distort_colors(context.rngs.color(), frames["image"]))
        valid = context.student.grid.sample(frames["valid"], weak.logits.shape[1:3])
        labels = jnp.where(valid, weak.logits.argmax(-1), IGNORE)
        return self._total(context, labeled, weak.features, labels, strong.features, labels)

    def taught_loss(self, context: Context, batch: Batch) -> Loss:
        """The teacher sees the weak view, and the student a mixed one, in one pass with the labelled crops."""
        length, frames = self.settings.data.clip_frames, _frames(batch["clips"])
        weak, labels = self.ask_teacher(context, frames)
        distorted = distort_colors(context.rngs.color(), frames["image"])
        lessons = {"labeled": self.labeled_lesson(context, batch["labeled"])} if "labeled" in batch else {}
        strong = [
            self.mixed(context, Lesson(images, own, own), lessons.get("labeled"))
            for images, own in zip(deinterleave(distorted, length), deinterleave(labels, length), strict=True)
        ]
        output = context.segment(interleave(*(lesson.images for lesson in (*lessons.values(), *strong))))
        features, logits = (deinterleave(x, len(lessons) + length) for x in (output.features, output.logits))
        labeled = None
        if lessons:
            masks = lessons["labeled"].labels
            loss = self.labeled_loss(context, context.student.grid.upsample(logits[0], masks.shape[1:]), masks)
            labeled = loss, {"supervised_loss": loss}
        labels, targets = (
            context.student.grid.sample(x, weak.logits.shape[1:3])
            for x in (labels, interleave(*(lesson.labels for lesson in strong)))
        )
        return self._total(context, labeled, weak.features, labels, interleave(*features[-length:]), targets)

    def _total(
        self, context: Context, labeled: Loss | None, weak: Array, labels: Array, strong: Array, targets: Array
    ) -> Loss:
        """Eq. 7, with a ramp on the unlabelled term. The arrays hold the cells of all frames."""
        tdc, prototypes = self.settings.tdc, context.networks["prototypes"]
        global_scale, context_scale = prototypes.scales[...]

        def by_clip(cells: Array) -> Array:
            length = self.settings.data.clip_frames
            return cells.reshape(len(cells) // length, length, -1, *cells.shape[3:])

        unlabeled = prototype_loss(
            *map(by_clip, (weak, strong, labels)),
            prototypes.vectors[...],
            global_scale,
            context_scale,
            neighbours=_NEIGHBOURS[tdc.context],
            targets=by_clip(targets),
            class_weights=self.class_weights(context),
        )
        ramp = jnp.exp(-5 * (1 - jnp.minimum(context.step / tdc.ramp_steps, 1)) ** 2) if tdc.ramp_steps else 1
        loss, metrics = labeled or (0.0, {})
        metrics |= {"unlabeled_loss": unlabeled, "global_scale": global_scale, "context_scale": context_scale}
        return self.settings.train.labeled_weight * loss + tdc.weight * ramp * unlabeled, metrics


def _frames(clips: Crops) -> Crops:
    return {name: jax.lax.collapse(x, 0, 2) for name, x in clips.items()}
