"""The strong views of `carjax.ops.views`, made on the device for the whole batch at once."""

from typing import NamedTuple

import torch
from torch import Tensor

from data_pipelines.dataset import IGNORE

_BOX_DRAWS = 128


class Lesson(NamedTuple):
    images: Tensor
    labels: Tensor
    reliable_labels: Tensor

    def paste(self, region: Tensor, source: "Lesson") -> "Lesson":
        regions = region[:, None], region, region
        return Lesson(*(torch.where(*parts) for parts in zip(regions, source, self, strict=True)))


def jitter_colors(images: Tensor, strength: float) -> Tensor:
    images = images.float()
    if not strength:
        return images
    draws = torch.rand(len(images), 7, 1, 1, device=images.device)
    changes = (draws[:, :1] < 0.8) * strength * (2 * draws[:, 1:] - 1)
    brightness, contrast, saturation = (1 + changes[:, :3]).chunk(3, 1)
    images = images * (brightness * (1 + changes[:, 3:] / 4))
    mean = images.mean((1, 2, 3), keepdim=True)
    images = (images - mean).mul_(contrast).add_(mean)
    grey = images.mean(1, keepdim=True)
    return (images - grey).mul_(saturation).add_(grey).clamp_(0, 255)


def unimatch_boxes(labels: Tensor, draws: Tensor | None = None) -> Tensor:
    """`draws` are uniform, `[5, batch, tries]`. Trying many boxes at once needs no loop on the host."""
    if draws is None:
        draws = torch.rand(5, len(labels), _BOX_DRAWS, device=labels.device)
    area, coin, aspect, top, left = draws
    area, aspect = 0.02 + 0.38 * area[:, :1], 0.3 + (1 / 0.3 - 0.3) * aspect
    height, width = (area * aspect).sqrt(), (area / aspect).sqrt()
    first_fit = ((top + height).maximum(left + width) <= 1).int().argmax(1, keepdim=True)
    # A box that its coin rejects has no height.
    return _boxes(labels, *(x.gather(1, first_fit) for x in (top, left, height * (coin[:, :1] < 0.5), width)))


def _boxes(labels: Tensor, top: Tensor, left: Tensor, height: Tensor, width: Tensor) -> Tensor:
    def span(length: int, start: Tensor, share: Tensor) -> Tensor:
        centres = (torch.arange(length, device=labels.device) + 0.5) / length
        return (centres >= start) & (centres < start + share)

    return span(labels.shape[1], top, height)[:, :, None] & span(labels.shape[2], left, width)[:, None]


def complementary_masks(batch: int, width: int, device: torch.device) -> Tensor:
    """`[2, batch, width]`: each view doubles the channels that the other drops, in half of the images."""
    signs = (torch.rand(batch, width, device=device) < 0.5) * 2.0 - 1
    changes = signs * (torch.rand(batch, device=device).argsort()[:, None] >= batch // 2)
    return torch.stack([1 + changes, 1 - changes])


def random_classes(labels: Tensor) -> Tensor:
    chosen = torch.rand(len(labels), IGNORE + 1, device=labels.device) < 0.5
    return chosen.gather(1, labels.flatten(1)).view_as(labels) & (labels != IGNORE)
