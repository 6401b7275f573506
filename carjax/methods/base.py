"""What a method is: networks, a memory, and stages with pure losses. It knows no files, devices or logs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from flax import nnx
from jaxtyping import Array

from carjax.config import OptimizerSettings, Settings
from carjax.networks.segmenter import Segmentation, Segmenter
from data_pipelines.errors import UserError

Crops: TypeAlias = dict[str, Array]
"""`image`, uint8 `[b, h, w, 3]`; `valid`, false on padding; and for labelled crops `mask`, `[b, h, w]`.

Clips and overlaps have an axis of frames after `b`; `docs/methods.md` lists each stream's arrays. With cached
features, `image` is `Encoded`, so a method changes it only through `carjax.ops.views`.
"""

Batch: TypeAlias = dict[str, Crops]
"""Crops from each of a stage's streams."""

Loss: TypeAlias = tuple[Array, dict[str, Array]]
"""The value to minimise, and scalars to log."""


@dataclass
class Context:
    """What a loss works with. It is rebuilt from the train state inside every step.

    Attributes:
        networks: The trained networks. Batch statistics that they update are kept.
        teacher: The moving average of `networks["segmenter"]`, in a stage that has one.
        memory: The method's own arrays. What a loss assigns here is there at the next step.
        step: Counted from 0 in each of `Method.stages`.
        rngs: Random keys, which depend only on the seed and the step.
        fine_tunes: Whether the stage does. The student then normalises as it will in prediction.
    """

    networks: nnx.Dict
    teacher: Segmenter | None
    memory: dict[str, Any]
    step: Array
    rngs: nnx.Rngs
    fine_tunes: bool = False

    @property
    def student(self) -> Segmenter:
        return self.networks["segmenter"]

    def segment(
        self, images: Array, perturb: Callable[[Array], Array] | None = None, *, network: str = "segmenter"
    ) -> Segmentation:
        """One training pass of the student, or of another segmenter."""
        return self.networks[network](images, train=not self.fine_tunes, rngs=self.rngs, perturb=perturb)

    def classify(self, features: Array) -> Array:
        """The logits that such a pass would give for these features."""
        return self.student.head.classify(features, train=not self.fine_tunes, rngs=self.rngs)


@dataclass(frozen=True)
class Stage:
    """Steps that share one loss. Each stage starts its own optimizer and learning-rate schedule.

    Attributes:
        streams: The crops that the loss needs: any of `labeled`, `unlabeled`, `clips`, `labeled_clips`,
            `overlaps` and `histories`.
        teacher_decay: If given, the stage keeps a teacher, which is then the model that it delivers.
            It may be a function of the step.
        pseudo_labels: Named label maps for unlabelled crops, to be scored against hidden masks.
        trained: A pattern that the paths of the weights to train start with. The others are frozen.
        optimizer: In place of the run's.
        fine_tunes: Whether it trains a frozen backbone too, on the crops that `fine_tune` asks for.
        first_step: Where `Context.step` starts, so that fine-tuning does not begin a loss's ramps again.
    """

    name: str
    steps: int
    streams: tuple[str, ...]
    loss: Callable[[Context, Batch], Loss]
    teacher_decay: float | Callable[[Array], Array] | None = None
    pseudo_labels: Callable[[Context, Crops], dict[str, Array]] | None = None
    trained: str = ""
    optimizer: OptimizerSettings | None = None
    fine_tunes: bool = False
    first_step: int = 0

    @property
    def reads_unlabeled_stills(self) -> bool:
        return not {"unlabeled", "overlaps"}.isdisjoint(self.streams)


class Method(ABC):
    clips_are_optional = False
    """Whether a dataset without video sets `data.clip_frames` to 1, rather than being refused."""

    def __init__(self, settings: Settings, classes: int):
        self.settings, self.classes = settings, classes

    @property
    def clip_frames(self) -> int:
        return self.settings.data.clip_frames

    def networks(self, new_segmenter: Callable[[], Segmenter], rngs: nnx.Rngs) -> dict[str, nnx.Module]:
        """All that is trained. `segmenter` is delivered, and each `Segmenter` gets pretrained weights."""
        return {"segmenter": new_segmenter()}

    def initial_memory(self, networks: nnx.Dict) -> dict[str, Any]:
        return {}

    @abstractmethod
    def stages(self) -> list[Stage]:
        """In order."""

    def schedule(self) -> list[Stage]:
        """The stages as they are run: the last gives up its final `fine_tune.steps` to a copy of itself."""
        tune, (*earlier, last) = self.settings.fine_tune, self.stages()
        if not tune.steps:
            return [*earlier, last]
        if tune.steps > last.steps:
            raise UserError(
                f"fine_tune.steps is {tune.steps}, but they are taken from the last stage, which has "
                f"{last.steps}. Lower it, or raise train.steps."
            )
        optimizer = replace(
            last.optimizer or self.settings.optimizer,
            learning_rate=tune.learning_rate,
            head_multiplier=tune.head_multiplier,
            helper_multiplier=tune.head_multiplier,
        )
        before = last.steps - tune.steps
        tuning = replace(last, name="fine-tuning", steps=tune.steps, optimizer=optimizer, fine_tunes=True)
        return [*earlier, replace(last, steps=before), replace(tuning, first_step=before)]

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages())
