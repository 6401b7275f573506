"""Labels only: the baseline, and the warm-up of the other methods."""

from jaxtyping import Array

from carjax.methods.base import Batch, Context, Crops, Loss, Method, Stage
from carjax.ops.losses import cross_entropy
from carjax.ops.views import jitter_colors


class Supervised(Method):
    def stages(self) -> list[Stage]:
        return [Stage("labels only", self.settings.train.steps, ("labeled",), self.supervised_loss)]

    def student_view(self, context: Context, crops: Crops) -> Array:
        return jitter_colors(context.rngs.color(), crops["image"], self.settings.data.color_jitter)

    def supervised_loss(self, context: Context, batch: Batch) -> Loss:
        output = context.student(self.student_view(context, batch["labeled"]), train=True)
        loss = cross_entropy(output.pixel_logits, batch["labeled"]["mask"])
        return loss, {"supervised_loss": loss}
