"""CARD (Wang et al., IJCAI 2022): self-training whose unsure labels are corrected by related, sure pixels.

`docs/card.md` says where the defaults depart from the paper, and why.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Crops, Loss
from carjax.methods.self_training import Lessons, SelfTraining, by_lesson
from carjax.networks.carnet import CARNet, EncoderRelation
from carjax.networks.segmenter import Segmentation, Segmenter
from carjax.ops.class_queues import ClassQueues, sample_by_class
from carjax.ops.confidence import empty_bank, noisy_and_reliable, noisy_percentile, update_bank
from carjax.ops.planes import softmax, top_probability
from carjax.ops.relation import relation_loss
from carjax.ops.views import interleave
from carjax.ops.vote import correct_labels, pixel_votes, vote
from data_pipelines.dataset import IGNORE

_PAIRED_PER_CLASS = 96
_NEW_VOTERS_PER_CLASS = 16


class Denoised(NamedTuple):
    labels: Array
    corrected: Array
    reliable: Array
    """Q, the pixels above their class's high threshold."""
    teacher: Segmentation

    @property
    def reliable_labels(self) -> Array:
        return jnp.where(self.reliable, self.labels, IGNORE)

    @property
    def corrected_share(self) -> Array:
        return jnp.mean(self.corrected != self.labels)


class Card(SelfTraining):
    def networks(self, new_segmenter: Callable[[], Segmenter], rngs: nnx.Rngs) -> dict[str, nnx.Module]:
        card, segmenter = self.settings.card, new_segmenter()
        levels = segmenter.level_widths, segmenter.level_grids
        relation = (
            CARNet(*levels, card.width, rngs=rngs) if card.relation == "carnet" else EncoderRelation(*levels)
        )
        return {"segmenter": segmenter, "relation": relation}

    def initial_memory(self, networks: nnx.Dict) -> dict[str, Any]:
        card = self.settings.card
        memory = super().initial_memory(networks) | {"confidences": empty_bank(self.classes)}
        # Without the labelled pass, nothing would keep these embeddings up to date.
        if card.vote == "balanced" and card.labeled_voters and self.settings.train.labeled_weight:
            memory["voters"] = ClassQueues.empty(
                self.classes, card.labeled_voters, networks["relation"].width
            )
        return memory

    def supervised_loss(self, context: Context, batch: Batch) -> Loss:
        """Eq. 14."""
        lessons = {"labeled": self.labeled_lesson(context, batch["labeled"])}
        return self.student_loss(context, self.study(context, lessons), lessons)

    def self_training_loss(self, context: Context, batch: Batch) -> Loss:
        """Eq. 17."""
        denoised = self.denoise(context, batch["unlabeled"])
        lessons = self.lessons(context, batch, denoised.corrected, denoised.reliable_labels)
        loss, metrics = self.student_loss(context, self.study(context, lessons), lessons)
        return loss, metrics | {"corrected_share": denoised.corrected_share}

    def pseudo_labels(self, context: Context, crops: Crops) -> dict[str, Array]:
        labels, corrected, *_ = self.denoise(context, crops)
        return {"pseudo_label": labels, "corrected_label": corrected}

    def denoise(self, context: Context, crops: Crops) -> Denoised:
        """Eq. 5 and 7 to 12. Votes are cast between cells of the feature map and interpolated to pixels."""
        card, train = self.settings.card, self.settings.train
        output, labels = self.ask_teacher(context, crops)
        probabilities, confidence = softmax(output.pixel_logits), top_probability(output.pixel_logits)
        relation = context.networks["relation"]
        embeddings, grid = lax.stop_gradient(relation(output.levels, train=False)), relation.grid

        def cells(pixels: Array) -> Array:
            return _rows(grid.sample(pixels, embeddings.shape[1:3]))

        bank = update_bank(
            context.memory["confidences"], context.rngs.bank(), cells(confidence), cells(labels)
        )
        context.memory["confidences"] = bank
        low: Array | int = card.noisy_percentile
        if card.progressive:
            low = noisy_percentile(context.step, train.steps - train.supervised_steps, card.noisy_percentile)
        noisy, reliable = noisy_and_reliable(bank, confidence, labels, low=low, high=card.reliable_percentile)

        votes = self._vote(context, _rows(embeddings), cells(probabilities), cells(reliable))
        votes = pixel_votes(
            votes.reshape(*embeddings.shape[:3], -1), grid, labels, keep_borders=card.keep_borders
        )
        corrected = jnp.where(crops["valid"], correct_labels(probabilities, votes, noisy), IGNORE)
        return Denoised(labels, corrected, reliable, output)

    def _vote(self, context: Context, embeddings: Array, probabilities: Array, reliable: Array) -> Array:
        card, voters = self.settings.card, [embeddings, probabilities, reliable]
        if card.vote == "printed":
            return vote(embeddings, *voters)
        if "voters" in context.memory:
            stored, labels = context.memory["voters"].flatten()
            labeled = [stored.astype(embeddings.dtype), jax.nn.one_hot(labels, self.classes), labels >= 0]
            voters = [
                jnp.concatenate([own, jnp.broadcast_to(shared, (len(own), *shared.shape))], 1)
                for own, shared in zip(voters, labeled, strict=True)
            ]
        return card.vote_weight * vote(
            embeddings, *voters, temperature=card.vote_temperature, balance=card.vote_balance
        )

    def student_loss(self, context: Context, output: Segmentation, lessons: Lessons) -> Loss:
        loss, metrics = self.segmentation_loss(context, output, lessons)
        relation = context.networks["relation"]
        levels = output.levels if self.settings.card.train_encoder else lax.stop_gradient(output.levels)
        embeddings = relation(levels, train=True)
        labels = interleave(*(lesson.reliable_labels for lesson in lessons.values()))
        embeddings, labels = _rows(embeddings), _rows(relation.grid.sample(labels, embeddings.shape[1:3]))
        if "voters" in context.memory:
            labeled = (by_lesson(x, lessons)["labeled"] for x in (lax.stop_gradient(embeddings), labels))
            new = sample_by_class(
                context.rngs.voters(), *labeled, classes=self.classes, limit=_NEW_VOTERS_PER_CLASS
            )
            context.memory["voters"] = context.memory["voters"].push(new)
        metrics["relation_loss"] = self._relation_loss(context, embeddings, labels)
        return loss + metrics["relation_loss"], metrics

    def _relation_loss(self, context: Context, embeddings: Array, labels: Array) -> Array:
        """Eq. 4 where the labels come from masks, and Eq. 6 where they come from Q."""
        card = self.settings.card
        if card.pairs == "balanced":
            drawn = sample_by_class(
                context.rngs.pairs(), embeddings, labels, classes=self.classes, limit=_PAIRED_PER_CLASS
            )
            embeddings, labels = (x[None] for x in drawn.flatten())
        return relation_loss(
            embeddings, labels, classes=self.classes, scale=card.relation_scale, margin=card.relation_margin
        )


def _rows(cells: Array) -> Array:
    return lax.collapse(cells, 1, 3)
