"""TDC on CamVid with 15 labels and PSPNet-18, sized for two CPU cores. `docs/results.md` has its scores.

python -m experiments.main --config=experiments/tdc_camvid_small.py --config.data.root=CAMVID
"""

from ml_collections import ConfigDict

from carjax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.method = "tdc"
    config.data.update(name="camvid", labeled="15", crop=(176, 208), clip_frames=2, clip_span=3)
    config.model.update(backbone="resnet18", output_stride=16, head="pspnet", head_relu=False)
    config.train.update(steps=3000, supervised_steps=300, batch_size=2)
    config.optimizer.learning_rate = 2e-4
    config.tdc.update(teacher=True, weight=0.5, ramp_steps=200, initial_scale=10.0)
    config.checkpoint.every = 500
    return config
