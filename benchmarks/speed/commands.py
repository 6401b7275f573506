"""Whole commands, from the start of Python to the last file, and the start of a training run."""

from collections.abc import Set
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy

import carjax
from benchmarks.peers.predict import tiles
from benchmarks.speed import stand_ins, steps
from benchmarks.speed.case import Case, Recipe, Request
from benchmarks.speed.stand_ins import Size
from carjax.inference.description import Description
from carjax.inference.model import Model, network_blueprint
from carjax.inference.model_files import write_model
from carjax.networks.dinov2 import WINDOW_PATCHES
from carjax.networks.segmenter import Architecture
from carjax.networks.weight_import import pytorch_name
from carjax.workflows.presets import PRESETS, patch_size_for

_COMMAND = "benchmarks.speed.command_sides:Command"
_TYPICAL = (400, 400)


def one_picture(request: Request) -> Case:
    return _pictures(request, [(375, 500)], transformer=request.is_large)


def many_pictures(request: Request) -> Case:
    sizes = stand_ins.mixed_sizes(1000 if request.is_large else 20)
    return _pictures(request, sizes, transformer=not request.is_large)


def huge_picture(request: Request) -> Case:
    return _pictures(
        request, [(4000, 6000) if request.is_large else (1080, 1920)], transformer=not request.is_large
    )


def video(request: Request) -> Case:
    """The peers cannot steady their masks, so carjax does not either."""
    size, frames = ((480, 854), 40) if request.is_large else ((270, 480), 100)
    path = stand_ins.write_video(request.scratch / "video.mp4", size, frames)
    words = [str(path), "--out", "{out}"]
    network, recipes = _recipes(request, size, request.is_large, ("predict", *words, "--no-steady"), words)
    return Case(f"{network}, {frames} frames of {size[0]}x{size[1]}", recipes, frames)


def evaluation(request: Request) -> Case:
    data, count = request.scratch / "data", 30 if request.is_large else 100
    images = stand_ins.write_pictures(data, [_TYPICAL] * count, masks=True)
    theirs = [str(images), "--masks", str(data / "masks")]
    network, recipes = _recipes(request, _TYPICAL, request.is_large, ("evaluate", str(data)), theirs)
    return Case(f"{network}, {count} pictures", recipes, count)


def _pictures(request: Request, sizes: list[Size], *, transformer: bool) -> Case:
    words = [str(stand_ins.write_pictures(request.scratch, sizes)), "--out", "{out}"]
    size = _TYPICAL if sizes[1:] else sizes[0]
    network, recipes = _recipes(request, size, transformer, ("predict", *words), words)
    about = f"{len(sizes):,} pictures of mixed sizes" if sizes[1:] else f"{size[0]}x{size[1]}"
    return Case(f"{network}, {about}", recipes, len(sizes))


def _recipes(
    request: Request, size: Size, transformer: bool, ours: tuple[str, ...], theirs: list[str]
) -> tuple[str, dict[str, Recipe]]:
    """All sides have the same weights: those of `quick`'s network, or of `card_camvid_small.py`'s."""
    classes = stand_ins.generated().classes
    architecture, window = Architecture("resnet18", len(classes), output_stride=16), None
    if transformer:
        patch = patch_size_for(PRESETS["quick"], size)
        architecture = Architecture("dinov2_small", len(classes), "light", patch_size=patch)
        window = WINDOW_PATCHES * patch
    description = Description(architecture, classes, "folder", "full", "auto", window=window)
    write_for_all(description, folder := request.scratch / "model", size, request.sides)
    peer = "benchmarks.peers.predict"
    recipes = {"carjax": Recipe(_COMMAND, ("carjax", ours[0], str(folder), *ours[1:]))}
    recipes |= {
        x: Recipe(_COMMAND, (peer, x, str(folder), *theirs), first_is_typical=True)
        for x in ("plain", "tuned", "onnxruntime")
    }
    return architecture.backbone, recipes


def write_for_all(description: Description, folder: Path, size: Size, sides: Set[str]) -> None:
    """A model with random weights, and beside it the files of the peers that run."""
    shapes = network_blueprint(description).shapes
    write_model(model := Model(description, shapes.filled_from(stand_ins.weights(shapes))), folder)
    if sides & {"plain", "tuned"}:
        import torch

        from benchmarks.peers.weights import as_state_dict

        torch.save(as_state_dict(model.variables, "segmenter"), folder / "model.pt")
    if "onnxruntime" in sides:
        tile = [span.stop - span.start for span in tiles(size, description.window)[0]]
        carjax.export(folder, folder / "model.onnx", format="onnx", size=tile)


def first_step(request: Request) -> Case:
    """`card_voc.py` with ResNet-101 or ResNet-18, in its self-training stage from the first step."""
    changes = {} if request.is_large else {"model.backbone": "resnet18"}
    settings = steps.settings_for("card", request._replace(changes=changes | dict(request.changes)))
    description = Description(
        Architecture(settings.model.backbone, 1), stand_ins.generated().classes, "", "", "auto"
    )
    tensors = {
        pytorch_name(path): np.ascontiguousarray(x.transpose(3, 2, 0, 1) if x.ndim == 4 else x)
        for path, x in stand_ins.weights(network_blueprint(description).shapes).items()
        if path.startswith("backbone/")
    }
    safetensors.numpy.save_file(tensors, weights := request.scratch / "weights.safetensors")
    settings = replace(settings, model=replace(settings.model, weights=str(weights)))
    return Case(
        steps.describe(settings), {"carjax": Recipe("benchmarks.speed.command_sides:FirstStep", (settings,))}
    )
