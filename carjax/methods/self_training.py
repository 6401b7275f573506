"""Self-training: after a warm-up on labels, the student learns the labels of its own moving average."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Crops, Loss, Stage
from carjax.methods.supervised import Supervised
from carjax.networks.segmenter import Segmentation
from carjax.ops.losses import cross_entropy
from carjax.ops.planes import top_class
from carjax.ops.views import deinterleave, interleave, paste, random_classes, rolled
from data_pipelines.dataset import IGNORE


class Lesson(NamedTuple):
    """Images as the student sees them, with labels that mixing moves along with the pixels."""

    images: Array
    labels: Array
    reliable_labels: Array
    """Those of the labels that are true or confident, and `IGNORE` elsewhere."""


Lessons = dict[str, Lesson]
"""By name, in the order of interleaving. Clips give as many times the rows as they have frames."""


class SelfTraining(Supervised):
    def stages(self) -> list[Stage]:
        return self.after_warm_up(
            "self-training",
            "unlabeled",
            self.self_training_loss,
            teacher_decay=self.settings.self_training.teacher_decay,
            pseudo_labels=self.pseudo_labels,
        )

    def ask_teacher(self, context: Context, crops: Crops) -> tuple[Segmentation, Array]:
        """The teacher's output for the unchanged crops, and its labels."""
        assert context.teacher is not None
        output = context.teacher(crops["image"], train=False)
        if power := self.settings.self_training.unbias:
            pull = power * jnp.log(self.class_weights(context))
            output = output._replace(pixel_logits=output.pixel_logits - pull)
        return output, jnp.where(crops["valid"], top_class(output.pixel_logits), IGNORE)

    def pseudo_labels(self, context: Context, crops: Crops) -> dict[str, Array]:
        return {"pseudo_label": self.ask_teacher(context, crops)[1]}

    def self_training_loss(self, context: Context, batch: Batch) -> Loss:
        _, labels = self.ask_teacher(context, batch["unlabeled"])
        lessons = self.lessons(context, batch, labels, reliable_labels=labels)
        return self.segmentation_loss(context, self.study(context, lessons), lessons)

    def labeled_lesson(self, context: Context, crops: Crops) -> Lesson:
        mask = crops["mask"].astype(jnp.int32)
        return Lesson(self.student_view(context, crops), mask, mask)

    def strong_view(self, context: Context, crops: Crops) -> Array:
        """What the student sees of unlabelled crops, before they are mixed."""
        return self.student_view(context, crops)

    def lessons(self, context: Context, batch: Batch, labels: Array, reliable_labels: Array) -> Lessons:
        """The student's view of each stream, given the pseudo labels of the unlabelled one."""
        options, lessons = self.settings.self_training, {}
        frames = batch["clips"]["valid"].shape[1] if "clips" in batch else 1
        mixed = Lesson(self.strong_view(context, unlabeled_crops(batch)), labels, reliable_labels)

        def with_classes_of(source: Lesson, target: Lesson) -> Lesson:
            return paste(random_classes(context.rngs.mix(), source.labels, self.classes), source, target)

        if options.mix == "classmix":
            mixed = with_classes_of(rolled(mixed, frames), mixed)
        if "labeled" in batch:
            lessons["labeled"] = self.labeled_lesson(context, batch["labeled"])
            if options.paste_labeled:
                labeled = jax.tree.map(lambda x: jnp.repeat(x, frames, axis=0), lessons["labeled"])
                mixed = with_classes_of(labeled, mixed)
        return lessons | {"unlabeled": mixed}

    def study(self, context: Context, lessons: Lessons) -> Segmentation:
        """One pass of the student over all the lessons, interleaved."""
        return context.segment(interleave(*(lesson.images for lesson in lessons.values())))

    def segmentation_loss(self, context: Context, output: Segmentation, lessons: Lessons) -> Loss:
        """CARD Eq. 15 on pseudo labels and Eq. 13 on masks."""
        total, metrics = self.loss_on_masks(context, output, lessons)
        if "unlabeled" in lessons:
            metrics["unlabeled_loss"] = cross_entropy(
                pixel_logits(context, output, lessons, "unlabeled"),
                lessons["unlabeled"].labels,
                self_weighted=self.settings.self_training.weighted_loss,
                class_weights=self.pseudo_label_weights(context),
            )
            total += metrics["unlabeled_loss"]
        return total, metrics

    def loss_on_masks(self, context: Context, output: Segmentation, lessons: Lessons) -> Loss:
        """The labelled lesson's weighted share of the loss, which is zero if there is none."""
        if "labeled" not in lessons:
            return jnp.zeros(()), {}
        logits = pixel_logits(context, output, lessons, "labeled")
        loss = self.labeled_loss(context, logits, lessons["labeled"].labels)
        return loss * (self.settings.train.labeled_weight if len(lessons) > 1 else 1), {
            "supervised_loss": loss
        }


def unlabeled_crops(batch: Batch) -> Crops:
    """The unlabelled stills, or all the frames of the clips, in rows."""
    if "clips" not in batch:
        return batch["unlabeled"]
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), batch["clips"])


def by_lesson(joined: Array, lessons: Lessons) -> dict[str, Array]:
    """Divides a result of `study`."""
    return dict(zip(lessons, deinterleave(joined, [len(x.labels) for x in lessons.values()]), strict=True))


def pixel_logits(context: Context, output: Segmentation, lessons: Lessons, name: str) -> Array:
    """Upsamples only the rows of one lesson."""
    return context.student.grid.upsample(
        by_lesson(output.logits, lessons)[name], lessons[name].labels.shape[1:]
    )
