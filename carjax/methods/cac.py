"""CAC (Lai et al., CVPR 2021): where two crops overlap, the less sure one's features move to the other's."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Crops, Loss, Stage
from carjax.methods.supervised import Supervised
from carjax.networks.layers import Conv
from carjax.networks.segmenter import Segmenter
from carjax.ops.color import strong_colors
from carjax.ops.contrast import contrastive_loss
from carjax.ops.grid import Grid
from carjax.ops.normalization import unit_vectors
from carjax.ops.planes import top_class, top_probability
from carjax.ops.warp import flow_between, warp

_WIDTH, _STRIDE = 128, 8
_DELAY_SHARE = 5 / 80


class Projector(nnx.Module):
    def __init__(self, width: int, grid: Grid, *, rngs: nnx.Rngs):
        self.grid = (
            grid if grid.stride >= _STRIDE else Grid(_STRIDE, grid.origin + (_STRIDE - grid.stride) / 2)
        )
        self.first, self.second = (Conv(width, size, bias=True, rngs=rngs) for size in (width, _WIDTH))

    def __call__(self, x: Array) -> Array:
        return unit_vectors(self.second(jax.nn.relu(self.first(x)).astype(x.dtype)))


class Cells(NamedTuple):
    """Of each image's two crops, in consecutive rows."""

    embeddings: Array
    confidence: Array
    labels: Array
    """-1 on padding."""


class Cac(Supervised):
    def networks(self, new_segmenter: Callable[[], Segmenter], rngs: nnx.Rngs) -> dict[str, nnx.Module]:
        segmenter = new_segmenter()
        return {
            "segmenter": segmenter,
            "projector": Projector(segmenter.feature_width, segmenter.grid, rngs=rngs),
        }

    def stages(self) -> list[Stage]:
        return self.after_warm_up("CAC", "overlaps", self.loss)

    def loss(self, context: Context, batch: Batch) -> Loss:
        labeled, metrics = self.weighted_supervised_loss(context, batch)
        crops, train = jax.tree.map(lambda x: lax.collapse(x, 0, 2), batch["overlaps"]), self.settings.train
        own = self.cells(context, crops)
        other = seen_by_the_other(own, crops["placement"], context.networks["projector"].grid)
        surer = other.confidence > jnp.maximum(own.confidence, self.settings.cac.threshold)
        counted = surer & (own.labels >= 0) & (other.labels >= 0)
        negatives = self.negatives(context, own)
        rows = [lax.collapse(x, 1, 3) for x in (own.embeddings, other.embeddings, own.labels, counted)]

        def direction(crop: int) -> Array:
            anchors, positives, labels, kept = (x.reshape(-1, 2, *x.shape[1:])[:, crop] for x in rows)
            return contrastive_loss(anchors, positives, labels, kept, *negatives)

        loss = direction(0) + direction(1)
        is_on = train.supervised_steps + context.step >= _DELAY_SHARE * train.steps
        metrics |= {"unlabeled_loss": loss, "counted_share": jnp.mean(counted)}
        return labeled + self.settings.cac.weight * is_on * loss, metrics

    def cells(self, context: Context, crops: Crops) -> Cells:
        output = context.segment(strong_colors(context.rngs.color(), crops["image"], strength=0.4, hue=0.1))
        grid, projector = context.student.grid, context.networks["projector"]
        shape = tuple(
            int(length * grid.stride / projector.grid.stride) for length in output.logits.shape[1:3]
        )
        features, logits = (grid.resample(x, projector.grid, shape) for x in (output.features, output.logits))
        labels = jnp.where(projector.grid.sample(crops["valid"], shape), top_class(logits), -1)
        embeddings = projector(features.astype(output.features.dtype))
        return Cells(embeddings, lax.stop_gradient(top_probability(logits)), labels)

    def negatives(self, context: Context, cells: Cells) -> tuple[Array, Array]:
        """As many from each crop, without replacement, so that only they leave their device."""
        embeddings, labels = (lax.collapse(x, 1, 3) for x in (cells.embeddings, cells.labels))
        count = min(labels.shape[1], -(-self.settings.cac.negatives // len(labels)))
        drawn = jnp.argsort(jax.random.uniform(context.rngs.negatives(), labels.shape))[:, :count]
        take = jax.vmap(lambda x, places: x[places])
        return lax.collapse(take(embeddings, drawn), 0, 2), take(labels, drawn).ravel()


def seen_by_the_other(cells: Cells, placement: Array, grid: Grid) -> Cells:
    """What the other crop has at the place of each cell. Its label is 0 there, and -1 outside the overlap."""

    def swapped(x: Array) -> Array:
        return x.reshape(-1, 2, *x.shape[1:])[:, ::-1].reshape(x.shape)

    flow, inside = flow_between(placement, swapped(placement), grid, cells.labels.shape[1:])
    planes = jnp.concatenate([cells.embeddings, cells.confidence[..., None], cells.labels[..., None] < 0], -1)
    moved = warp(swapped(planes), flow)
    return Cells(
        unit_vectors(moved[..., :-2]), moved[..., -2], jnp.where(inside & (moved[..., -1] < 0.5), 0, -1)
    )
