"""UniMatch V2 (Yang et al., 2025) on PASCAL VOC 2012 with SBD: DINOv2-S and DPT, 92 labels.

    python -m experiments.main --config=experiments/unimatch_voc.py --config.data.root=VOC

The authors draw their labels from VOC's own 1,464 masks, so give their list as `data.labeled` to compare.
"""

from ml_collections import ConfigDict

from experiments.protocols.unimatch import unimatch_config


def get_config() -> ConfigDict:
    config = unimatch_config()
    config.data.update(name="voc", labeled="92", crop=(518, 518))
    config.train.update(epochs=60, batch_size=16)
    return config
