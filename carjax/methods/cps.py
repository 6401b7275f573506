"""CPS (Chen et al., CVPR 2021): two networks with different first heads learn each other's labels."""

from collections.abc import Callable

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Loss, Stage
from carjax.methods.supervised import Supervised
from carjax.networks.segmenter import Segmenter
from carjax.ops.losses import cross_entropy
from carjax.ops.planes import top_class
from carjax.ops.views import deinterleave, interleave, paste, random_boxes, rolled
from data_pipelines.dataset import IGNORE

_NETWORKS = ("segmenter", "peer")


class Cps(Supervised):
    def networks(self, new_segmenter: Callable[[], Segmenter], rngs: nnx.Rngs) -> dict[str, nnx.Module]:
        return {name: new_segmenter() for name in _NETWORKS}

    def stages(self) -> list[Stage]:
        loss = self.cutmix_loss if self.settings.cps.cutmix else self.loss
        return self.after_warm_up("CPS", "unlabeled", loss)

    def supervised_loss(self, context: Context, batch: Batch) -> Loss:
        logits = _both(context, self.student_view(context, batch["labeled"]))
        return self._on_masks(context, batch, logits)

    def loss(self, context: Context, batch: Batch) -> Loss:
        """Labelled and unlabelled images alike get the other network's labels."""
        logits = _both(context, interleave(*(self.student_view(context, crops) for crops in batch.values())))
        labels = _labels(logits, interleave(*(crops["valid"] for crops in batch.values())))
        return self._total(context, batch, [_by_stream(x, batch) for x in logits], logits, labels)

    def cutmix_loss(self, context: Context, batch: Batch) -> Loss:
        """Only mixed unlabelled images do, and their labels come from the images before mixing."""
        views = {name: self.student_view(context, crops) for name, crops in batch.items()}
        valid = batch["unlabeled"]["valid"]
        whole = views["unlabeled"], _labels(_both(context, views["unlabeled"]), valid)
        views["unlabeled"], labels = paste(
            random_boxes(context.rngs.mix(), valid.shape), rolled(whole), whole
        )
        parts = [_by_stream(x, batch) for x in _both(context, interleave(*views.values()))]
        return self._total(context, batch, parts, [part["unlabeled"] for part in parts], labels)

    def _total(
        self,
        context: Context,
        batch: Batch,
        parts: list[dict[str, Array]],
        logits: list[Array],
        labels: list[Array],
    ) -> Loss:
        # With class weights, two networks that teach each other come to see the rarest class everywhere.
        first, second = map(cross_entropy, logits, labels[::-1])
        loss, metrics = self.settings.cps.weight * (first + second), {"unlabeled_loss": first + second}
        if "labeled" not in batch:
            return loss, metrics
        labeled, more = self._on_masks(context, batch, [part["labeled"] for part in parts])
        return self.settings.train.labeled_weight * labeled + loss, more | metrics

    def _on_masks(self, context: Context, batch: Batch, logits: list[Array]) -> Loss:
        own, peer = (self.labeled_loss(context, x, batch["labeled"]["mask"]) for x in logits)
        return own + peer, {"supervised_loss": own, "peer_loss": peer}


def _both(context: Context, images: Array) -> list[Array]:
    return [context.segment(images, network=name).pixel_logits for name in _NETWORKS]


def _labels(logits: list[Array], valid: Array) -> list[Array]:
    return [jnp.where(valid, top_class(x), IGNORE) for x in logits]


def _by_stream(joined: Array, batch: Batch) -> dict[str, Array]:
    return dict(zip(batch, deinterleave(joined, [len(x["valid"]) for x in batch.values()]), strict=True))
