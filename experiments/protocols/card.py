"""The settings that turn carjax's CARD into the paper's: what the `:paper` form of a config selects."""

from ml_collections import ConfigDict

from data_pipelines.errors import UserError


def with_variant(config: ConfigDict, variant: str) -> ConfigDict:
    """`variant` is the text after the colon in `--config=FILE:VARIANT`."""
    if variant not in ("", "paper"):
        raise UserError(f"This config has no form {variant!r}. Use :paper, or nothing after the file's name.")
    if variant == "paper":
        config.data.update(scales=(1.0, 1.0), color_jitter=0.0)
        config.model.layout = "caffe"
        config.train.update(labeled_weight=0.0, class_balance=0.0)
        config.optimizer.update(name="sgd", learning_rate=1e-3, weight_decay=5e-4, ramp_steps=0)
        config.optimizer.update(head_multiplier=1.0, helper_multiplier=1.0, train_norms=False)
        config.self_training.update(teacher_decay=0.999, weighted_loss=True, mix="none", paste_labeled=False)
        config.card.update(pairs="image", relation_scale=1.0, relation_margin=0.0, vote="printed")
        config.card.update(noisy_percentile=60, progressive=True, train_encoder=False, reliable_percentile=50)
    return config
