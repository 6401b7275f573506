"""What a preset is about to do, and how long that should take here. The time decides nothing."""

import math
import timeit

import jax
import jax.numpy as jnp

from carjax import hardware
from carjax.inference.windows import scaled
from carjax.methods.base import Stage
from carjax.networks.dinov2 import Size
from carjax.networks.segmenter import BACKBONES
from carjax.ops.matmul import product
from carjax.training.feature_cache import is_cached, view_counts
from carjax.workflows.estimate import why_no_estimate
from carjax.workflows.experiment import Experiment

# Fitted to runs on a CPU: the share of a bare product's rate that the encoder reaches, what the head, the
# views and the losses cost in its operations, and the time to start and compile.
_EFFICIENCY = 0.45
_OPERATIONS_PER_PIXEL = 100_000
_START_SECONDS = 70
_EXTRA_FIT_SHARE = 0.15


def plan(preset: str, experiment: Experiment) -> str:
    settings, seconds = experiment.settings, _expected_seconds(experiment)
    tune, (height, width) = settings.fine_tune, settings.data.crop
    return (
        f"Preset {preset}: {'frozen' if settings.model.frozen else 'fine-tuned'} {settings.model.backbone}, "
        f"pictures at {settings.data.resize:.0%} of their size in patches of {settings.model.patch_size} "
        f"pixels, {settings.train.steps - tune.steps} steps on crops of {width}x{height}"
        + (f", then {tune.steps} that fine-tune it on {tune.crop[1]}x{tune.crop[0]}." if tune.steps else ".")
        + (f" Expect about {math.ceil(seconds / 60)} minutes in all." if seconds else "")
    )


def _expected_seconds(experiment: Experiment) -> float | None:
    """None for another backbone."""
    settings, records = experiment.settings, experiment.records
    if not isinstance(size := BACKBONES[settings.model.backbone].size, Size):
        return None

    def encoding(pixels: tuple[int, ...]) -> float:
        tokens = math.prod(pixels) / settings.model.patch_size**2
        return (size.taps[-1] + 1) * 4 * tokens * size.width * (6 * size.width + tokens)

    def training(stage: Stage) -> float:
        crop, rows = settings.data.crop, settings.train.batch_size
        passes = 0 if settings.cache.enabled and is_cached(stage) else 1 if settings.model.frozen else 3
        if stage.fine_tunes:
            crop, rows, passes = settings.fine_tune.crop, settings.fine_tune.batch_size, 3
        student = passes * encoding(crop) + _OPERATIONS_PER_PIXEL * math.prod(crop)
        unlabeled = student + min(passes, 1) * encoding(crop)
        frames = {"unlabeled": 1, "clips": experiment.method.clip_frames}
        costs = (student if name == "labeled" else frames.get(name, 2) * unlabeled for name in stage.streams)
        return stage.steps * rows * sum(costs)

    operations = sum(map(training, experiment.method.schedule()))
    views = sum(view_counts(settings, len(records.labeled), len(records.unlabeled)).values())
    operations += views * settings.cache.enabled * encoding(settings.cache.view)
    passes = (encoding(scaled(settings.cache.view, scale)) for scale in settings.model.scales)
    operations += len(experiment.scored) * sum(passes)
    if not experiment.scored and not why_no_estimate(settings, records.labeled):
        operations *= 1 + _EXTRA_FIT_SHARE
    return _START_SECONDS + operations / (
        _EFFICIENCY * product_rate(settings.train.precision) * jax.device_count()
    )


def product_rate(precision: str, side: int = 1024) -> float:
    """Operations a second in a product of two square matrices."""
    x, multiply = jnp.ones((side, side), hardware.compute_dtype(precision)), jax.jit(product)
    return 2 * side**3 / min(timeit.repeat(lambda: multiply(x, x).block_until_ready(), number=1, repeat=10))
