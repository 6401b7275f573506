"""The one training loop. Between logged steps it stays a step ahead of the devices, so they never idle."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from carjax import hosts, terminal
from carjax.inference.description import Description
from carjax.inference.scores import Scores
from carjax.methods.base import Stage
from carjax.training.checkpoints import Checkpoints
from carjax.training.feature_cache import FeatureCache
from carjax.training.feed import Feed
from carjax.training.metrics_log import MetricsLog
from carjax.training.state import TrainState
from carjax.training.step import Trainer
from carjax.training.stopping import Stopping
from data_pipelines.crops import Example
from data_pipelines.dataset import Record
from data_pipelines.errors import UserError
from data_pipelines.loader import fixed_batches


def stage_spans(trainer: Trainer) -> Iterator[tuple[Stage, range]]:
    """Each stage that has steps, with their numbers in the run, counted from 1."""
    done = 0
    for stage in trainer.method.schedule():
        if stage.steps:
            yield stage, range(done + 1, done + stage.steps + 1)
        done += stage.steps


def restore(trainer: Trainer, checkpoints: Checkpoints, step: int) -> TrainState:
    stage = next(stage for stage, span in stage_spans(trainer) if step in span)
    shapes = trainer.shapes(stage)
    like = jax.tree.map(
        lambda x, where: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=where),
        shapes,
        trainer.shardings(shapes),
    )
    return checkpoints.restore(step, like)


@dataclass
class Loop:
    trainer: Trainer
    feed: Feed | FeatureCache
    hidden: Sequence[Record]
    description: Description
    checkpoints: Checkpoints
    log: MetricsLog | None
    """Only the first host has one."""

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
        with closing(batches), terminal.progress_bar() as bar, Stopping() as stopping:
            task = bar.add_task(stage.name, total=self.trainer.method.steps, completed=steps.start - 1)
            metrics, waited, asked = dict[str, Any](), 0.0, clock()
            for step, batch in zip(steps, batches, strict=False):
                if metrics and metrics["loss"].is_ready():  # Otherwise the devices had work to do.
                    waited += clock() - asked
                state, metrics = train_step(state, hosts.assembled(batch))
                stops = stopping.is_asked(metrics["loss"])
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
                    row = _finite_row(metrics, step)
                    if scores and labeler:
                        row |= self._score_pseudo_labels(partial(labeler, state))
                    self._report(step, stage, row | {"seconds": clock(), "waiting_seconds": waited})
                    waited = 0.0
                asked = clock()
                if saves or stops:
                    seconds = self._save(state, metrics, step, clock)
                if stops:
                    break
            self.checkpoints.wait()  # After this context a signal ends the process at once.
            stopping.exit_if_asked(step)
        return state, seconds

    def _save(
        self, state: TrainState, metrics: dict[str, jax.Array], step: int, clock: Callable[[], float]
    ) -> float:
        _finite_row(metrics, step)
        if not _all_finite(state.networks):
            raise _diverged(step, "the weights are no longer finite")
        if self.log:
            self.log.flush()
        self.checkpoints.save(state, step, seconds := clock(), self.description)
        return seconds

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
            seen = hosts.assembled({key: hosts.share(crops[key]) for key in ("image", "valid")})
            for name, labels in hosts.whole(label(seen)).items():
                pairs[name].append((crops["mask"], np.asarray(labels, np.uint8)))
        scores = {name: Scores.of(self.description.classes, pairs[name]).miou for name in pairs}
        return {f"{name}_miou": miou for name, miou in scores.items() if miou is not None}

    def _report(self, step: int, stage: Stage, row: dict[str, float]) -> None:
        shown = (
            f"{name} {value:.3f}" for name, value in row.items() if name == "loss" or name.endswith("miou")
        )
        total = self.trainer.method.steps
        terminal.say(f"step {step}/{total} ({stage.name}, {row['seconds']:.0f} s): {', '.join(shown)}")
        if self.log:
            self.log.write(step, stage.name, row)


@jax.jit
def _all_finite(tree: object) -> jax.Array:
    return jnp.isfinite(sum(x.sum() for x in jax.tree.leaves(tree)))


def _finite_row(metrics: dict[str, jax.Array], step: int) -> dict[str, float]:
    row = {name: float(value) for name, value in metrics.items()}
    if not math.isfinite(row["loss"]):
        raise _diverged(step, ", ".join(f"{name} is {x}" for name, x in row.items() if not math.isfinite(x)))
    return row


def _diverged(step: int, cause: str) -> UserError:
    return UserError(
        f"Training diverged by step {step}: {cause}. Earlier checkpoints are intact. "
        "Lower optimizer.learning_rate, and train in another --workdir."
    )
