"""PyTorch's sides that stay in one process."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.peers import ops
from benchmarks.peers.card import Card
from benchmarks.peers.card_tdc import CardTdc
from benchmarks.peers.method import Method
from benchmarks.peers.prototypes import Prototypes
from benchmarks.peers.step import Trainer
from benchmarks.peers.tdc import Tdc
from benchmarks.peers.unimatch import UniMatch
from benchmarks.speed import operations
from benchmarks.speed.case import Side
from benchmarks.speed.stand_ins import RESIDUAL_GAIN
from benchmarks.speed.steps import Workload
from carjax.config import Settings

PEERS: dict[str, type[Method]] = {"card": Card, "tdc": Tdc, "unimatch": UniMatch, "card_tdc": CardTdc}


class _OnDevice(Side):
    def __init__(self, name: str):
        self._device, self._tuned, self._compiled = ops.best_device(), name != "plain", name == "compiled"

    def finish(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()

    def facts(self) -> dict[str, Any]:
        facts = super().facts() | {"gpu": None}
        if self._device.type == "cuda":
            facts = {"gpu": torch.cuda.get_device_name(), "peak_bytes": torch.cuda.max_memory_allocated()}
        if not self._tuned:
            with FlopCounterMode(display=False) as counter:
                self.call()
            facts["operations"] = counter.get_total_flops()
        return facts | {"precision": "bfloat16" if self._tuned else "float32"}


class Step(_OnDevice):
    def __init__(self, name: str, settings: Settings):
        super().__init__(name)
        torch.manual_seed(settings.seed)
        workload = Workload(settings)
        method = PEERS[settings.method](settings, workload.classes, self._device, tuned=self._tuned)
        for block in method.student.backbone.modules():
            if hasattr(block, "downsample"):
                last_norm = [layer for layer in block.children() if isinstance(layer, nn.BatchNorm2d)][-1]
                nn.init.constant_(last_norm.weight, RESIDUAL_GAIN)
        self._trainer, self._batches = Trainer(method), workload.batches()
        if self._compiled:
            method.compile()

    def call(self) -> None:
        self._loss = self._trainer.step(next(self._batches))["loss"]

    def finish(self) -> None:
        super().finish()
        if not math.isfinite(self._loss):
            raise FloatingPointError("PyTorch's loss is not finite, so its times mean nothing.")

    def close(self) -> None:
        self._batches.close()


class Operation(_OnDevice):
    def __init__(self, name: str, operation: str, cells: tuple[int, ...]):
        super().__init__(name)
        x = {key: torch.from_numpy(array).to(self._device) for key, array in operations.arrays(cells).items()}
        features, others = (x[key].bfloat16() if self._tuned else x[key] for key in ("features", "others"))
        function: Callable[[], Tensor]
        if operation == "vote":
            attend, self._leaves = ops.fused_attention if self._tuned else ops.dense_attention, []
            voters = features, x["probabilities"], x["reliable"]
            function = partial(ops.vote, attend, features, *voters, **operations.VOTE)
        elif operation == "relation_loss":
            self._leaves = [features.requires_grad_()]
            function = partial(ops.relation_loss, features, x["labels"], **operations.RELATION)
        else:
            loss = Prototypes(*x["prototypes"].shape, operations.PROTOTYPE_SCALE, (-1, 1)).to(self._device)  # type: ignore[call-arg]
            loss.vectors.data, maps = (
                x["prototypes"],
                [y.mT.contiguous().requires_grad_() for y in (features, others)],
            )
            self._leaves = [*maps, *loss.parameters()]
            function = partial(loss, *maps, x["labels"], torch.ones(operations.CLASSES, device=self._device))
        self._function = torch.compile(function) if self._compiled else function

    def call(self) -> None:
        for leaf in self._leaves:
            leaf.grad = None
        self.result = self._function()
        if self._leaves:
            self.result.backward()
