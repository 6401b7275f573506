"""Attention, the vote, the losses, and moving between pixels and cells."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from data_pipelines.dataset import IGNORE

Attend = Callable[[Tensor, Tensor, Tensor, float, Tensor | None], Tensor]
"""Takes queries, keys, values, a scale, and a bias for each key."""


def dense_attention(
    queries: Tensor, keys: Tensor, values: Tensor, scale: float, bias: Tensor | None
) -> Tensor:
    queries = scale * queries
    logits = queries @ keys.mT if bias is None else torch.baddbmm(bias[:, None], queries, keys.mT)
    return logits.softmax(-1) @ values


def fused_attention(
    queries: Tensor, keys: Tensor, values: Tensor, scale: float, bias: Tensor | None
) -> Tensor:
    # Without a head axis, or with values narrower than the keys, PyTorch falls back to the dense form.
    width = values.shape[-1]
    if width < keys.shape[-1]:
        values = F.pad(values, (0, keys.shape[-1] - width))
    queries, keys, values = (x[:, None].to(queries.dtype) for x in (queries, keys, values))
    mask = None if bias is None else bias[:, None, None].to(queries.dtype)
    return F.scaled_dot_product_attention(queries, keys, values, mask, scale=scale)[:, 0, :, :width]


def resize(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Equals carjax's interpolation on sides of `n * stride + 1` pixels, and costs the same on others."""
    return maps if maps.shape[2:] == size else F.interpolate(maps, size, mode="bilinear", align_corners=True)


def upsample_tiles(maps: Tensor, stride: float, size: Sequence[int]) -> Tensor:
    """For cells that tile the image from its corner. The last ones may overhang it."""
    covered = [round(stride * count) for count in maps.shape[2:]]
    return F.interpolate(maps, covered, mode="bilinear")[..., : size[0], : size[1]]


def rows(maps: Tensor) -> Tensor:
    """`[b, c, h, w] -> [b, h * w, c]`."""
    return maps.flatten(2).mT


def at_cells(pixels: Tensor, stride: int, shape: Sequence[int], *, origin: int = 0) -> Tensor:
    """`[..., H, W] -> [..., h * w]`: the pixel at the centre of each cell. The first is `origin`."""
    y, x = (
        torch.arange(origin, count * stride, stride, device=pixels.device).clamp_(max=length - 1)
        for count, length in zip(shape, pixels.shape[-2:], strict=True)
    )
    return pixels[..., y[:, None], x].flatten(-2)


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """All zeros for `IGNORE`."""
    return (labels[..., None] == torch.arange(classes, device=labels.device)).float()


def count_classes(labels: Tensor, classes: int) -> Tensor:
    # Unlike `bincount`, this does not wait for a GPU. Values past the range, such as `IGNORE`, are left out.
    return labels.float().histc(classes, -0.5, classes - 0.5)


def cross_entropy(
    logits: Tensor,
    labels: Tensor,
    class_weights: Tensor,
    *,
    self_weighted: bool = False,
    counted: Tensor | None = None,
) -> Tensor:
    """The mean is over the pixels that have a label in `counted`, which by default is `labels`."""
    log_probabilities = logits.log_softmax(1)
    losses = F.nll_loss(log_probabilities, labels, class_weights, ignore_index=IGNORE, reduction="none")
    if self_weighted:
        losses = losses * log_probabilities.detach().amax(1).exp()
    counts = count_classes(labels if counted is None else counted, len(class_weights))
    return losses.sum() / (counts @ class_weights).clamp(min=1)


def relation_loss(embeddings: Tensor, labels: Tensor, *, classes: int, scale: float, margin: float) -> Tensor:
    """The products run in the precision of `embeddings`, and the sums in float32."""
    sizes = one_hot(labels, classes).sum(1)
    same_count = sizes.square().sum().clamp(min=1)
    different_count = (sizes * (sizes.sum(-1, keepdim=True) - sizes)).sum().clamp(min=1)
    known, same = labels != IGNORE, labels[:, :, None] == labels[:, None]
    weights = torch.where(same, known[..., None] / same_count, known[..., None] / different_count)
    units = F.normalize(embeddings, dim=-1)
    logits = torch.baddbmm(units.new_full((), -scale * margin), scale * units, units.mT).float()
    return F.binary_cross_entropy_with_logits(
        logits, same.float(), weights.mul_(known[:, None]), reduction="sum"
    )


def vote(
    attend: Attend,
    embeddings: Tensor,
    voter_embeddings: Tensor,
    voter_probabilities: Tensor,
    may_vote: Tensor,
    *,
    temperature: float = 1.0,
    balance: float = 0.0,
) -> Tensor:
    bias = torch.where(may_vote, 0, -1e30)
    if balance:
        labels = voter_probabilities.argmax(-1)
        sizes = torch.zeros_like(voter_probabilities[:, 0]).scatter_add_(1, labels, may_vote.float())
        bias -= balance * sizes.gather(1, labels).clamp(min=1).log()
    queries, keys = (F.normalize(x, dim=-1).contiguous() for x in (embeddings, voter_embeddings))
    return attend(queries, keys, voter_probabilities * may_vote[..., None], 1 / temperature, bias).float()


def best_device() -> torch.device:
    """Also sets PyTorch up for it. Call it first, so that PyTorch's threads inherit that."""
    torch.set_flush_denormal(True)  # XLA does too.
    torch.backends.cudnn.benchmark = True
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
