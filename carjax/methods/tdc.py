"""TDC (Zhuang et al., CVPR 2024): pseudo labels and a classifier that remembers a neighbouring frame.

Where the authors' code differs from the paper, this follows the code. `docs/tdc.md` lists the differences.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Crops, Loss, Stage
from carjax.methods.self_training import Lessons, SelfTraining, by_lesson, unlabeled_crops
from carjax.networks.segmenter import Segmentation, Segmenter
from carjax.ops.color import distort_colors
from carjax.ops.losses import sigmoid_ramp
from carjax.ops.prototypes import prototype_loss
from carjax.ops.views import on_pixels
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


class View(NamedTuple):
    """Of all the frames of the clips, in rows."""

    features: Array
    labels: Array
    """For the cells of `features`."""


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

    def strong_view(self, context: Context, crops: Crops) -> Array:
        return on_pixels(partial(distort_colors, context.rngs.color()), crops["image"])

    def published_loss(self, context: Context, batch: Batch) -> Loss:
        """Eq. 3 to 8, in three passes. Gradients reach the weak one through the context prototypes."""
        labeled, metrics = self.weighted_supervised_loss(context, batch)
        frames = unlabeled_crops(batch)
        weak, strong = context.segment(frames["image"]), context.segment(self.strong_view(context, frames))
        valid = context.student.grid.sample(frames["valid"], weak.logits.shape[1:3])
        labels = jnp.where(valid, weak.logits.argmax(-1), IGNORE)
        loss, more = clip_loss(self, context, View(weak.features, labels), View(strong.features, labels))
        return labeled + loss, metrics | more

    def taught_loss(self, context: Context, batch: Batch) -> Loss:
        """The teacher sees the weak view. The student sees a mixed one, along with the labelled crops."""
        weak, labels = self.ask_teacher(context, unlabeled_crops(batch))
        lessons = self.lessons(context, batch, labels, reliable_labels=labels)
        output = self.study(context, lessons)
        labeled, metrics = self.loss_on_masks(context, output, lessons)
        loss, more = clip_loss(self, context, *taught_views(context, weak, labels, output, lessons))
        return labeled + loss, metrics | more


def taught_views(
    context: Context, teacher: Segmentation, labels: Array, student: Segmentation, lessons: Lessons
) -> tuple[View, View]:
    """The teacher's weak view with its `labels`, and the student's mixed one."""

    def view(features: Array, pixel_labels: Array) -> View:
        return View(features, context.student.grid.sample(pixel_labels, features.shape[1:3]))

    mixed = by_lesson(student.features, lessons)["unlabeled"]
    return view(teacher.features, labels), view(mixed, lessons["unlabeled"].labels)


def clip_loss(method: SelfTraining, context: Context, weak: View, strong: View) -> Loss:
    """The unlabelled term of Eq. 7, with its weight and its ramp."""
    tdc, frames, prototypes = (
        method.settings.tdc,
        method.settings.data.clip_frames,
        context.networks["prototypes"],
    )
    weak, strong = jax.tree.map(
        lambda x: x.reshape(len(x) // frames, frames, -1, *x.shape[3:]), (weak, strong)
    )
    global_scale, context_scale = prototypes.scales[...]
    loss = prototype_loss(
        weak.features,
        strong.features,
        weak.labels,
        prototypes.vectors[...],
        global_scale,
        context_scale,
        neighbours=_NEIGHBOURS[tdc.context],
        targets=strong.labels,
        class_weights=method.pseudo_label_weights(context),
    )
    metrics = {"unlabeled_loss": loss, "global_scale": global_scale, "context_scale": context_scale}
    return tdc.weight * sigmoid_ramp(context.step, tdc.ramp_steps) * loss, metrics
