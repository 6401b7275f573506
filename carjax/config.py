"""Every setting, once, with its default and its meaning.

Config files and flags edit the `ConfigDict` from `default_config`. `Settings.of` checks it and freezes it.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ml_collections import ConfigDict, FieldReference

from carjax.schema import (
    NOT_NEGATIVE,
    POSITIVE,
    RANGE,
    SCALES,
    SIZE,
    Rule,
    between,
    build,
    one_of,
    setting,
    walk,
)
from data_pipelines.errors import UserError

OPTIMIZER = one_of("adamw", "sgd")
SCHEDULE = one_of("poly", "slow_start", "halfway")


@dataclass(frozen=True)
class DataSettings:
    name: str = setting(
        "auto",
        "Your own `folder`, `voc`, `cityscapes`, `cityscapes_full`, `camvid`, `oxford_iiit_pet`, `scenes`, "
        "or `auto` by layout.",
    )
    root: str = setting("data", "Where the data lies.")
    split: str = setting(
        "default", "What is trained on: the dataset's `default`, a split, or a slice such as `val[:40]`."
    )
    labeled: str = setting(
        "all", "The masks that may be used: `all`, a count, a share (`1/30`) or a list file."
    )
    fold: int = setting(0, "Seeds the draw of a count or a share.", NOT_NEGATIVE)
    resize: float = setting(
        1.0, "Pictures are shrunk by this factor, in training and in prediction.", between(0.01, 1)
    )
    crop: tuple[int, int] = setting((321, 321), "The training crop.", SIZE)
    scales: tuple[float, float] = setting((0.75, 1.5), "Images are rescaled within this range first.", RANGE)
    max_class_share: float = setting(
        1.0, "Below 1, a labelled crop is redrawn until no class covers this share.", between(0, 1)
    )
    clip_frames: int = setting(5, "Frames in a clip (TDC's `T`).", POSITIVE)
    clip_span: int = setting(30, "A clip is drawn from this many frames of its video.", POSITIVE)
    clip_gap: int = setting(30, "A clip never crosses a larger gap in frame numbers.", POSITIVE)
    color_jitter: float = setting(0.4, "Strength of the colour changes that the student sees.", between(0, 1))


@dataclass(frozen=True)
class ModelSettings:
    backbone: str = setting(
        "resnet101", "`resnet18`, `resnet50`, `resnet101`, `dinov2_small`, `dinov2_base` or `dinov2_large`."
    )
    weights: str = setting("default", "The backbone's `default`, a Hugging Face name, a file, or `none`.")
    head: str = setting(
        "deeplabv2",
        "What turns the backbone's levels into logits.",
        one_of("deeplabv2", "pspnet", "dpt", "light"),
    )
    head_relu: bool = setting(True, "Whether PSPNet's head has ReLUs. TDC's has none.")
    output_stride: int = setting(8, "Past this stride a ResNet dilates instead.", one_of(4, 8, 16))
    patch_size: int = setting(
        14, "Pixels along a DINOv2 patch. Below its own 14, it sees a magnified picture.", between(2, 32)
    )
    frozen: bool = setting(False, "Whether the backbone keeps its first weights and statistics.")
    dropout: float = setting(
        0.0, "The share of the levels' channels that the head lacks in training.", between(0, 0.9)
    )
    window: int = setting(
        0,
        "Larger pictures are predicted in windows of this side. 0 is 64 patches, or none for a ResNet.",
        Rule("0, or 32 or more", lambda value: value == 0 or value >= 32),
    )
    scales: tuple[float, ...] = setting((1.0,), "Predictions are averaged over these scales.", SCALES)
    aspp_branches: int = setting(2, "How many of the rates 6, 12, 18 and 24 DeepLabv2 sums.", between(1, 4))
    layout: str = setting(
        "auto",
        "ResNet's stem, strides and dilations. `auto` follows the weights.",
        one_of("auto", "torchvision", "deep_stem", "caffe"),
    )
    preprocessing: str = setting(
        "auto",
        "How pixels are normalised. `auto` is `caffe_rgb` for the COCO file and `imagenet` otherwise.",
        one_of("auto", "imagenet", "caffe_rgb", "caffe_bgr"),
    )


@dataclass(frozen=True)
class TrainSettings:
    steps: int = setting(
        0, "All steps. At 0, `train.supervised_steps` and then `train.epochs`.", NOT_NEGATIVE
    )
    supervised_steps: int = setting(10_000, "How many steps come first, on labels alone.", NOT_NEGATIVE)
    epochs: int = setting(40, "Passes over the unlabelled images, if `train.steps` is 0.", POSITIVE)
    batch_size: int = setting(
        8, "Labelled images per step, and as many unlabelled images or clips, over all devices.", POSITIVE
    )
    labeled_weight: float = setting(
        1.0,
        "Weight of the labelled loss after the labels-only steps. At 0 that pass is not run.",
        NOT_NEGATIVE,
    )
    class_balance: float = setting(
        0.5,
        "A class's loss is weighted by its share of the labelled pixels to minus this power.",
        between(0, 1),
    )
    precision: str = setting(
        "auto",
        "Of products and activations; weights stay float32. `auto` is bfloat16 where the hardware has it.",
        one_of("auto", "float32", "bfloat16"),
    )
    fsdp: bool = setting(False, "Whether weights, teacher and optimizer state are divided among the devices.")
    rematerialize: bool = setting(
        False, "Whether the backward pass computes the networks' activations again, to save memory."
    )
    micro_batches: int = setting(
        1, "A batch is taken in this many parts, one after another, and their gradients averaged.", POSITIVE
    )
    log_every: int = setting(50, "Steps between lines of `metrics.jsonl`.", POSITIVE)


@dataclass(frozen=True)
class OptimizerSettings:
    name: str = setting("adamw", "SGD has momentum 0.9.", OPTIMIZER)
    learning_rate: float = setting(1e-4, "The backbone's.", POSITIVE)
    schedule: str = setting(
        "poly",
        "In each stage the rate falls as `(1 - t/T)^0.9`, or is a tenth for the first fortieth "
        "(`slow_start`) or for the second half (`halfway`).",
        SCHEDULE,
    )
    final_learning_rate: float = setting(0.0, "Where the rate of every part ends.", NOT_NEGATIVE)
    head_multiplier: float = setting(2.0, "Multiplies the rate of the segmenter's head.", POSITIVE)
    helper_multiplier: float = setting(
        10.0, "Multiplies the rate of helper networks, such as CARNet.", POSITIVE
    )
    ramp_steps: int = setting(20, "The rate rises linearly over a stage's first steps.", NOT_NEGATIVE)
    weight_decay: float = setting(0.01, "Decoupled for AdamW; added to the gradient for SGD.", NOT_NEGATIVE)
    train_norms: bool = setting(True, "Whether the backbone's batch-norm scales and shifts learn.")


@dataclass(frozen=True)
class SelfTrainingSettings:
    teacher_decay: float = setting(0.99, "The teacher is the student's moving average.", between(0, 1))
    weighted_loss: bool = setting(True, "Weights a pseudo label by the student's confidence (Eq. 15 and 16).")
    balanced_loss: bool = setting(
        True, "Whether pseudo labels also get the weights of `train.class_balance`. CPS's never do."
    )
    unbias: float = setting(
        0.0,
        "Divides the teacher's probabilities by the class weights to this power, which undoes their pull.",
        between(0, 1),
    )
    mix: str = setting(
        "classmix",
        "What is pasted into each unlabelled crop from the next: half its classes, or nothing.",
        one_of("classmix", "none"),
    )
    paste_labeled: bool = setting(
        True, "Pastes half the classes of a labelled crop into each unlabelled one."
    )


@dataclass(frozen=True)
class CardSettings:
    relation: str = setting("carnet", "Whose cosines relate pixels.", one_of("carnet", "encoder"))
    width: int = setting(128, "CARNet's channels, for each level and in its output.", POSITIVE)
    train_encoder: bool = setting(True, "Whether the relation loss also trains the segmenter's backbone.")
    pairs: str = setting(
        "balanced",
        "What CARNet learns from: a class-`balanced` sample of the batch, or all pairs in each `image`.",
        one_of("balanced", "image"),
    )
    relation_scale: float = setting(10.0, "The sigmoid of Eq. 4 reads `scale * (cosine - margin)`.", POSITIVE)
    relation_margin: float = setting(0.5, "See `card.relation_scale`.", between(-1, 1))
    noisy_percentile: int = setting(
        60, "Labels below it in their class are corrected (`b` in Eq. 7).", one_of(*range(0, 101, 10))
    )
    progressive: bool = setting(False, "Whether that percentile rises from 10 over the stage (Eq. 7).")
    reliable_percentile: int = setting(50, "Labels above it vote and teach CARNet (Eq. 5).", between(0, 100))
    vote: str = setting(
        "balanced",
        "`printed` is Eq. 10 and 11 exactly, and ignores the next three settings and the labelled voters.",
        one_of("balanced", "printed"),
    )
    vote_temperature: float = setting(0.1, "Divides the cosines in Eq. 10.", POSITIVE)
    vote_balance: float = setting(
        1.0, "Divides a voter's weight by its class's size to this power.", between(0, 1)
    )
    vote_weight: float = setting(2.0, "Multiplies the sum in Eq. 11.", NOT_NEGATIVE)
    keep_borders: bool = setting(
        False, "Whether a pixel's own class gets its best vote in the cells around, so that no border moves."
    )
    labeled_voters: int = setting(
        128, "Recent labelled pixels of each class that vote in every image.", NOT_NEGATIVE
    )


@dataclass(frozen=True)
class TdcSettings:
    weight: float = setting(0.2, "Of the unlabelled loss (lambda in TDC Eq. 7).", NOT_NEGATIVE)
    ramp_steps: int = setting(4000, "That weight rises over this many steps.", NOT_NEGATIVE)
    context: str = setting(
        "both", "Which neighbouring frames give context prototypes.", one_of("both", "previous", "none")
    )
    teacher: bool = setting(
        False,
        "Whether a teacher labels the clips and the student's view is mixed, as `self_training` says.",
    )
    initial_scale: float = setting(1.0, "Where the two learned scales of TDC Eq. 10 start.", POSITIVE)


@dataclass(frozen=True)
class UniMatchSettings:
    threshold: float = setting(0.95, "The confidence from which a pseudo label counts.", between(0, 1))
    hard_pixels: int = setting(
        0, "Above 0, the labelled loss is OHEM, with at least this many pixels an image.", NOT_NEGATIVE
    )


@dataclass(frozen=True)
class IfrSettings:
    labeled_weight: float = setting(1e-2, "Of rebuilding a labelled frame from another.", NOT_NEGATIVE)
    unlabeled_weight: float = setting(1e-3, "Of rebuilding an unlabelled one.", NOT_NEGATIVE)
    ramp_steps: int = setting(4000, "Both weights rise over this many steps.", NOT_NEGATIVE)


@dataclass(frozen=True)
class CpsSettings:
    weight: float = setting(1.5, "Of the other network's labels. CPS has 6 on Cityscapes.", NOT_NEGATIVE)
    cutmix: bool = setting(False, "Whether only unlabelled images get those, after CutMix.")


@dataclass(frozen=True)
class CctSettings:
    weight: float = setting(
        30.0, "Of the decoders' disagreement. It rises over a tenth of the stage.", NOT_NEGATIVE
    )


@dataclass(frozen=True)
class CacSettings:
    weight: float = setting(0.1, "Of the contrastive loss, after a sixteenth of all steps.", NOT_NEGATIVE)
    threshold: float = setting(0.75, "The confidence above which a crop teaches the other.", between(0, 1))
    negatives: int = setting(12_800, "How many features of the batch are drawn as negatives.", POSITIVE)


@dataclass(frozen=True)
class CacheSettings:
    enabled: bool = setting(
        False, "Whether a frozen DINOv2 encodes a fixed set of views once, for all steps."
    )
    view: tuple[int, int] = setting((448, 448), "The size of those views, from which crops are cut.", SIZE)
    labeled_views: int = setting(
        96, "How many show labelled pictures, unless there are more of those.", POSITIVE
    )
    unlabeled_views: int = setting(160, "How many show unlabelled pictures or frames, at most.", POSITIVE)


@dataclass(frozen=True)
class FineTuneSettings:
    steps: int = setting(
        0,
        "In this many steps at the end of the last stage, a `model.frozen` backbone learns too.",
        NOT_NEGATIVE,
    )
    crop: tuple[int, int] = setting((321, 321), "For those steps, which use no cache.", SIZE)
    batch_size: int = setting(2, "For those steps, as `train.batch_size`.", POSITIVE)
    learning_rate: float = setting(5e-6, "For those steps, of the backbone.", POSITIVE)
    head_multiplier: float = setting(40.0, "Multiplies it for the head and the helper networks.", POSITIVE)


@dataclass(frozen=True)
class VideoSettings:
    model: str = setting(
        "none", "The video model to build on the segmenter.", one_of("none", "accel", "dff", "davss")
    )
    key_interval: int = setting(5, "Frames from one key frame to the next.", between(2, 30))
    flow: str = setting("dis", "OpenCV's `dis`, a file with FlowNetS's weights, or an `untrained` FlowNetS.")
    key_model: str = setting(
        "", "A trained model or run for the key frames. Without one, it is trained first."
    )
    update_model: str = setting("", "The same for Accel's light branch.")
    update_backbone: str = setting("resnet18", "That branch's `model.backbone`.")
    update_weights: str = setting("default", "That branch's `model.weights`.")
    steps: int = setting(40_000, "Steps of the video model, after the segmenters' own.", POSITIVE)
    distortion_share: float = setting(
        0.25, "The share of them that trains DAVSS's DMNet.", between(0.01, 0.99)
    )
    optimizer: str = setting("adamw", "For those steps, as `optimizer.name`.", OPTIMIZER)
    learning_rate: float = setting(1e-4, "For those steps, of every part.", POSITIVE)
    schedule: str = setting("poly", "For those steps, as `optimizer.schedule`.", SCHEDULE)
    weight_decay: float = setting(0.0, "For those steps.", NOT_NEGATIVE)


@dataclass(frozen=True)
class EvalSettings:
    split: str = setting(
        "default", "What is scored: the dataset's `default`, a split, a slice of one, or the `hidden` masks."
    )
    limit: int = setting(0, "Scores only this many evenly spaced images. 0 scores all.", NOT_NEGATIVE)
    video: bool = setting(False, "Adds the scores over time: TC, mVC, and mIoU by key-frame distance.")
    pseudo_labels_every: int = setting(1000, "Steps between scores of the pseudo labels.", POSITIVE)
    pseudo_label_crops: int = setting(
        128, "Fixed crops with hidden masks that those scores use.", NOT_NEGATIVE
    )


@dataclass(frozen=True)
class CheckpointSettings:
    every: int = setting(1000, "Steps between checkpoints. Each stage also ends with one.", POSITIVE)
    keep: int = setting(2, "How many of the newest are kept.", POSITIVE)


_PATHS = (
    "data.labeled",
    "data.root",
    "model.weights",
    "video.flow",
    "video.key_model",
    "video.update_model",
    "video.update_weights",
)


@dataclass(frozen=True)
class Settings:
    seed: int = setting(0, "Seeds everything but the choice of labelled images.", between(0, 2**31 - 1))
    method: str = setting(
        "card",
        "`supervised`, `self_training`, `card`, `tdc`, `unimatch`, `card_tdc`, `ifr`, `cps`, `cct` or `cac`.",
    )
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    self_training: SelfTrainingSettings = SelfTrainingSettings()
    card: CardSettings = CardSettings()
    tdc: TdcSettings = TdcSettings()
    unimatch: UniMatchSettings = UniMatchSettings()
    ifr: IfrSettings = IfrSettings()
    cps: CpsSettings = CpsSettings()
    cct: CctSettings = CctSettings()
    cac: CacSettings = CacSettings()
    cache: CacheSettings = CacheSettings()
    fine_tune: FineTuneSettings = FineTuneSettings()
    video: VideoSettings = VideoSettings()
    eval: EvalSettings = EvalSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()

    @classmethod
    def of(cls, config: ConfigDict | Mapping[str, Any]) -> "Settings":
        """Raises a `UserError` that lists every value which breaks its rule."""
        settings = build(cls, config)
        problems = [
            f"{name} is {value!r}. It must be {rule.text}."
            for name, value, about in walk(settings)
            if (rule := about["rule"]) and not rule.holds(value)
        ]
        if problems:
            raise UserError("\n".join(problems))
        return settings

    @property
    def batch_sizes(self) -> dict[str, int]:
        """Those that are used, by the setting's name."""
        tuning = {"fine_tune.batch_size": self.fine_tune.batch_size} if self.fine_tune.steps else {}
        return {"train.batch_size": self.train.batch_size} | tuning

    def to_config(self) -> ConfigDict:
        """Locked, so that a mistyped name is an error."""
        values = dataclasses.asdict(self)
        # These hold text, but a count or a `Path` is as natural to assign.
        for group, name in (key.split(".") for key in _PATHS):
            values[group][name] = FieldReference(values[group][name], field_type=object)
        return ConfigDict(values).lock()


def default_config() -> ConfigDict:
    return Settings().to_config()


def with_changes(config: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    """Sets values by their dotted names, in place."""
    defaults = {name: value for name, value, _ in walk(Settings())}
    for name, value in changes.items():
        if name not in defaults:
            raise UserError(f"There is no setting {name!r}. docs/settings.md lists them.")
        try:
            config.update_from_flattened_dict({name: value})
        except TypeError as error:
            raise UserError(f"{name} is {value!r}. It must be like {defaults[name]!r}.") from error
    return config
