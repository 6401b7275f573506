"""TDC (Zhuang et al., CVPR 2024) on half-size Cityscapes with its sequences: PSPNet-18, 100 labels (1/30).

    python -m experiments.main --config=experiments/tdc_cityscapes.py --config.data.root=CITYSCAPES

The paper reports 51.29 mIoU, with IFR's list of labelled images and its own deep-stem weights.
"""

from ml_collections import ConfigDict

from experiments.protocols.tdc import tdc_config


def get_config() -> ConfigDict:
    config = tdc_config()
    config.data.update(name="cityscapes", labeled="100", crop=(256, 512))
    return config
