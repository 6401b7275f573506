"""Self-training: after a warm-up on labels, the student learns the labels of its own moving average."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Crops, Loss, Stage
from carjax.methods.supervised import Supervised
from carjax.networks.segmenter import Segmentation
from carjax.ops.losses import cross_entropy
from carjax.ops.views import deinterleave, interleave, paste, random_boxes, random_classes
from data_pipelines.dataset import IGNORE


class Lesson(NamedTuple):
    """Images as the student sees them, with labels that mixing moves along with the pixels."""

    images: Array
    labels: Array
    reliable_labels: Array
    """Those of the labels that are true or confident, and `IGNORE` elsewhere."""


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
        return output, jnp.where(crops["valid"], output.pixel_logits.argmax(-1), IGNORE)

    def pseudo_labels(self, context: Context, crops: Crops) -> dict[str, Array]:
        return {"pseudo_label": self.ask_teacher(context, crops)[1]}

    def self_training_loss(self, context: Context, batch: Batch) -> Loss:
        _, labels = self.ask_teacher(context, batch["unlabeled"])
        lessons = self.lessons(context, batch, labels, reliable_labels=labels)
        return self.segmentation_loss(context, self.study(context, lessons), lessons)

    def labeled_lesson(self, context: Context, crops: Crops) -> Lesson:
        mask = crops["mask"].astype(jnp.int32)
        return Lesson(self.student_view(context, crops), mask, mask)

    def lessons(
        self, context: Context, batch: Batch, labels: Array, reliable_labels: Array
    ) -> dict[str, Lesson]:
        """The student's view of each stream, given the pseudo labels of the unlabelled one."""
        unlabeled = Lesson(self.student_view(context, batch["unlabeled"]), labels, reliable_labels)
        lessons = {"labeled": self.labeled_lesson(context, batch["labeled"])} if "labeled" in batch else {}
        return lessons | {"unlabeled": self.mixed(context, unlabeled, lessons.get("labeled"))}

    def mixed(self, context: Context, lesson: Lesson, labeled: Lesson | None) -> Lesson:
        """Pastes parts of the next image, and then of a labelled one, into each image."""
        options = self.settings.self_training
        if options.mix != "none":
            neighbours = jax.tree.map(lambda x: jnp.roll(x, 1, axis=0), lesson)
            if options.mix == "classmix":
                region = random_classes(context.rngs.mix(), neighbours.labels, self.classes)
            else:
                region = random_boxes(context.rngs.mix(), lesson.labels.shape)
            lesson = paste(region, neighbours, lesson)
        if labeled and options.paste_labeled:
            lesson = paste(random_classes(context.rngs.mix(), labeled.labels, self.classes), labeled, lesson)
        return lesson

    def study(self, context: Context, lessons: dict[str, Lesson]) -> Segmentation:
        """One pass of the student over all the lessons, interleaved."""
        return context.segment(interleave(*(lesson.images for lesson in lessons.values())))

    def segmentation_loss(self, context: Context, output: Segmentation, lessons: dict[str, Lesson]) -> Loss:
        """CARD Eq. 15 on pseudo labels and Eq. 13 on masks."""
        logits = dict(zip(lessons, deinterleave(output.pixel_logits, len(lessons)), strict=True))
        total, metrics = jnp.zeros(()), {}
        if "labeled" in lessons:
            metrics["supervised_loss"] = self.labeled_loss(
                context, logits["labeled"], lessons["labeled"].labels
            )
            total += metrics["supervised_loss"] * (
                self.settings.train.labeled_weight if len(lessons) > 1 else 1
            )
        if "unlabeled" in lessons:
            metrics["unlabeled_loss"] = cross_entropy(
                logits["unlabeled"],
                lessons["unlabeled"].labels,
                self_weighted=self.settings.self_training.weighted_loss,
                class_weights=self.class_weights(context),
            )
            total += metrics["unlabeled_loss"]
        return total, metrics
