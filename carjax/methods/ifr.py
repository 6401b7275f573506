"""IFR (Zhuang et al., CVPR 2022): a frame, rebuilt from another frame's class means, must keep its labels."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Loss, Stage
from carjax.methods.supervised import Supervised
from carjax.ops.color import distort_colors
from carjax.ops.losses import cross_entropy, sigmoid_ramp
from carjax.ops.planes import top_class
from carjax.ops.reconstruction import reconstruct
from carjax.ops.views import deinterleave, interleave, where_rows
from data_pipelines.dataset import IGNORE

_LOGIT_TEMPERATURE = 0.01
_DISTORTED_SHARE = 0.1


class Ifr(Supervised):
    @property
    def clip_frames(self) -> int:
        return 2

    def stages(self) -> list[Stage]:
        warm_up, stage = self.after_warm_up("IFR", "clips", self.loss)
        return [warm_up, replace(stage, streams=("labeled_clips", "clips"))]

    def loss(self, context: Context, batch: Batch) -> Loss:
        """One pass over six images: of each clip the target, a source frame, and that frame distorted."""
        options, labeled, clips = self.settings.ifr, batch["labeled_clips"], batch["clips"]
        # A clip's frames come in order, but either may be the target.
        clips = where_rows(_coins(context, clips["valid"]), jax.tree.map(lambda x: x[:, ::-1], clips), clips)
        labeled_views, labeled_valid = self._views(context, labeled["image"], labeled["valid"])
        clip_views, clip_valid = self._views(context, clips["image"], clips["valid"][:, 0])
        output = context.segment(interleave(*labeled_views, *clip_views))
        features, logits = (deinterleave(x, [len(clip_valid)] * 6) for x in (output.features, output.logits))
        on_masks, on_clips = (context.student.grid.upsample(x, clip_valid.shape[1:]) for x in logits[::3])

        supervised = self.labeled_loss(context, on_masks, labeled["mask"])
        # A clip of one frame has no source.
        has_source = clip_valid.any((1, 2), keepdims=True)
        own_labels = jnp.where(clips["valid"][:, 1] & has_source, top_class(on_clips), IGNORE)
        first = self._rebuilt_loss(context, features[:3], logits[1], labeled_valid, labeled["mask"])
        second = self._rebuilt_loss(context, features[3:], logits[4], clip_valid, own_labels)
        rebuilt = options.labeled_weight * first + options.unlabeled_weight * second
        return (
            self.settings.train.labeled_weight * supervised
            + sigmoid_ramp(context.step, options.ramp_steps) * rebuilt,
            {"supervised_loss": supervised, "reconstruction_loss": first, "unlabeled_loss": second},
        )

    def _views(self, context: Context, frames: Array, source_valid: Array) -> tuple[list[Array], Array]:
        """The target is the last frame. The source and its padding are mirrored by a coin of their own."""
        target, source = (self.student_view(context, {"image": frames[:, index]}) for index in (1, 0))
        source, valid = where_rows(
            _coins(context, source), (source[:, :, ::-1], source_valid[:, :, ::-1]), (source, source_valid)
        )
        return [target, source, distort_colors(context.rngs.color(), source)], valid

    def _rebuilt_loss(
        self,
        context: Context,
        features: list[Array],
        source_logits: Array,
        source_valid: Array,
        labels: Array,
    ) -> Array:
        """The distorted frame takes the labels of the plain one. Ignored pixels count in the mean, as 0."""
        (target, *sources), student = features, context.student
        valid = student.grid.sample(source_valid, target.shape[1:3])
        source_labels = jax.lax.collapse(jnp.where(valid, top_class(source_logits), IGNORE), 1, 3)

        def loss(source: Array) -> Array:
            own, other = (jax.lax.collapse(x, 1, 3) for x in (target, source))
            rebuilt = reconstruct(own, other, source_labels, classes=self.classes).reshape(target.shape)
            logits = student.grid.upsample(context.classify(rebuilt), labels.shape[1:]) / _LOGIT_TEMPERATURE
            weights = self.pseudo_label_weights(context)
            return cross_entropy(logits, labels, class_weights=weights) * jnp.mean(labels != IGNORE)

        return loss(sources[0]) + _DISTORTED_SHARE * loss(sources[1])


def _coins(context: Context, rows: Array) -> Array:
    return jax.random.bernoulli(context.rngs.flips(), shape=(len(rows),))
