"""UniMatch V2 (Yang et al., 2025): two strong views with complementary channels learn a teacher's labels.

`docs/unimatch.md` lists the few places where this differs from the authors' code.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Crops, Loss, Stage
from carjax.methods.self_training import Lesson, Lessons, SelfTraining, pixel_logits
from carjax.ops.color import strong_colors
from carjax.ops.losses import cross_entropy, hard_pixels
from carjax.ops.planes import top_probability
from carjax.ops.views import complementary_masks, interleave, on_pixels, paste, unimatch_boxes
from data_pipelines.dataset import IGNORE

_VIEWS = ("first", "second")


class UniMatch(SelfTraining):
    def stages(self) -> list[Stage]:
        def decay(step: Array) -> Array:
            return jnp.minimum(1 - 1 / (step + 1), self.settings.self_training.teacher_decay)

        return self.after_warm_up(
            "UniMatch", "unlabeled", self.loss, teacher_decay=decay, pseudo_labels=self.pseudo_labels
        )

    def loss(self, context: Context, batch: Batch) -> Loss:
        crops = batch["unlabeled"]
        weak, labels = self.ask_teacher(context, crops)
        sure = top_probability(weak.pixel_logits) >= self.settings.unimatch.threshold
        lessons = {
            name: self._view(context, crops, labels, jnp.where(sure, labels, IGNORE)) for name in _VIEWS
        }
        if "labeled" in batch:
            lessons["labeled"] = self.labeled_lesson(context, batch["labeled"])
        images = interleave(*(lesson.images for lesson in lessons.values()))
        output = context.segment(images, partial(_drop_channels, context.rngs.channels(), lessons))

        labeled, metrics = self.loss_on_masks(context, output, lessons)
        first, second = (
            # Unsure pixels add nothing, but count in the mean.
            cross_entropy(
                pixel_logits(context, output, lessons, name),
                lessons[name].labels,
                pixel_weights=lessons[name].reliable_labels != IGNORE,
                class_weights=self.pseudo_label_weights(context),
            )
            for name in _VIEWS
        )
        metrics |= {"unlabeled_loss": (first + second) / 2, "sure_share": jnp.mean(sure)}
        return (labeled + metrics["unlabeled_loss"]) / 2, metrics

    def labeled_loss(self, context: Context, logits: Array, masks: Array) -> Array:
        if not (per_image := self.settings.unimatch.hard_pixels):
            return super().labeled_loss(context, logits, masks)
        self.count_classes(context, masks)
        hard = jnp.where(hard_pixels(logits, masks, at_least=per_image * len(masks)), masks, IGNORE)
        return cross_entropy(logits, hard, class_weights=self.class_weights(context))

    def _view(self, context: Context, crops: Crops, labels: Array, sure_labels: Array) -> Lesson:
        """Its CutMix partner is the same view of the batch in reverse order."""
        lesson = Lesson(
            on_pixels(partial(strong_colors, context.rngs.color()), crops["image"]), labels, sure_labels
        )
        partners = jax.tree.map(lambda x: x[::-1], lesson)
        return paste(unimatch_boxes(context.rngs.mix(), labels.shape), partners, lesson)


def _drop_channels(key: Array, lessons: Lessons, level: Array) -> Array:
    """Levels of one width get the same masks, since they share the key."""
    first, second = complementary_masks(key, len(lessons["first"].labels), level.shape[-1])
    masks = interleave(first, second, *([jnp.ones_like(first)] if "labeled" in lessons else []))
    return level * masks[:, None, None].astype(level.dtype)
