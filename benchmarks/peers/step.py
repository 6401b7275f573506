"""The step around the loss: the transfer, the optimizer and the teacher's average."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.peers.card import Card, Metrics


class Trainer:
    def __init__(self, method: Card):
        self.method, self.done = method, 0
        self.optimizer = _make_optimizer(method)
        factors: list[Callable[[int], float]] = [
            partial(self._rate_factor, group["lr"]) for group in self.optimizer.param_groups
        ]
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, factors)
        self._student, self._teacher = _averaged(method.student), _averaged(method.teacher)
        method.teacher.load_state_dict(method.student.state_dict())

    def step(self, batch: Mapping[str, Mapping[str, np.ndarray]]) -> Metrics:
        on_device = {name: {key: self._send(x) for key, x in crops.items()} for name, crops in batch.items()}
        metrics = self.method.self_training_loss(on_device, self.done)
        metrics["loss"].backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.schedule.step()
        self._update_teacher()
        self.done += 1
        return {name: value.detach() for name, value in metrics.items()}

    def _send(self, array: np.ndarray) -> Tensor:
        x, device = torch.from_numpy(array), self.method.device
        if device.type == "cuda":
            x = x.pin_memory().to(device, non_blocking=True)
        return x.permute(0, 3, 1, 2).contiguous(memory_format=self.method.layout) if x.ndim == 4 else x

    def _rate_factor(self, first_rate: float, step: int) -> float:
        train, ramp_steps = self.method.settings.train, self.method.settings.optimizer.ramp_steps
        ramp = min((step + 1) / max(ramp_steps, 1), 1)
        final = min(self.method.settings.optimizer.final_learning_rate / first_rate, 1)
        remaining = max(1 - step / (train.steps - train.supervised_steps), 0) ** 0.9
        return ramp * (final + (1 - final) * remaining)

    def _update_teacher(self) -> None:
        share = 1 - self.method.settings.self_training.teacher_decay
        if self.method.tuned:
            torch._foreach_lerp_(self._teacher, self._student, share)
        else:
            for average, value in zip(self._teacher, self._student, strict=True):
                average.lerp_(value, share)


def _averaged(network: nn.Module) -> list[Tensor]:
    """Weights and statistics, without the counters of batches."""
    return [x for x in network.state_dict().values() if x.is_floating_point()]


def _make_optimizer(method: Card) -> torch.optim.Optimizer:
    settings, student = method.settings.optimizer, method.student
    for layer in student.backbone.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.requires_grad_(settings.train_norms)
    parts = [
        (student.backbone, 1.0),
        (student.head, settings.head_multiplier),
        (method.relation, settings.helper_multiplier),
    ]
    groups = [
        {"params": [x for x in part.parameters() if x.requires_grad], "lr": settings.learning_rate * factor}
        for part, factor in parts
    ]
    # `False` would also switch off the default, which on a GPU is the multi-tensor form.
    fused = method.tuned or None
    if settings.name == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=settings.weight_decay, fused=fused)
    return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=fused)
