"""Every method runs with every kind of segmenter. Tracing shows that, without a compilation."""

import jax
import numpy as np
import pytest

from benchmarks.programs import crop_shapes
from carjax.methods import METHODS
from carjax.networks.segmenter import Architecture
from carjax.ops.views import Encoded
from carjax.training.feature_cache import is_cached
from carjax.training.step import Trainer


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(
    ("backbone", "head", "cached"),
    [("dinov2_tiny", "dpt", False), ("dinov2_tiny", "light", True), ("resnet_tiny", "pspnet", False)],
)
def test_the_last_stage_gives_a_loss(make_method, make_state, make_context, name, backbone, head, cached):
    method = make_method(
        {"method": name, "data.clip_frames": 2, "data.crop": (24, 40), "train.batch_size": 2}, extended=True
    )
    trainer, stage = Trainer(method, Architecture(backbone, 3, head, patch_size=8)), method.stages()[-1]

    batch = {stream: crop_shapes(method, stream) for stream in stage.streams}
    for crops in batch.values() if cached and is_cached(stage) else ():
        crops["image"] = Encoded(crops["image"], np.zeros((*crops["image"].shape[:-3], 3, 5, 256)))
    loss, metrics = jax.eval_shape(
        lambda state, batch: stage.loss(make_context(trainer, state), batch), make_state(trainer), batch
    )
    assert {(x.shape, x.dtype.name) for x in (loss, metrics["supervised_loss"], *metrics.values())} == {
        ((), "float32")
    }
