"""TDC (Zhuang et al., CVPR 2024) on half-size Cityscapes with its sequences: PSPNet-18, 100 labels (1/30).

    python -m experiments.main --config=experiments/tdc_cityscapes.py --config.data.root=CITYSCAPES

Add `:accel`, `:dff` or `:davss` to the file's name for a video model. The paper reports 51.29 mIoU without
one, and 55.81, 52.63 and 55.25 with them, given IFR's list of labelled images and its own weights.
"""

from ml_collections import ConfigDict

from experiments.protocols.tdc import tdc_config


def get_config(variant: str = "") -> ConfigDict:
    config = tdc_config(variant)
    config.data.update(name="cityscapes", labeled="100", crop=(256, 512))
    return config
