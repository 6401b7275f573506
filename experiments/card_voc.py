"""CARD (Wang et al., IJCAI 2022) on PASCAL VOC 2012 with SBD: DeepLabv2, ResNet-101, 1/50 of the labels.

    python -m experiments.main --config=experiments/card_voc.py --config.data.root=VOC

`card_voc.py:paper` is the method as printed, from COCO weights, for which the paper reports 70.94 mIoU over
three folds. Its other splits are `--config.data.labeled=1/100`, `1/20` and `1/8`.
"""

from ml_collections import ConfigDict

from carjax.config import default_config
from carjax.networks.weight_files import COCO_FILE
from experiments.protocols.card import with_variant


def get_config(variant: str = "") -> ConfigDict:
    config = default_config()
    config.data.update(name="voc", labeled="1/50", crop=(321, 321))
    config.model.backbone = "resnet101"
    config.train.update(supervised_steps=10_000, epochs=40, batch_size=8)
    if variant == "paper":
        config.model.weights = f"data/{COCO_FILE}"
    return with_variant(config, variant)
