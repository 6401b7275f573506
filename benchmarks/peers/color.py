"""TDC's colour distortion, made on the device for the whole batch at once. Values run from 0 to 255."""

import torch
from torch import Tensor


def distort_colors(images: Tensor, draws: Tensor | None = None) -> Tensor:
    """`draws` are uniform, `[2, 5, batch, 1, 1, 1]`: the amounts, and the coins that say which apply."""
    amounts, coins = torch.rand(2, 5, len(images), 1, 1, 1, device=images.device) if draws is None else draws
    heads = coins < 0.5
    brightness, contrast, saturation, hue, _ = (2 * amounts - 1) * heads
    contrast, contrast_first = 1 + contrast / 2, heads[4]
    images = (images + 32 * brightness).clamp_(0, 255)
    images.mul_(contrast.where(contrast_first, 1)).clamp_(max=255)
    images = _adjust_hsv(images, 1 + saturation / 2, 36 * hue)
    return images.mul_(contrast.where(~contrast_first, 1)).clamp_(max=255)


def _adjust_hsv(images: Tensor, saturation: Tensor, degrees: Tensor) -> Tensor:
    # Whole planes, since arithmetic across three interleaved channels does not vectorise.
    red, green, blue = images.contiguous().split(1, 1)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    others = torch.where(
        value == green, (blue - red).add_(chroma, alpha=2), (red - green).add_(chroma, alpha=4)
    )
    sixths = torch.where(value == red, green - blue, others).div_(chroma.clamp(min=1e-12)).add_(degrees / 60)
    # A channel is full within a sixth of a turn of its own hue, and lowest from two sixths on.
    opposite_hues = torch.arange(3, 9, 2, device=images.device)[:, None, None]
    distances = (sixths - opposite_hues).remainder_(6).sub_(3).abs_()
    return value - distances.sub_(1).clamp_(0, 1).mul_(value.minimum(chroma * saturation))
