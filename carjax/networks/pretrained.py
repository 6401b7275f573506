"""From the `model` settings to an architecture and the weights that it starts with."""

import logging
from pathlib import Path

from carjax.config import ModelSettings
from carjax.networks.segmenter import BACKBONES, PREPROCESSING, Architecture, Segmenter
from carjax.networks.variables import Blueprint
from carjax.networks.weight_files import Tensors, read_tensors
from carjax.networks.weight_import import import_dinov2, import_flownet, import_weights, layout_of
from carjax.schema import choose
from data_pipelines.errors import UserError


def load_pretrained(settings: ModelSettings, classes: int) -> tuple[Architecture, Tensors]:
    """The weights decide the settings that are `auto`, since they work only as they were trained."""
    backbone = choose(BACKBONES, "model.backbone", settings.backbone)
    source = backbone.default_weights if settings.weights == "default" else settings.weights
    tensors = None if source == "none" else read_tensors(source)
    layout = layout_of(tensors or {})
    preprocessing = "caffe_rgb" if layout == "caffe" else "imagenet"
    architecture = Architecture(
        settings.backbone,
        classes,
        head=settings.head,
        head_relu=settings.head_relu,
        output_stride=settings.output_stride,
        layout=layout if settings.layout == "auto" else settings.layout,
        patch_size=settings.patch_size,
        dropout=settings.dropout,
        frozen=settings.frozen,
        aspp_branches=settings.aspp_branches,
        preprocessing=PREPROCESSING[
            preprocessing if settings.preprocessing == "auto" else settings.preprocessing
        ],
    )
    if tensors is None:
        return architecture, {}
    shapes = Blueprint(lambda rngs: Segmenter(architecture, rngs=rngs)).shapes
    return architecture, (import_dinov2 if architecture.is_transformer else import_weights)(
        tensors, shapes, source
    )


def load_flow(source: str) -> Tensors:
    """The weights that the setting `video.flow` names, by their paths in the flow network."""
    if source == "untrained":
        logging.getLogger(__name__).warning("video.flow is untrained, so FlowNetS starts knowing no motion.")
    if source in ("dis", "untrained"):
        return {}
    if not Path(source).expanduser().is_file():
        raise UserError(
            f"video.flow is {source!r}, and there is no such file. Give one, or dis or untrained."
        )
    return import_flownet(read_tensors(source, "video.flow"), source)
