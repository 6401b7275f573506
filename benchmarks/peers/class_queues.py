"""Class-balanced samples of pixels, and queues that keep them from step to step."""

from typing import NamedTuple

import torch
from torch import Tensor

from data_pipelines.dataset import IGNORE


class ClassQueues(NamedTuple):
    """Up to `size` values for each class, newest first."""

    values: Tensor
    counts: Tensor

    @classmethod
    def empty(cls, classes: int, size: int, *item: int, device: torch.device) -> "ClassQueues":
        counts = torch.zeros(classes, dtype=torch.long, device=device)
        return cls(torch.zeros(classes, size, *item, device=device), counts)

    @property
    def filled(self) -> Tensor:
        return self._indices(1) < self.counts[:, None]

    def push(self, new: "ClassQueues") -> "ClassQueues":
        slots, added = self._indices(1), new.counts[:, None]
        source = torch.where(slots < added, slots, slots - added + new.values.shape[1])
        values = torch.cat([new.values, self.values], 1)[self._indices(0)[:, None], source]
        return ClassQueues(values, (self.counts + new.counts).clamp(max=len(slots)))

    def flatten(self) -> tuple[Tensor, Tensor]:
        """All slots in one list, with their classes. An empty slot has class `IGNORE`."""
        labels = torch.where(self.filled, self._indices(0)[:, None], IGNORE)
        return self.values.flatten(0, 1), labels.flatten()

    def _indices(self, axis: int) -> Tensor:
        return torch.arange(self.values.shape[axis], device=self.values.device)


def sample_by_class(values: Tensor, labels: Tensor, *, classes: int, limit: int) -> ClassQueues:
    """Draws up to `limit` of each class from `[batch, pixels, ...]`, without replacement."""
    values, labels, device = values.flatten(0, 1), labels.flatten(), labels.device
    shuffled = torch.randperm(len(labels), device=device)
    grouped, order = labels[shuffled].sort(stable=True)
    starts = torch.searchsorted(grouped, torch.arange(classes + 1, device=device))
    draws = (starts[:-1, None] + torch.arange(limit, device=device)).clamp(max=len(labels) - 1)
    return ClassQueues(values[shuffled[order[draws]]], starts.diff().clamp(max=limit))
