"""The segmenter: preprocessing, a backbone and a head, built from a description that a model file stores."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Real

from carjax.networks.deeplab import DeepLabHead
from carjax.networks.dinov2 import PATCH, DINOv2, Size
from carjax.networks.dpt import DPTHead
from carjax.networks.light_head import LightHead
from carjax.networks.pspnet import PSPHead
from carjax.networks.resnet import Depth, ResNet
from carjax.ops.views import Encoded


class Backbone(NamedTuple):
    size: Depth | Size
    default_weights: str


BACKBONES = {
    "resnet_tiny": Backbone(Depth((1, 1, 1, 1), bottleneck=False, width=16), "none"),
    "resnet18": Backbone(Depth((2, 2, 2, 2), bottleneck=False), "timm/resnet18.tv_in1k"),
    "resnet50": Backbone(Depth((3, 4, 6, 3), bottleneck=True), "timm/resnet50.tv_in1k"),
    "resnet101": Backbone(Depth((3, 4, 23, 3), bottleneck=True), "timm/resnet101.tv_in1k"),
    "dinov2_tiny": Backbone(Size(64, (0, 1, 2, 3)), "none"),
    "dinov2_small": Backbone(Size(384, (2, 5, 8, 11)), "facebook/dinov2-small"),
    "dinov2_base": Backbone(Size(768, (2, 5, 8, 11)), "facebook/dinov2-base"),
    "dinov2_large": Backbone(Size(1024, (4, 11, 17, 23)), "facebook/dinov2-large"),
}


@dataclass(frozen=True)
class Preprocessing:
    """`(rgb - mean) / std` on values from 0 to 255, and then the channels reversed if `bgr`."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False


PREPROCESSING = {
    "imagenet": Preprocessing((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "caffe_rgb": Preprocessing((122.67891, 116.66877, 104.00699), (1.0, 1.0, 1.0)),
    "caffe_bgr": Preprocessing((122.67891, 116.66877, 104.00699), (1.0, 1.0, 1.0), bgr=True),
}


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build a segmenter. `carjax.config.ModelSettings` explains the fields."""

    backbone: str
    classes: int
    head: str = "deeplabv2"
    output_stride: int = 8
    layout: str = "torchvision"
    aspp_branches: int = 2
    head_relu: bool = True
    preprocessing: Preprocessing = PREPROCESSING["imagenet"]
    patch_size: int = PATCH
    frozen: bool = False
    dropout: float = 0.0

    @property
    def is_transformer(self) -> bool:
        return isinstance(BACKBONES[self.backbone].size, Size)

    def build(self, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs) -> "Segmenter":
        return Segmenter(self, dtype=dtype, rngs=rngs)


class Segmentation(NamedTuple):
    """What methods see of a segmenter."""

    levels: tuple[Float[Array, "b _ _ _"], ...]
    """The backbone's maps, fine to coarse, on the segmenter's `level_grids`."""
    features: Float[Array, "b h w d"]
    """What the classifier reads, on the segmenter's `grid`."""
    logits: Float[Array, "b h w classes"]
    """On the same grid."""
    pixel_logits: Float[Array, "b H W classes"]
    """At the size of the images."""


class Segmenter(nnx.Module):
    """Maps RGB images with values from 0 to 255 to a `Segmentation`, computing in `dtype`."""

    def __init__(self, architecture: Architecture, *, dtype: DTypeLike = jnp.float32, rngs: nnx.Rngs):
        self.preprocessing, self.dtype = architecture.preprocessing, dtype
        self.dropout = architecture.dropout
        self.frozen, size = architecture.frozen, BACKBONES[architecture.backbone].size
        self.backbone = (
            DINOv2(size, patch_size=architecture.patch_size, rngs=rngs)
            if isinstance(size, Size)
            else ResNet(size, output_stride=architecture.output_stride, layout=architecture.layout, rngs=rngs)
        )
        self.level_widths, self.level_grids = self.backbone.widths, self.backbone.grids
        heads: dict[str, Callable[..., Any]] = {
            "deeplabv2": partial(DeepLabHead, branches=architecture.aspp_branches),
            "pspnet": partial(PSPHead, relu=architecture.head_relu),
            "dpt": DPTHead,
            "light": LightHead,
        }
        self.head = heads[architecture.head](
            self.level_widths, self.level_grids, architecture.classes, rngs=rngs
        )
        self.grid, self.feature_width = self.head.grid, self.head.width

    def __call__(
        self,
        images: Real[Array, "b H W 3"] | Encoded,
        *,
        train: bool,
        rngs: nnx.Rngs | None = None,
        perturb: Callable[[Array], Array] | None = None,
    ) -> Segmentation:
        """A head with dropout needs `rngs` in order to train. `perturb` changes each level for the head."""
        exact = self.preprocess(images.pixels if isinstance(images, Encoded) else images)
        x = exact.astype(self.dtype)
        if isinstance(images, Encoded):
            levels = tuple(jnp.split(images.tokens.astype(self.dtype), len(self.level_widths), -1))
        else:
            # Rounding the picture and the first layers would change more labels than rounding all the rest.
            levels = self.backbone(x if train else exact, self.dtype, train=train and not self.frozen)
        dropout = nnx.Dropout(self.dropout, broadcast_dims=(1, 2), deterministic=not train)
        seen = tuple(dropout(perturb(level) if perturb else level, rngs=rngs) for level in levels)
        features, logits = self.head(seen, x, train=train, rngs=rngs)
        return Segmentation(levels, features, logits, self.grid.upsample(logits, x.shape[1:3]))

    def encode(self, images: Real[Array, "b H W 3"]) -> Encoded:
        """For a backbone whose levels share one grid and one width."""
        return Encoded(images, jnp.concatenate(self(images, train=False).levels, -1))

    def predict(self, images: Real[Array, "b H W 3"]) -> Float[Array, "b H W classes"]:
        return self(images, train=False).pixel_logits

    def preprocess(self, images: Real[Array, "b H W 3"]) -> Float[Array, "b H W 3"]:
        x = (images - jnp.array(self.preprocessing.mean)) / jnp.array(self.preprocessing.std)
        return x[..., ::-1] if self.preprocessing.bgr else x
