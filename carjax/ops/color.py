"""The colour changes of TDC and of UniMatch. Images are RGB with values from 0 to 255."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Real

from carjax.ops.matmul import materialize

_LUMA = (0.299, 0.587, 0.114)
_BLUR_RADIUS = 6


def distort_colors(key: PRNGKeyArray, images: Real[Array, "b h w 3"]) -> Float[Array, "b h w 3"]:
    """Changes each image by each of these with probability one half: brightness by up to 32, contrast and
    saturation by factors from 0.5 to 1.5, and hue by up to 36 degrees. Contrast comes second or last."""
    amounts, coins = jax.random.uniform(key, (2, 5, len(images), 1, 1, 1))
    brightness, contrast, saturation, hue = ((2 * amounts - 1) * (coins < 0.5))[:4]
    contrast, early = 1 + contrast / 2, coins[4] < 0.5
    images = jnp.clip(images + 32 * brightness, 0, 255)
    images = jnp.minimum(images * jnp.where(early, contrast, 1), 255)
    images = adjust_hsv(images, saturation=1 + saturation / 2, degrees=36 * hue)
    return jnp.minimum(images * jnp.where(early, 1, contrast), 255)


def strong_colors(key: PRNGKeyArray, images: Real[Array, "b h w 3"]) -> Float[Array, "b h w 3"]:
    """UniMatch's: a colour jitter for 80% of images, then grey for 20%, then a blur for half."""
    amounts, order, coins = jax.random.uniform(key, (3, 4, len(images)))
    changes = (amounts - 0.5) * (coins[0] < 0.8)
    images = jitter_in_order(images.astype(jnp.float32), 1 + changes[:3], 180 * changes[3], order)
    images = jnp.where(_each(coins[1] < 0.2), _grey(images), images)
    return blur(images, jnp.where(coins[2] < 0.5, 0.1 + 1.9 * coins[3], 0))


def jitter_in_order(
    images: Float[Array, "b h w 3"],
    factors: Float[Array, "3 b"],
    degrees: Float[Array, " b"],
    order: Float[Array, "4 b"],
) -> Float[Array, "b h w 3"]:
    """torchvision's brightness, contrast, saturation and hue, applied by rising `order` in each image."""

    def blend(images: Array, due: Array) -> Array:
        # All three blend with something grey, so each image can take its own without a branch.
        for kind in jnp.argsort(order[:3], axis=0):
            grey, chosen = _grey(images), kind == jnp.arange(3)[:, None]
            target = _each(chosen[1]) * grey.mean((1, 2), keepdims=True) + _each(chosen[2]) * grey
            factor = _each(1 + jnp.sum((factors - 1) * (chosen & due), 0))
            images = jnp.clip(target + factor * (images - target), 0, 255)
        return images

    before_hue = order[:3] < order[3]
    images = adjust_hsv(blend(images, before_hue), saturation=jnp.ones(()), degrees=_each(degrees))
    return blend(images, ~before_hue)


def blur(images: Float[Array, "b h w 3"], sigmas: Float[Array, " b"]) -> Float[Array, "b h w 3"]:
    """A Gaussian for sigmas up to 2. The border extends outwards."""
    offsets = jnp.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1)[:, None]
    taps = jax.nn.softmax(-((offsets / jnp.maximum(sigmas, 1e-2)) ** 2) / 2, axis=0)
    for axis in (1, 2):
        padding = [(_BLUR_RADIUS,) * 2 if i == axis else (0, 0) for i in range(4)]
        # Written out, or XLA would repeat all the work before it for each tap.
        padded, length = materialize(jnp.pad(images, padding, mode="edge")), images.shape[axis]
        first, *others = (
            _each(tap) * jax.lax.slice_in_dim(padded, i, i + length, axis=axis) for i, tap in enumerate(taps)
        )
        images = sum(others, first)
    return images


def _grey(images: Array) -> Array:
    return jnp.sum(images * jnp.array(_LUMA), -1, keepdims=True)


def _each(values: Array) -> Array:
    """One value for each image."""
    return values[:, None, None, None]


def adjust_hsv(images: Float[Array, "... 3"], *, saturation: Array, degrees: Array) -> Float[Array, "... 3"]:
    """Multiplies HSV saturation, up to full saturation, and turns the hue."""
    red, green, blue = jnp.split(images, 3, -1)
    value = images.max(-1, keepdims=True)
    chroma = value - images.min(-1, keepdims=True)
    sixths = jnp.select(
        [value == red, value == green], [green - blue, blue - red + 2 * chroma], red - green + 4 * chroma
    ) / jnp.where(chroma > 0, chroma, 1)
    phase = (sixths + degrees / 60 + jnp.array([5, 3, 1])) % 6
    return value - jnp.minimum(chroma * saturation, value) * jnp.clip(jnp.minimum(phase, 4 - phase), 0, 1)
