"""TDC and its video models as their authors' code runs it, whatever the dataset."""

from ml_collections import ConfigDict

from carjax.config import default_config
from data_pipelines.errors import UserError

_STAGE_TWO = {
    "accel": {"optimizer": "sgd", "learning_rate": 5e-4, "weight_decay": 5e-4, "schedule": "slow_start"},
    "davss": {"optimizer": "adamw", "learning_rate": 1e-4, "weight_decay": 0.0, "schedule": "halfway"},
}
# The authors publish no schedule for DFF.
_STAGE_TWO["dff"] = _STAGE_TWO["accel"]


def tdc_config(variant: str) -> ConfigDict:
    """`variant` is the text after the colon in `--config=FILE:VARIANT`: a video model, or nothing."""
    if variant and variant not in _STAGE_TWO:
        raise UserError(f"This config has no form {variant!r}. Use :accel, :dff or :davss, or nothing.")
    config = default_config()
    config.method = "tdc"
    config.data.update(scales=(1.0, 1.0), color_jitter=0.0, max_class_share=0.75)
    config.model.update(backbone="resnet18", head="pspnet", head_relu=False)
    config.train.update(steps=40_000, supervised_steps=0, batch_size=4, class_balance=0.0)
    config.optimizer.update(name="sgd", learning_rate=1e-3, final_learning_rate=1e-4, weight_decay=1e-4)
    config.optimizer.update(head_multiplier=10.0, helper_multiplier=10.0, ramp_steps=0)
    if variant:
        config.model.backbone = "resnet101"
        config.video.update(model=variant, **_STAGE_TWO[variant])
    return config
