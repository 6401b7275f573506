"""Every method runs with every kind of segmenter. Tracing shows that, without a compilation."""

import jax
import numpy as np
import pytest

from carjax.methods import METHODS
from carjax.networks.segmenter import Architecture
from carjax.ops.views import Encoded
from carjax.training.step import Trainer


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(
    ("backbone", "head", "cached"),
    [("dinov2_tiny", "dpt", False), ("dinov2_tiny", "light", True), ("resnet_tiny", "light", False)],
)
def test_the_last_stage_gives_a_loss(make_method, make_state, make_context, name, backbone, head, cached):
    method = make_method({"method": name, "data.clip_frames": 2}, extended=True)
    trainer, stage = Trainer(method, Architecture(backbone, 3, head, patch_size=8)), method.stages()[-1]

    def crops(*rows):
        image = np.zeros((*rows, 24, 40, 3), np.uint8)
        return {
            "image": Encoded(image, np.zeros((*rows, 3, 5, 256))) if cached else image,
            "valid": image[..., 0] == 0,
        }

    batch = {
        "labeled": crops(2) | {"mask": np.zeros((2, 24, 40), np.uint8)},
        "unlabeled": crops(2),
        "clips": crops(2, 2),
    }
    batch = {stream: batch[stream] for stream in stage.streams}
    loss, metrics = jax.eval_shape(
        lambda state, batch: stage.loss(make_context(trainer, state), batch), make_state(trainer), batch
    )
    assert {(x.shape, x.dtype.name) for x in (loss, metrics["supervised_loss"], *metrics.values())} == {
        ((), "float32")
    }
