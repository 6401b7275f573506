"""TDC (Zhuang et al., CVPR 2024) on CamVid: PSPNet-18, 15 labels (1/30).

python -m experiments.main --config=experiments/tdc_camvid.py --config.data.root=CAMVID
"""

from ml_collections import ConfigDict

from experiments.protocols.tdc import tdc_config


def get_config() -> ConfigDict:
    config = tdc_config()
    config.data.update(name="camvid", labeled="15", crop=(200, 240))
    return config
