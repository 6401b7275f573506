"""CARD's self-training loss. The methods have the names of those in `carjax.methods`."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.peers import ops, views
from benchmarks.peers.class_queues import ClassQueues, sample_by_class
from benchmarks.peers.method import Crops, Method, Metrics
from benchmarks.peers.networks import CARNet, DeepLab, EncoderRelation, Segmentation, Segmenter
from benchmarks.peers.views import Lesson
from carjax.config import Settings
from data_pipelines.dataset import IGNORE

BANK_SIZE, SAMPLES_PER_STEP = 2048, 64
PAIRED_PER_CLASS, NEW_VOTERS_PER_CLASS = 96, 16


class Denoised(NamedTuple):
    labels: Tensor
    corrected: Tensor
    reliable: Tensor
    teacher: Segmentation

    @property
    def corrected_share(self) -> Tensor:
        return (self.corrected != self.labels).float().mean()


class Card(Method):
    teacher: Segmenter

    def __init__(self, settings: Settings, classes: int, device: torch.device, *, tuned: bool):
        super().__init__(settings, classes, device, tuned=tuned)
        self.attend = ops.fused_attention if tuned else ops.dense_attention
        card = settings.card

        self.student = self.new_student()
        self.teacher = self.student.as_teacher()
        self.relation = (
            CARNet(self.student.backbone, card.width, self.attend)
            if card.relation == "carnet"
            else EncoderRelation(self.student.backbone)
        )
        self._place(self.student, self.teacher, self.relation)

        self.bank, self.voters = ClassQueues.empty(classes, BANK_SIZE, device=device), None
        if card.vote == "balanced" and card.labeled_voters and settings.train.labeled_weight:
            self.voters = ClassQueues.empty(classes, card.labeled_voters, self.relation.width, device=device)

    def new_student(self) -> Segmenter:
        return DeepLab(self.settings.model, self.classes)

    def helper_groups(self) -> list[tuple[Iterable[Tensor], float]]:
        return [(self.relation.parameters(), self.settings.optimizer.helper_multiplier)]

    def loss(self, batch: dict[str, Crops], step: int) -> Metrics:
        denoised = self.denoise(batch["unlabeled"], step)
        lessons = self.lessons(batch["unlabeled"]["image"], batch.get("labeled"), denoised)
        return self.student_loss(self.study(lessons), lessons) | {"corrected_share": denoised.corrected_share}

    @torch.no_grad()
    def denoise(self, crops: Crops, step: int) -> Denoised:
        output = self._run(self.teacher, crops["image"].float())
        logits = output.logits
        if power := self.settings.self_training.unbias:
            logits = logits - power * self.class_weights().log()[:, None, None]
        probabilities = logits.softmax(1)
        confidence, labels = probabilities.max(1)
        labels = torch.where(crops["valid"], labels, IGNORE)
        embeddings = self._run(self.relation.eval(), output.levels)
        shape = embeddings.shape[2:]

        def cells(pixels: Tensor) -> Tensor:
            return ops.at_cells(pixels, self.relation.stride, shape, origin=self.student.backbone.origin)

        self.bank = self.bank.push(
            sample_by_class(cells(confidence), cells(labels), classes=self.classes, limit=SAMPLES_PER_STEP)
        )
        noisy, reliable = self.noisy_and_reliable(confidence, labels, step)
        votes = self.vote(ops.rows(embeddings), cells(probabilities).mT, cells(reliable))
        by_cell = votes.mT.unflatten(2, shape).contiguous()
        votes = self.votes_at_pixels(by_cell, labels.shape[1:])
        if self.settings.card.keep_borders:
            best = self.votes_at_pixels(nn.functional.max_pool2d(by_cell, 3, 1, 1), labels.shape[1:])
            own = labels.clamp(max=self.classes - 1)[:, None]
            votes.scatter_(1, own, best.gather(1, own))
        # On a CPU, `max` along the channels is much faster than `argmax`.
        voted = votes.add_(probabilities).max(1).indices
        return Denoised(labels, torch.where(noisy, voted, labels), reliable, output)

    def votes_at_pixels(self, votes: Tensor, size: tuple[int, ...]) -> Tensor:
        return ops.resize(votes, size)

    def noisy_and_reliable(self, confidence: Tensor, labels: Tensor, step: int) -> tuple[Tensor, Tensor]:
        card, train = self.settings.card, self.settings.train
        low = card.noisy_percentile
        if card.progressive:
            low = -(-(low // 10) * (step + 1) // (train.steps - train.supervised_steps)) * 10
        recent = torch.where(self.bank.filled, self.bank.values, torch.nan)

        def threshold(percentile: int) -> Tensor:
            by_class = recent.nanquantile(percentile / 100, dim=1)
            return nn.functional.pad(by_class, (0, IGNORE + 1 - self.classes), value=torch.nan)[labels]

        return confidence < threshold(low), confidence > threshold(card.reliable_percentile)

    def vote(self, embeddings: Tensor, probabilities: Tensor, reliable: Tensor) -> Tensor:
        card, voters = self.settings.card, [embeddings, probabilities, reliable]
        if card.vote == "printed":
            return ops.vote(self.attend, embeddings, *voters)
        if self.voters is not None:
            stored, labels = self.voters.flatten()
            labeled = [stored.to(embeddings.dtype), ops.one_hot(labels, self.classes), labels != IGNORE]
            voters = [
                torch.cat([own, shared.expand(len(own), *shared.shape)], 1)
                for own, shared in zip(voters, labeled, strict=True)
            ]
        return card.vote_weight * ops.vote(
            self.attend, embeddings, *voters, temperature=card.vote_temperature, balance=card.vote_balance
        )

    def strong_view(self, images: Tensor) -> Tensor:
        return self.student_view(images)

    def lessons(
        self, images: Tensor, crops: Crops | None, denoised: Denoised, frames: int = 1
    ) -> dict[str, Lesson]:
        """`images` are the unlabelled ones, with `frames` rows for each clip. `crops` are labelled."""
        options, lessons = self.settings.self_training, {}
        reliable_labels = torch.where(denoised.reliable, denoised.labels, IGNORE)
        mixed = Lesson(self.strong_view(images), denoised.corrected, reliable_labels)
        if options.mix != "none":
            neighbours = Lesson(*(x.roll(frames, 0) for x in mixed))
            mixed = mixed.paste(views.random_classes(neighbours.labels), neighbours)
        if crops is not None:
            mask = crops["mask"].long()
            lessons["labeled"] = labeled = Lesson(self.student_view(crops["image"]), mask, mask)
            if options.paste_labeled:
                labeled = Lesson(
                    *(x[:, None].expand(-1, frames, *x.shape[1:]).flatten(0, 1) for x in labeled)
                )
                mixed = mixed.paste(views.random_classes(labeled.labels), labeled)
        return lessons | {"unlabeled": mixed}

    def study(self, lessons: dict[str, Lesson]) -> Segmentation:
        return self._study(torch.cat([lesson.images for lesson in lessons.values()]))

    def student_loss(self, output: Segmentation, lessons: dict[str, Lesson]) -> Metrics:
        (loss, metrics), levels = self.segmentation_loss(output.logits, lessons), output.levels
        if not self.settings.card.train_encoder:
            levels = [level.detach() for level in levels]
        embeddings = self._run(self.relation.train(), levels)
        labels = torch.cat([lesson.reliable_labels for lesson in lessons.values()])
        labels = ops.at_cells(
            labels, self.relation.stride, embeddings.shape[2:], origin=self.student.backbone.origin
        )
        embeddings = ops.rows(embeddings)
        if self.voters is not None:
            # The labelled lesson comes first.
            labeled = (x[: len(lessons["labeled"].labels)] for x in (embeddings.detach(), labels))
            new = sample_by_class(*labeled, classes=self.classes, limit=NEW_VOTERS_PER_CLASS)
            self.voters = self.voters.push(new)
        metrics["relation_loss"] = self.relation_loss(embeddings, labels)
        return metrics | {"loss": loss + metrics["relation_loss"]}

    def segmentation_loss(self, joined: Tensor, lessons: dict[str, Lesson]) -> tuple[Tensor, Metrics]:
        lengths = [len(lesson.labels) for lesson in lessons.values()]
        logits = dict(zip(lessons, joined.split(lengths) if len(lessons) > 1 else [joined], strict=True))
        metrics = {}
        if "labeled" in lessons:
            metrics["supervised_loss"] = self.labeled_loss(logits["labeled"], lessons["labeled"].labels)
        weights, weighted = self.pseudo_label_weights(), self.settings.self_training.weighted_loss
        total = metrics["unlabeled_loss"] = ops.cross_entropy(
            logits["unlabeled"], lessons["unlabeled"].labels, weights, self_weighted=weighted
        )
        if "labeled" in lessons:
            total = total + self.settings.train.labeled_weight * metrics["supervised_loss"]
        return total, metrics

    def relation_loss(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        card = self.settings.card
        if card.pairs == "balanced":
            drawn = sample_by_class(embeddings, labels, classes=self.classes, limit=PAIRED_PER_CLASS)
            embeddings, labels = (x[None] for x in drawn.flatten())
        return ops.relation_loss(
            embeddings, labels, classes=self.classes, scale=card.relation_scale, margin=card.relation_margin
        )
