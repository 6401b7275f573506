"""The one training loop. Between logged steps it only queues work, and never waits for the devices."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np

from carjax import terminal
from carjax.inference.description import Description
from carjax.inference.scores import Scores
from carjax.methods.base import Stage
from carjax.training.checkpoints import Checkpoints
from carjax.training.feature_cache import FeatureCache
from carjax.training.feed import Feed
from carjax.training.metrics_log import MetricsLog
from carjax.training.state import TrainState
from carjax.training.step import Trainer
from data_pipelines.crops import Example
from data_pipelines.dataset import Record
from data_pipelines.errors import UserError
from data_pipelines.loader import fixed_batches


def stage_spans(trainer: Trainer) -> Iterator[tuple[Stage, range]]:
    """Each stage that has steps, with their numbers in the run, counted from 1."""
    done = 0
    for stage in trainer.method.stages():
        if stage.steps:
            yield stage, range(done + 1, done + stage.steps + 1)
        done += stage.steps


def restore(trainer: Trainer, checkpoints: Checkpoints, step: int) -> TrainState:
    stage = next(stage for stage, span in stage_spans(trainer) if step in span)
    shapes = jax.eval_shape(lambda: trainer.enter(stage, trainer.initial_state({})))
    like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=trainer.replicated), shapes)
    return checkpoints.restore(step, like)


@dataclass
class Loop:
    trainer: Trainer
    feed: Feed | FeatureCache
    hidden: Sequence[Record]
    description: Description
    checkpoints: Checkpoints
    log: MetricsLog

    def run(self, state: TrainState, done: int, seconds: float) -> tuple[TrainState, float]:
        """Trains from `done` steps and `seconds` of training to the end, and returns the new totals."""
        origin = time.monotonic() - seconds
        for stage, span in stage_spans(self.trainer):
            if done < span.start:
                state = self.trainer.enter(stage, state)
            if done < span[-1]:
                steps = range(max(done + 1, span.start), span.stop)
                state, seconds = self._run_stage(stage, state, steps, lambda: time.monotonic() - origin)
        return state, seconds

    def _run_stage(
        self, stage: Stage, state: TrainState, steps: range, clock: Callable[[], float]
    ) -> tuple[TrainState, float]:
        settings = self.trainer.settings
        train_step, labeler = self.trainer.step(stage), self.trainer.labeler(stage)
        batches = self.feed.batches(stage, steps.start - 1)
        with closing(batches), terminal.progress_bar() as bar:
            task = bar.add_task(stage.name, total=self.trainer.method.steps, completed=steps.start - 1)
            for step, batch in zip(steps, batches, strict=False):
                state, metrics = train_step(state, batch)
                bar.update(task, completed=step)
                logs, scores, saves = (
                    step == steps[-1] or step % every == 0
                    for every in (
                        settings.train.log_every,
                        settings.eval.pseudo_labels_every,
                        settings.checkpoint.every,
                    )
                )
                if logs or (scores and labeler):
                    row = {name: float(value) for name, value in metrics.items()}
                    _check_finite(math.isfinite(row["loss"]), step)
                    if scores and labeler:
                        row |= self._score_pseudo_labels(partial(labeler, state))
                    self._report(step, stage, row | {"seconds": clock()})
                if saves:
                    _check_finite(bool(_all_finite(state.networks)), step)
                    seconds = clock()
                    self.checkpoints.save(state, step, seconds, self.description)
        return state, seconds

    @cached_property
    def _hidden_batches(self) -> list[Example]:
        settings = self.trainer.settings
        return fixed_batches(
            self.hidden,
            cropping=self.feed.cropping,
            batch_size=settings.train.batch_size,
            count=settings.eval.pseudo_label_crops,
        )

    def _score_pseudo_labels(self, label: Callable[[Example], dict[str, jax.Array]]) -> dict[str, float]:
        """Hidden masks are used only here, on the host. No jitted function receives one."""
        pairs = defaultdict(list)
        for crops in self._hidden_batches:
            for name, labels in label({"image": crops["image"], "valid": crops["valid"]}).items():
                pairs[name].append((crops["mask"], np.asarray(labels, np.uint8)))
        scores = {name: Scores.of(self.description.classes, pairs[name]).miou for name in pairs}
        return {f"{name}_miou": miou for name, miou in scores.items() if miou is not None}

    def _report(self, step: int, stage: Stage, row: dict[str, float]) -> None:
        self.log.write(step, stage.name, row)
        shown = (
            f"{name} {value:.3f}" for name, value in row.items() if name == "loss" or name.endswith("miou")
        )
        total = self.trainer.method.steps
        terminal.say(f"step {step}/{total} ({stage.name}, {row['seconds']:.0f} s): {', '.join(shown)}")


@jax.jit
def _all_finite(tree: object) -> jax.Array:
    return jnp.isfinite(sum(x.sum() for x in jax.tree.leaves(tree)))


def _check_finite(finite: bool, step: int) -> None:
    if not finite:
        raise UserError(
            f"Training diverged by step {step}: the loss or the weights are no longer finite. Earlier "
            "checkpoints are intact. Lower optimizer.learning_rate, and train in another --workdir."
        )
