"""CARD on CamVid with 15 labels and ResNet-18, sized for two CPU cores. `docs/results.md` has its scores.

python -m experiments.main --config=experiments/card_camvid_small.py --config.data.root=CAMVID
"""

from ml_collections import ConfigDict

from carjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.update(name="camvid", labeled="15", crop=(177, 209))
    config.model.update(backbone="resnet18", output_stride=16)
    config.train.update(steps=3000, supervised_steps=300, batch_size=2)
    config.optimizer.learning_rate = 2e-4
    config.card.width = 64
    config.eval.pseudo_labels_every = config.checkpoint.every = 500
    return config
