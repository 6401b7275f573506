"""A whole experiment: check, train or resume, export, score and report."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from carjax import hardware, terminal
from carjax.config import Settings, choose
from carjax.formats import read_json, write_json
from carjax.inference.description import Description
from carjax.inference.model import Model
from carjax.inference.model_files import is_model, write_model
from carjax.methods import METHODS, Method
from carjax.networks.pretrained import load_pretrained
from carjax.networks.segmenter import BACKBONES
from carjax.training.checkpoints import Checkpoints, Saved
from carjax.training.loop import Loop, restore
from carjax.training.metrics_log import MetricsLog
from carjax.training.run_folder import RunFolder
from carjax.training.state import TrainState
from carjax.training.step import Trainer
from carjax.workflows.evaluate import score, warn_if_trained_on
from carjax.workflows.report import write_report
from data_pipelines.checks import check_partition
from data_pipelines.clips import Streams, training_clips
from data_pipelines.dataset import Dataset, Record, even_sample
from data_pipelines.errors import UserError
from data_pipelines.sources import open_dataset
from data_pipelines.splits import Partition, partition, select, training_on


def run_experiment(config: ConfigDict, workdir: str | Path) -> dict[str, Any]:
    """Trains, or resumes the run in `workdir`, and returns the content of its `results.json`."""
    hardware.use_compilation_cache()
    settings, run = Settings.of(config), RunFolder(workdir)
    choose(BACKBONES, "model.backbone", settings.model.backbone)
    dataset = training_on(open_dataset(settings.data.root, settings.data.name), settings.data.split)
    records = partition(dataset, settings.data.labeled, settings.data.fold)
    method, streams = _method_and_streams(_resolve(settings, records), dataset, records)
    settings = method.settings
    split, scored = _scored_records(settings, dataset, records)
    check_partition(records, scored)

    with run.claim(), Checkpoints(run.checkpoints, settings.checkpoint.keep) as checkpoints:
        if checkpoints.steps:
            run.check_same_experiment(settings, streams)
            if run.results.exists() and is_model(run.model):
                terminal.say(f"{run.path} is finished.")
                return read_json(run.results)
        elif is_model(run.model):
            raise UserError(f"{run.path} holds a finished model but no checkpoint. Choose another --workdir.")
        trainer, state, saved = _resume(method, checkpoints) if checkpoints.steps else _start(method, dataset)
        run.record(settings, streams)
        _announce(settings, dataset, records, run, saved.step)
        # A fault in scoring shows now, and not after the training.
        score(Model(saved.description, state.delivered), dataset, split, scored[: jax.device_count()])

        with MetricsLog(run.metrics, saved.step) as log:
            loop = Loop(trainer, streams, records.hidden, saved.description, checkpoints, log)
            state, seconds = loop.run(state, saved.step, saved.seconds)

        model = Model(saved.description, state.delivered)
        if not is_model(run.model):
            write_model(model, run.model)
        results = {
            "method": settings.method,
            "steps": settings.train.steps,
            "seconds": seconds,
            "precision": hardware.compute_dtype(settings.train.precision).name,
            "devices": jax.device_count(),
            "device_kind": jax.devices()[0].device_kind,
        } | score(model, dataset, split, scored)
        write_report(run, results, model, scored)
        # Last, since this file marks the run as finished.
        write_json(run.results, results)
    return read_json(run.results)


def _start(method: Method, dataset: Dataset) -> tuple[Trainer, TrainState, Saved]:
    architecture, weights = load_pretrained(method.settings.model, len(dataset.classes))
    precision, trainer = method.settings.train.precision, Trainer(method, architecture)
    description = Description(architecture, dataset.classes, dataset.name, dataset.resolution, precision)
    return trainer, trainer.initial_state(weights), Saved(0, 0.0, description, has_teacher=False)


def _resume(method: Method, checkpoints: Checkpoints) -> tuple[Trainer, TrainState, Saved]:
    """Needs no pretrained weights: the checkpoint describes its own architecture."""
    saved = checkpoints.about()
    trainer = Trainer(method, saved.description.architecture)
    return trainer, restore(trainer, checkpoints, saved.step), saved


def _resolve(settings: Settings, records: Partition) -> Settings:
    """Settles what depends on the data and on the devices."""
    train = settings.train
    if train.batch_size % jax.device_count():
        raise UserError(
            f"train.batch_size is {train.batch_size}. Make it a multiple of the {jax.device_count()} devices."
        )
    if settings.data.name == "scenes" and settings.data.root != Settings().data.root:
        logging.getLogger(__name__).warning(
            "data.name is scenes, which are generated, so data.root is not used."
        )
    if not train.steps:
        images = len(records.unlabeled or records.labeled)
        train = replace(train, steps=train.supervised_steps + -(-train.epochs * images // train.batch_size))
    return replace(settings, train=train)


def _method_and_streams(settings: Settings, dataset: Dataset, records: Partition) -> tuple[Method, Streams]:
    method = choose(METHODS, "method", settings.method)(settings, len(dataset.classes))
    needed = {name for stage in method.stages() for name in stage.streams}
    if "unlabeled" in needed and not records.unlabeled:
        logging.getLogger(__name__).warning(
            "Every image is labelled (data.labeled), so the method is `supervised`."
        )
        return _method_and_streams(replace(settings, method="supervised"), dataset, records)
    if not (last := method.stages()[-1]).steps:
        logging.getLogger(__name__).warning(
            f"train.supervised_steps leaves none of train.steps for {last.name}."
        )
    streams: Streams = {"labeled": records.labeled, "unlabeled": records.unlabeled}
    if "clips" in needed:
        data = settings.data
        clips = training_clips(dataset, frames=data.clip_frames, span=data.clip_span, max_gap=data.clip_gap)
        streams = {**streams, "clips": clips}
    return method, streams


def _scored_records(settings: Settings, dataset: Dataset, records: Partition) -> tuple[str, Sequence[Record]]:
    split = dataset.scored_split if settings.eval.split == "default" else settings.eval.split
    scored = select({**dataset.splits, "hidden": records.hidden}, split, "eval.split")
    warn_if_trained_on(dataset, split, scored)
    return split, even_sample(scored, settings.eval.limit or len(scored))


def _announce(settings: Settings, dataset: Dataset, records: Partition, run: RunFolder, done: int) -> None:
    dtype = hardware.compute_dtype(settings.train.precision)
    terminal.say(
        f"{settings.method} with {settings.model.backbone} on {dataset.name}: "
        f"{len(records.labeled)} labelled and {len(records.unlabeled)} unlabelled images, "
        f"{settings.train.steps} steps, {dtype} on {jax.device_count()} x {jax.devices()[0].device_kind}."
    )
    terminal.say(f"Resuming {run.path} after step {done}." if done else f"Writing to {run.path}.")
