"""Stage one of a video model: its segmenters, each trained as a run of its own or given ready."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from carjax.config import Settings, VideoSettings
from carjax.networks.pretrained import load_flow, load_pretrained
from carjax.networks.propagation import VideoArchitecture
from carjax.networks.segmenter import Architecture
from carjax.networks.weight_files import Tensors
from carjax.workflows.load import load
from data_pipelines.dataset import Classes
from data_pipelines.errors import UserError, some_of


def gather_parts(
    settings: Settings, classes: Classes, train: Callable[[Settings, str], Path]
) -> tuple[VideoArchitecture, Tensors]:
    """The video model and the weights that it starts with. `train(settings, name)` returns a run's folder.

    All files that the settings name are read first, so that a wrong path shows before hours of training.
    """
    video, alone = settings.video, replace(settings, video=VideoSettings())
    wanted = {"key": (video.key_model, alone)}
    if video.model == "accel":
        light = replace(settings.model, backbone=video.update_backbone, weights=video.update_weights)
        if not video.update_model:
            load_pretrained(light, len(classes))
        wanted["update"] = video.update_model, replace(alone, model=light)
    weights = {f"flow/{path}": x for path, x in load_flow(video.flow).items()}
    architectures = {}
    for name, (given, own_settings) in sorted(wanted.items(), key=lambda item: not item[1][0]):
        architectures[name], arrays = _segmenter(given or train(own_settings, name), name, classes)
        weights |= {f"{name}/{path}": x for path, x in arrays.items()}
    flow = "dis" if video.flow == "dis" else "flownet"
    architecture = VideoArchitecture(
        video.model, architectures["key"], architectures.get("update"), flow, video.key_interval
    )
    return architecture, weights


def _segmenter(source: str | Path, name: str, classes: Classes) -> tuple[Architecture, Tensors]:
    model, setting = load(source), f"{source} (video.{name}_model)"
    if not isinstance(architecture := model.description.architecture, Architecture):
        raise UserError(f"{setting} is a video model. Give a model of single frames.")
    if model.description.resize < 1:
        raise UserError(
            f"{setting} shrinks its pictures. Give a model that was trained with data.resize at 1."
        )
    if model.classes.names != classes.names:
        raise UserError(
            f"{setting} predicts {some_of(model.classes.names)}, but the data has {some_of(classes.names)}. "
            "Give a model that was trained on these classes."
        )
    return architecture, {path: np.asarray(x) for path, x in model.variables.arrays.items()}
