"""carjax's own recipe: CARD corrects the teacher's labels, and on video TDC's prototypes join in."""

from collections.abc import Callable
from functools import partial

from flax import nnx
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Crops, Loss, Stage
from carjax.methods.card import Card
from carjax.methods.self_training import unlabeled_crops
from carjax.methods.tdc import Prototypes, clip_loss, taught_views
from carjax.networks.segmenter import Segmenter
from carjax.ops.color import strong_colors
from carjax.ops.views import on_pixels


class CardTdc(Card):
    """With `data.clip_frames` at 1, which is what a dataset without video gets, it reads stills."""

    clips_are_optional = True

    @property
    def has_video(self) -> bool:
        return self.settings.data.clip_frames > 1

    def networks(self, new_segmenter: Callable[[], Segmenter], rngs: nnx.Rngs) -> dict[str, nnx.Module]:
        networks = super().networks(new_segmenter, rngs)
        if self.has_video:
            width, scale = networks["segmenter"].feature_width, self.settings.tdc.initial_scale  # type: ignore[attr-defined]
            networks["prototypes"] = Prototypes(self.classes, width, scale, rngs=rngs)
        return networks

    def stages(self) -> list[Stage]:
        return self.after_warm_up(
            "CARD + TDC" if self.has_video else "CARD",
            "clips" if self.has_video else "unlabeled",
            self.loss,
            teacher_decay=self.settings.self_training.teacher_decay,
            pseudo_labels=self.pseudo_labels,
        )

    def strong_view(self, context: Context, crops: Crops) -> Array:
        return on_pixels(partial(strong_colors, context.rngs.color()), crops["image"])

    def loss(self, context: Context, batch: Batch) -> Loss:
        denoised = self.denoise(context, unlabeled_crops(batch))
        lessons = self.lessons(context, batch, denoised.corrected, denoised.reliable_labels)
        output = self.study(context, lessons)
        loss, metrics = self.student_loss(context, output, lessons)
        if self.has_video:
            views = taught_views(context, denoised.teacher, denoised.corrected, output, lessons)
            prototypes, more = clip_loss(self, context, *views)
            loss, metrics = loss + prototypes, {"prototype_loss": more["unlabeled_loss"]} | more | metrics
        return loss, metrics | {"corrected_share": denoised.corrected_share}
