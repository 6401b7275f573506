"""TDC (Zhuang et al., CVPR 2024): pseudo labels and a classifier that remembers a neighbouring frame.

Where the authors' code differs from the paper, this follows the code. `docs/tdc.md` lists the differences.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Crops, Loss, Stage
from carjax.methods.supervised import Supervised
from carjax.networks.segmenter import Segmenter
from carjax.ops.color import distort_colors
from carjax.ops.prototypes import prototype_loss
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


class Tdc(Supervised):
    def networks(self, new_segmenter: Callable[[], Segmenter], rngs: nnx.Rngs) -> dict[str, nnx.Module]:
        segmenter = new_segmenter()
        prototypes = Prototypes(
            self.classes, segmenter.feature_width, self.settings.tdc.initial_scale, rngs=rngs
        )
        return {"segmenter": segmenter, "prototypes": prototypes}

    def stages(self) -> list[Stage]:
        return self.after_warm_up("TDC", "clips", self.loss)

    def loss(self, context: Context, batch: Batch) -> Loss:
        """Eq. 7, with a ramp on the unlabelled term."""
        tdc = self.settings.tdc
        labeled, metrics = self.supervised_loss(context, batch) if "labeled" in batch else (0.0, {})
        unlabeled = self.clip_loss(context, batch["clips"])
        ramp = jnp.exp(-5 * (1 - jnp.minimum(context.step / tdc.ramp_steps, 1)) ** 2) if tdc.ramp_steps else 1
        global_scale, context_scale = context.networks["prototypes"].scales[...]
        metrics |= {"unlabeled_loss": unlabeled, "global_scale": global_scale, "context_scale": context_scale}
        return self.settings.train.labeled_weight * labeled + tdc.weight * ramp * unlabeled, metrics

    def clip_loss(self, context: Context, clips: Crops) -> Array:
        """Eq. 3 to 6 and 8. Gradients reach both views: the weak one through the context prototypes."""
        frames, valid = (jax.lax.collapse(clips[name], 0, 2) for name in ("image", "valid"))
        weak = context.segment(frames)
        strong = context.segment(distort_colors(context.rngs.color(), frames))
        valid = context.student.grid.sample(valid, weak.logits.shape[1:3])
        labels = jnp.where(valid, weak.logits.argmax(-1), IGNORE)

        def by_clip(cells: Array) -> Array:
            return cells.reshape(*clips["image"].shape[:2], -1, *cells.shape[3:])

        prototypes = context.networks["prototypes"]
        return prototype_loss(
            *map(by_clip, (weak.features, strong.features, labels)),
            prototypes.vectors[...],
            *prototypes.scales[...],
            neighbours=_NEIGHBOURS[self.settings.tdc.context],
        )
