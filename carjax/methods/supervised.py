"""Labels only: the baseline, and the warm-up of the other methods."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Crops, Loss, Method, Stage
from carjax.ops.losses import balancing_weights, cross_entropy
from carjax.ops.views import jitter_colors, on_pixels
from data_pipelines.errors import UserError


class Supervised(Method):
    def initial_memory(self, networks: nnx.Dict) -> dict[str, Any]:
        return {"class_counts": jnp.zeros(self.classes)}

    def stages(self) -> list[Stage]:
        return [Stage("labels only", self.settings.train.steps, ("labeled",), self.supervised_loss)]

    def after_warm_up(
        self, name: str, stream: str, loss: Callable[[Context, Batch], Loss], **options: Any
    ) -> list[Stage]:
        """`train.supervised_steps` on labels alone, then a stage that adds an unlabelled `stream`."""
        train = self.settings.train
        if train.supervised_steps > train.steps:
            raise UserError(
                f"train.supervised_steps is {train.supervised_steps}, but train.steps, which includes them, "
                f"is {train.steps}. Lower the first or raise the second."
            )
        if not train.supervised_steps and not train.labeled_weight:
            raise UserError(
                "train.supervised_steps and train.labeled_weight are both 0. Raise one to use the labels."
            )
        streams = ("labeled", stream) if train.labeled_weight else (stream,)
        return [
            Stage("warm-up", train.supervised_steps, ("labeled",), self.supervised_loss),
            Stage(name, train.steps - train.supervised_steps, streams, loss, **options),
        ]

    def supervised_loss(self, context: Context, batch: Batch) -> Loss:
        output = context.segment(self.student_view(context, batch["labeled"]))
        loss = self.labeled_loss(context, output.pixel_logits, batch["labeled"]["mask"])
        return loss, {"supervised_loss": loss}

    def weighted_supervised_loss(self, context: Context, batch: Batch) -> Loss:
        """A labelled pass of its own after the warm-up, if `train.labeled_weight` asks for one."""
        if "labeled" not in batch:
            return jnp.zeros(()), {}
        loss, metrics = self.supervised_loss(context, batch)
        return self.settings.train.labeled_weight * loss, metrics

    def student_view(self, context: Context, crops: Crops) -> Array:
        jitter = partial(jitter_colors, context.rngs.color(), strength=self.settings.data.color_jitter)
        return on_pixels(jitter, crops["image"])

    def labeled_loss(self, context: Context, logits: Array, masks: Array) -> Array:
        """CARD Eq. 13, with classes weighted by how rare they are in the masks seen so far."""
        self.count_classes(context, masks)
        return cross_entropy(logits, masks, class_weights=self.class_weights(context))

    def count_classes(self, context: Context, masks: Array) -> None:
        context.memory["class_counts"] += jax.nn.one_hot(masks.astype(jnp.int32), self.classes, axis=0).sum(
            (1, 2, 3)
        )

    def class_weights(self, context: Context) -> Array:
        return balancing_weights(context.memory["class_counts"], self.settings.train.class_balance)

    def pseudo_label_weights(self, context: Context) -> Array | None:
        return self.class_weights(context) if self.settings.self_training.balanced_loss else None
