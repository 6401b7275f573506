"""The video models on CamVid's dense stretch, sized for two CPU cores. `docs/results.md` has their scores.

    python -m benchmarks.propagation --data CAMVID

That runs this file's forms in order. `:key` and `:update` train the segmenters on `train`. `:accel`, `:dff`
and `:davss` take them as `video.key_model` and `video.update_model`, and train on the start of `val`.
"""

from ml_collections import ConfigDict

from carjax.config import default_config
from carjax.schema import choose

_FORMS: dict[str, dict[str, object]] = {
    "key": {"data.split": "train"},
    "update": {"data.split": "train", "model.backbone": "resnet18"},
    "dff": {"video.model": "dff", "video.steps": 100, "video.learning_rate": 1e-3},
    "accel": {"video.model": "accel", "video.steps": 200, "video.learning_rate": 1e-3},
    "davss": {"video.model": "davss", "video.steps": 800, "video.learning_rate": 2e-3},
}


def get_config(form: str = "") -> ConfigDict:
    config = default_config()
    config.method = "supervised"
    config.data.update(name="camvid", split="val[:40]", crop=(176, 208))
    config.model.update(backbone="resnet50", output_stride=16, head="pspnet")
    config.train.update(steps=1500, supervised_steps=300, batch_size=2)
    config.optimizer.learning_rate = 2e-4
    config.eval.split = "val[-50:]"
    config.checkpoint.every = 500
    config.update_from_flattened_dict(choose(_FORMS, "The config's form", form))
    return config
