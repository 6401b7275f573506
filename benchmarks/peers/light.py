"""DINOv2 with the light head of the presets."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.peers.dinov2 import DINOv2
from benchmarks.peers.networks import Segmentation, Segmenter
from benchmarks.peers.ops import resize
from benchmarks.peers.resnet import conv
from carjax.config import ModelSettings

STRIDE, WIDTH = 4, 48
_PROJECTED, _CONTEXT, _BRANCH = 192, 128, 32


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    layers = {
        "conv": conv(inputs, outputs, 3, stride),
        "norm": nn.BatchNorm2d(outputs),
        "relu": nn.ReLU(True),
    }
    return nn.Sequential(OrderedDict(layers))


class _Head(nn.Module):
    def __init__(self, backbone: DINOv2, classes: int):
        super().__init__()
        self.split_stride = backbone.strides[-1] / 2
        self.project = nn.ModuleList(conv(inputs, _PROJECTED) for inputs in backbone.widths)
        self.norm, self.context = nn.BatchNorm2d(_PROJECTED), _block(_PROJECTED, _CONTEXT)
        self.split = nn.ConvTranspose2d(_CONTEXT, _BRANCH, 2, 2, bias=False)
        self.stem, self.detail = _block(3, _BRANCH // 2, 2), _block(_BRANCH // 2, _BRANCH, 2)
        self.fuse, self.classifier = _block(2 * _BRANCH, WIDTH), nn.Conv2d(WIDTH, classes, 1)
        nn.init.normal_(self.classifier.weight, std=0.01)

    def forward(self, levels: list[Tensor], images: Tensor) -> Tensor:
        first, *others = (project(x) for project, x in zip(self.project, levels, strict=True))
        semantic = self.split(self.context(self.norm(sum(others, first)).relu_()))
        detail = self.detail(self.stem(images))
        semantic = torch.einsum(
            "Hh,bhWc->bHWc",
            self._weights(semantic, detail, 2),
            self._weights(semantic, detail, 3) @ semantic.permute(0, 2, 3, 1),
        )
        layout = torch.contiguous_format if detail.is_contiguous() else torch.channels_last
        return self.fuse(
            torch.cat([semantic.permute(0, 3, 1, 2).contiguous(memory_format=layout), detail], 1)
        )

    def _weights(self, source: Tensor, target: Tensor, axis: int) -> Tensor:
        """Of a bilinear interpolation between two grids that no form of `interpolate` relates."""
        cells, centres = (torch.arange(x.shape[axis], device=x.device) for x in (source, target))
        positions = ((STRIDE * centres + 0.5) / self.split_stride - 0.5).clamp(0, len(cells) - 1)
        return (1 - (positions[:, None] - cells).abs()).relu()


class Light(Segmenter):
    def __init__(self, settings: ModelSettings, classes: int, *, fused: bool):
        backbone = DINOv2(settings.backbone, settings.patch_size, fused=fused)
        super().__init__(backbone)
        self.head: _Head = _Head(backbone, classes)
        self.dropout = nn.Dropout2d(settings.dropout)

    def forward(self, images: Tensor) -> Segmentation:
        images = self.normalize(images)
        levels = self.backbone(images)
        features = self.head([self.dropout(level) for level in levels], images)
        # One more cell, since the last pixels lie past the last centre.
        cells = F.pad(self.head.classifier(features).float().contiguous(), (0, 1, 0, 1), mode="replicate")
        logits = resize(cells, [STRIDE * count + 1 for count in features.shape[2:]])
        return Segmentation(levels, features, logits[..., : images.shape[2], : images.shape[3]])
