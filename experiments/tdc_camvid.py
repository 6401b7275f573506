"""TDC (Zhuang et al., CVPR 2024) on CamVid: PSPNet-18, 15 labels (1/30).

    python -m experiments.main --config=experiments/tdc_camvid.py --config.data.root=CAMVID

Add `:accel`, `:dff` or `:davss` to the file's name for a video model, which needs the decoded videos.
The paper reports 50.95 mIoU for Accel, with IFR's list of labelled images and its own weights.
"""

from ml_collections import ConfigDict

from experiments.protocols.tdc import tdc_config


def get_config(variant: str = "") -> ConfigDict:
    config = tdc_config(variant)
    config.data.update(name="camvid", labeled="15", crop=(200, 240))
    return config
