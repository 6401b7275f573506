"""CARD (Wang et al., IJCAI 2022) on half-size Cityscapes: DeepLabv2, ResNet-101, 100 labels (1/30).

    python -m experiments.main --config=experiments/card_cityscapes.py --config.data.root=CITYSCAPES

`card_cityscapes.py:paper` is the method as printed, for which the paper reports 55.63 mIoU over three
folds. Its other splits are `--config.data.labeled=372` and `744`.
"""

from ml_collections import ConfigDict

from carjax.config import default_config
from experiments.protocols.card import with_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.data.update(name="cityscapes", labeled="100", crop=(256, 512))
    config.model.backbone = "resnet101"
    config.train.update(supervised_steps=10_000, epochs=40, batch_size=8)
    return with_variant(config, variant)
