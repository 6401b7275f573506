"""The first stage of TDC as its authors' code runs it, whatever the dataset."""

from ml_collections import ConfigDict

from carjax.config import default_config


def tdc_config() -> ConfigDict:
    config = default_config()
    config.method = "tdc"
    config.data.update(scales=(1.0, 1.0), color_jitter=0.0, max_class_share=0.75)
    config.model.update(backbone="resnet18", head="pspnet", head_relu=False)
    config.train.update(steps=40_000, supervised_steps=0, batch_size=4, class_balance=0.0)
    config.optimizer.update(name="sgd", learning_rate=1e-3, final_learning_rate=1e-4, weight_decay=1e-4)
    config.optimizer.update(head_multiplier=10.0, helper_multiplier=10.0, ramp_steps=0)
    return config
