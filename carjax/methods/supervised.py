"""Labels only: the baseline, and the warm-up of the other methods."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Crops, Loss, Method, Stage
from carjax.ops.losses import balancing_weights, cross_entropy
from carjax.ops.views import jitter_colors


class Supervised(Method):
    def initial_memory(self, networks: nnx.Dict) -> dict[str, Any]:
        return {"class_counts": jnp.zeros(self.classes)}

    def stages(self) -> list[Stage]:
        return [Stage("labels only", self.settings.train.steps, ("labeled",), self.supervised_loss)]

    def supervised_loss(self, context: Context, batch: Batch) -> Loss:
        output = context.student(self.student_view(context, batch["labeled"]), train=True)
        loss = self.labeled_loss(context, output.pixel_logits, batch["labeled"]["mask"])
        return loss, {"supervised_loss": loss}

    def student_view(self, context: Context, crops: Crops) -> Array:
        return jitter_colors(context.rngs.color(), crops["image"], self.settings.data.color_jitter)

    def labeled_loss(self, context: Context, logits: Array, masks: Array) -> Array:
        """CARD Eq. 13, with classes weighted by how rare they are in the masks seen so far."""
        context.memory["class_counts"] += jax.nn.one_hot(masks.astype(jnp.int32), self.classes).sum((0, 1, 2))
        return cross_entropy(logits, masks, class_weights=self.class_weights(context))

    def class_weights(self, context: Context) -> Array:
        return balancing_weights(context.memory["class_counts"], self.settings.train.class_balance)
