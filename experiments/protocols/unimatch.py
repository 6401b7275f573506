"""UniMatch V2 with DINOv2-S as its authors' code runs it, whatever the dataset."""

from ml_collections import ConfigDict

from carjax.config import default_config


def unimatch_config() -> ConfigDict:
    config = default_config()
    config.method = "unimatch"
    config.data.update(scales=(0.5, 2.0), color_jitter=0.0)
    config.model.update(backbone="dinov2_small", head="dpt")
    config.train.update(supervised_steps=0, class_balance=0.0)
    config.optimizer.update(learning_rate=5e-6, head_multiplier=40.0, weight_decay=0.01, ramp_steps=0)
    config.self_training.teacher_decay = 0.996
    return config
