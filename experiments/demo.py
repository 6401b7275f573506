"""CARD on generated street scenes: no dataset, no download, under three minutes on two cores.

python -m experiments.main --config=experiments/demo.py
"""

from ml_collections import ConfigDict

from carjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.update(name="scenes", labeled="10", crop=(65, 65), color_jitter=0.7)
    config.model.update(backbone="resnet_tiny", output_stride=4, aspp_branches=1)
    config.train.update(steps=3000, supervised_steps=400, batch_size=4, class_balance=0.3, log_every=200)
    config.optimizer.update(learning_rate=3e-3, helper_multiplier=1.0)
    config.card.update(width=32, labeled_voters=64)
    config.eval.pseudo_labels_every = 1000
    return config
