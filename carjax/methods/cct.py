"""CCT (Ouali et al., CVPR 2020): thirty small decoders of perturbed features must agree with the main one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax
from jaxtyping import Array

from carjax.methods.base import Batch, Context, Loss, Stage
from carjax.methods.supervised import Supervised
from carjax.networks.auxiliary import AuxiliaryDecoders, Weights, decode
from carjax.networks.segmenter import Segmenter
from carjax.ops import perturbations
from carjax.ops.losses import probability_error, sigmoid_ramp
from carjax.ops.planes import softmax, top_class

DECODERS = {
    "channels": 6,
    "noise": 6,
    "peaks": 6,
    "adversarial": 2,
    "objects": 2,
    "background": 2,
    "cutout": 6,
}
_RAMP_SHARE = 0.1


class Cct(Supervised):
    def networks(self, new_segmenter: Callable[[], Segmenter], rngs: nnx.Rngs) -> dict[str, nnx.Module]:
        segmenter, count = new_segmenter(), sum(DECODERS.values())
        decoders = AuxiliaryDecoders(count, segmenter.feature_width, segmenter.grid, self.classes, rngs=rngs)
        return {"segmenter": segmenter, "decoders": decoders}

    def stages(self) -> list[Stage]:
        return self.after_warm_up("CCT", "unlabeled", self.loss)

    def loss(self, context: Context, batch: Batch) -> Loss:
        labeled, metrics = self.weighted_supervised_loss(context, batch)
        crops, decoders, train = batch["unlabeled"], context.networks["decoders"], self.settings.train
        output = context.segment(self.student_view(context, crops))
        features, logits = output.features.astype(jnp.float32), lax.stop_gradient(output.logits)
        scale = round(context.student.grid.stride / decoders.grid.stride)
        shape = tuple(scale * length for length in logits.shape[1:3])
        target = softmax(context.student.grid.resample(logits, decoders.grid, shape))
        valid, labels = decoders.grid.sample(crops["valid"], shape), top_class(logits)

        @jax.checkpoint  # Or thirty maps of the picture's size would wait for the backward pass.
        def disagreement(decoder: tuple[Weights, Array, Array]) -> Array:
            weights, kind, key = decoder
            changed = lax.switch(kind, self.perturbations(weights, labels), key, features)
            return probability_error(decode(weights, changed), target, valid)

        kinds = np.repeat(np.arange(len(DECODERS)), list(DECODERS.values()))
        keys = jax.random.split(context.rngs.perturbations(), len(kinds))
        loss = lax.map(disagreement, (decoders.weights, kinds, keys)).mean()
        ramp = sigmoid_ramp(context.step, _RAMP_SHARE * (train.steps - train.supervised_steps))
        return labeled + self.settings.cct.weight * ramp * loss, metrics | {"unlabeled_loss": loss}

    def perturbations(self, weights: Weights, labels: Array) -> list[Callable[[Array, Array], Array]]:
        """Functions of a key and the features, in the order of `DECODERS`. Class 0 counts as background."""
        changes: dict[str, Any] = {
            "channels": perturbations.drop_channels,
            "noise": perturbations.add_noise,
            "peaks": perturbations.drop_peaks,
            "adversarial": partial(
                perturbations.push_adversarially, decode=partial(decode, lax.stop_gradient(weights))
            ),
            "objects": lambda _, x: x * (labels > 0)[..., None],
            "background": lambda _, x: x * (labels == 0)[..., None],
            "cutout": partial(perturbations.cut_out, labels=labels, classes=self.classes),
        }
        return [changes[name] for name in DECODERS]
