"""UniMatch V2 (Yang et al., 2025) on full-size Cityscapes: DINOv2-S and DPT, 186 labels (1/16).

    python -m experiments.main --config=experiments/unimatch_cityscapes.py --config.data.root=CITYSCAPES

Give the authors' list as `data.labeled` to compare with their figures.
"""

from ml_collections import ConfigDict

from experiments.protocols.unimatch import unimatch_config


def get_config() -> ConfigDict:
    config = unimatch_config()
    config.data.update(name="cityscapes_full", labeled="186", crop=(798, 798))
    config.model.window = 798
    config.train.update(epochs=180, batch_size=8)
    config.unimatch.hard_pixels = 100_000
    return config
