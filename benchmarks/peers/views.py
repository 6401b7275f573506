"""The strong views of `carjax.ops.views`, made on the device for the whole batch at once."""

import torch
from torch import Tensor

from data_pipelines.dataset import IGNORE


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


def random_boxes(labels: Tensor) -> Tensor:
    batch, height, width = labels.shape
    area, aspect, top, left = torch.rand(4, batch, 1, device=labels.device)
    area, aspect = 0.2 + 0.3 * area, torch.exp2(2 * aspect - 1)

    def span(length: int, share: Tensor, position: Tensor) -> Tensor:
        centres, start = (torch.arange(length, device=labels.device) + 0.5) / length, position * (1 - share)
        return (centres >= start) & (centres < start + share)

    rows, columns = span(height, (area * aspect).sqrt(), top), span(width, (area / aspect).sqrt(), left)
    return rows[:, :, None] & columns[:, None]


def random_classes(labels: Tensor) -> Tensor:
    chosen = torch.rand(len(labels), IGNORE + 1, device=labels.device) < 0.5
    return chosen.gather(1, labels.flatten(1)).view_as(labels) & (labels != IGNORE)
