"""A whole experiment: check, train or resume, export, score and report."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from carjax import hardware, hosts, terminal
from carjax.config import Settings
from carjax.inference.description import Description
from carjax.inference.model import Model
from carjax.inference.model_files import is_model, write_model
from carjax.inference.video_model import as_model
from carjax.networks.dinov2 import WINDOW_PATCHES
from carjax.networks.pretrained import load_pretrained
from carjax.networks.segmenter import Architecture
from carjax.training.buckets import written_locally
from carjax.training.checkpoints import Checkpoints, Saved
from carjax.training.feature_cache import FeatureCache
from carjax.training.loop import Loop, restore
from carjax.training.metrics_log import MetricsLog
from carjax.training.run_folder import RunFolder
from carjax.training.state import TrainState
from carjax.training.step import Trainer
from carjax.workflows.estimate import ExtraFit, why_no_estimate
from carjax.workflows.experiment import Experiment, open_data
from carjax.workflows.labels_only import against_labels_only, labels_only_steps
from carjax.workflows.picture_scores import PictureScores
from carjax.workflows.plan import plan
from carjax.workflows.presets import fitted, preset_config
from carjax.workflows.report import report
from carjax.workflows.report_exhibits import PREVIEW_ROWS, write_exhibits
from carjax.workflows.report_relations import corrections
from carjax.workflows.run_guards import claimed
from carjax.workflows.scoring import score
from carjax.workflows.video_parts import gather_parts
from data_pipelines.dataset import even_sample
from data_pipelines.errors import UserError
from data_pipelines.formats import read_json, write_json
from data_pipelines.sizes import typical_size


def run_experiment(config: ConfigDict, workdir: str | Path, *, distributed: bool = False) -> dict[str, Any]:
    """Trains, or resumes the run in `workdir`, and returns the content of its `results.json`.

    With `distributed`, every host makes the same call, before any other use of JAX.
    """
    _prepare(distributed)
    settings = Settings.of(config)
    experiment = hosts.together(lambda: Experiment.of(settings, *open_data(settings)))
    return _stored_results(_run(experiment, RunFolder(workdir)))


def train(
    data: str | Path,
    workdir: str | Path,
    preset: str = "quick",
    changes: Mapping[str, Any] | None = None,
    *,
    distributed: bool = False,
) -> dict[str, Any]:
    """As `run_experiment`, with a preset fitted to the data. `changes` are settings by their dotted names."""
    _prepare(distributed)
    config, run = preset_config(preset, data, changes or {}), RunFolder(workdir)
    if config.video.model != "none":
        raise UserError(
            "A preset trains a model of single frames. Give its run to a config as video.key_model."
        )

    def fitted_experiment() -> Experiment:
        dataset, records = open_data(Settings.of(config))
        return Experiment.of(
            fitted(preset, config, changes or {}, records, jax.device_count()), dataset, records
        )

    experiment = hosts.together(fitted_experiment)
    if hosts.is_first() and not run.results.exists():
        terminal.say(plan(preset, experiment))
    return _stored_results(_run(experiment, run))


def _prepare(distributed: bool) -> None:
    hardware.use_compilation_cache()
    if distributed:
        hosts.start()


def _stored_results(run: RunFolder) -> dict[str, Any]:
    return hosts.on_first(lambda: read_json(run.results))


class _Trained(NamedTuple):
    model: Model
    seconds: float
    corrections: list[dict[str, Any]]


def _run(experiment: Experiment, run: RunFolder, *, is_part: bool = False) -> RunFolder:
    """A part of another run makes no estimate."""
    early = labels_only_steps(experiment.method)
    with claimed(experiment, run) as checkpoints, hardware.explaining_memory():
        finished = hosts.on_first(lambda: run.results.exists() and is_model(run.model))
        if finished and hosts.on_first(run.report.exists):
            terminal.say(f"{run.path} is finished.")
            return run

        trained = _train(experiment, run, checkpoints)
        pictures = PictureScores(even_sample(experiment.scorable, PREVIEW_ROWS))
        results = _results(experiment, trained, pictures)
        pictures.join(experiment.scored)
        if not finished:  # Otherwise only the report is made again, and the scores stand.
            if not experiment.scored and not is_part:
                results |= _estimate(experiment, run)
            if experiment.scored and early in checkpoints.steps:
                with _dispensable("The comparison with the labels-only stage"):
                    results["labels_only"] = against_labels_only(
                        checkpoints.model(early), experiment.method, experiment.scored, pictures
                    )
            hosts.on_first(lambda: _write_results(run, results))
        hosts.on_first(lambda: _write_report(run, experiment, trained, pictures))
    return run


def _train(experiment: Experiment, run: RunFolder, checkpoints: Checkpoints) -> _Trained:
    """Takes the steps that are left, and writes the model. The rest of the state is freed on return."""
    settings, dataset, feed = experiment.settings, experiment.dataset, experiment.feed
    trainer, state, saved = _resume(experiment, checkpoints) if checkpoints.steps else _start(experiment, run)
    hosts.on_first(lambda: run.record(settings, feed.streams))
    _announce(experiment, run, saved.step)
    # A fault in scoring shows now, and not after the training.
    first = experiment.scorable[: jax.device_count()]
    score(as_model(saved.description, hosts.whole(state.delivered)), dataset, experiment.split, first)

    with MetricsLog.open(run.metrics, saved.step) if hosts.is_first() else nullcontext() as log:
        cached = settings.cache.enabled and settings.video.model == "none"
        source = FeatureCache(feed, trainer.segmenter, state.delivered, run.path) if cached else feed
        loop = Loop(trainer, source, experiment.records.hidden, saved.description, checkpoints, log)
        state, seconds = loop.run(state, saved.step, saved.seconds)

    model, figures = as_model(saved.description, hosts.whole(state.delivered)), []
    hosts.on_first(lambda: _write_model(run, model))
    with _dispensable("The report's picture of pseudo labels"):
        figures = corrections(trainer, state, source, dataset.classes)
    return _Trained(model, seconds, figures)


def _write_model(run: RunFolder, model: Model) -> None:
    if not is_model(run.model):
        with written_locally(run.model) as folder:
            write_model(model, folder)


def _write_results(run: RunFolder, results: dict[str, Any]) -> None:
    run.report.unlink(missing_ok=True)
    write_json(run.results, results)


def _write_report(run: RunFolder, experiment: Experiment, trained: _Trained, pictures: PictureScores) -> None:
    with _dispensable("The report", "The same command tries it again."):
        write_exhibits(run, trained.model, experiment.records, pictures, trained.corrections)
        report(run.path, run.report)


def _results(experiment: Experiment, trained: _Trained, pictures: PictureScores) -> dict[str, Any]:
    settings, what = experiment.settings, (experiment.dataset, experiment.split, experiment.scored)
    return {
        "method": settings.method,
        "video_model": None if settings.video.model == "none" else settings.video.model,
        "steps": experiment.method.steps,
        "seconds": trained.seconds,
        "precision": hardware.compute_dtype(settings.train.precision).name,
        "devices": jax.device_count(),
        "hosts": hosts.count(),
        "device_kind": jax.devices()[0].device_kind,
    } | score(trained.model, *what, video=settings.eval.video, watch=pictures.add)


def _estimate(experiment: Experiment, run: RunFolder) -> dict[str, Any]:
    """The scores of a run that has nothing to score on, or else the reason why it gets none."""
    settings, labeled = experiment.settings, experiment.records.labeled
    if reason := why_no_estimate(settings, labeled):
        return {"score_note": reason}
    terminal.say(
        f"The model is in {run.model}. A short extra fit without some labels now estimates its score."
    )
    fit = ExtraFit.of(settings, experiment.dataset, labeled)
    part = _run(Experiment.of(fit.settings, fit.dataset, fit.records), RunFolder(run.estimate), is_part=True)
    return fit.as_estimate(_stored_results(part))


@contextmanager
def _dispensable(what: str, cure: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Whatever went wrong, it must not cost a finished training.
        logging.getLogger(__name__).warning(
            f"{what} failed ({type(error).__name__}: {error}). The model is not affected. {cure}".strip()
        )


def _start(experiment: Experiment, run: RunFolder) -> tuple[Trainer, TrainState, Saved]:
    settings, dataset = experiment.settings, experiment.dataset

    def train_part(own: Settings, name: str) -> Path:
        return _run(
            Experiment.of(own, dataset, experiment.records), RunFolder(run.path / name), is_part=True
        ).path

    architecture, weights = (
        hosts.together(lambda: load_pretrained(settings.model, len(dataset.classes)))
        if settings.video.model == "none"
        else gather_parts(settings, dataset.classes, train_part)
    )
    trainer, window, scales = Trainer(experiment.method, architecture), None, Description.scales
    if isinstance(architecture, Architecture):  # A video model reads whole frames, at one scale.
        scales = settings.model.scales
        window = settings.model.window or (
            WINDOW_PATCHES * architecture.patch_size if architecture.is_transformer else None
        )
    description = Description(
        architecture,
        dataset.classes,
        dataset.name,
        dataset.resolution,
        settings.train.precision,
        settings.data.resize,
        window,
        dataset.white_level,
        scales,
        size=typical_size(experiment.records.labeled),
    )
    return trainer, trainer.initial_state(weights), Saved(0, 0.0, description, has_teacher=False)


def _resume(experiment: Experiment, checkpoints: Checkpoints) -> tuple[Trainer, TrainState, Saved]:
    """Needs no pretrained weights: the checkpoint describes its own architecture."""

    def read(step: int) -> tuple[Trainer, TrainState, Saved]:
        saved = checkpoints.about(step)
        trainer = Trainer(experiment.method, saved.description.architecture)
        return trainer, restore(trainer, checkpoints, step), saved

    return checkpoints.newest(read)


def _announce(experiment: Experiment, run: RunFolder, done: int) -> None:
    settings, records = experiment.settings, experiment.records
    what = f"{settings.method} with {settings.model.backbone}"
    terminal.say(
        f"{what if settings.video.model == 'none' else settings.video.model} on {experiment.dataset.name}: "
        f"{len(records.labeled)} labelled and {len(records.unlabeled)} unlabelled images, "
        f"{experiment.method.steps} steps, {hardware.compute_dtype(settings.train.precision)} "
        f"on {jax.device_count()} x {jax.devices()[0].device_kind}"
        + (f" in {hosts.count()} hosts." if hosts.count() > 1 else ".")
    )
    terminal.say(f"Resuming {run.path} after step {done}." if done else f"Writing to {run.path}.")
