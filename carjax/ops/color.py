"""The colour changes of TDC and of UniMatch. Images are RGB with values from 0 to 255."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Real

from carjax.ops.matmul import materialize
from carjax.ops.planes import from_planes, to_planes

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


def strong_colors(
    key: PRNGKeyArray, images: Real[Array, "b h w 3"], *, strength: float = 0.5, hue: float = 0.25
) -> Float[Array, "b h w 3"]:
    """UniMatch's: a colour jitter for 80% of images, then grey for 20%, then a blur for half.

    The jitter's factors lie within `1 +- strength`, and it turns the hue by up to `hue` of a circle.
    """
    amounts, order, coins = jax.random.uniform(key, (3, 4, len(images)))
    changes = (amounts - 0.5) * (coins[0] < 0.8)
    factors, degrees = 1 + 2 * strength * changes[:3], 720 * hue * changes[3]
    planes = to_planes(jitter_in_order(images.astype(jnp.float32), factors, degrees, order))
    planes = jnp.where(_each(coins[1] < 0.2), _grey(planes), planes)
    return blur(from_planes(planes), jnp.where(coins[2] < 0.5, 0.1 + 1.9 * coins[3], 0))


def jitter_in_order(
    images: Float[Array, "b h w 3"],
    factors: Float[Array, "3 b"],
    degrees: Float[Array, " b"],
    order: Float[Array, "4 b"],
) -> Float[Array, "b h w 3"]:
    """torchvision's brightness, contrast, saturation and hue, applied by rising `order` in each image."""

    def blend(images: Array, due: Array) -> Array:
        planes = to_planes(images)
        # All three blend with something grey, so each image can take its own without a branch.
        for kind in jnp.argsort(order[:3], axis=0):
            grey, chosen = _grey(planes), kind == jnp.arange(3)[:, None]
            target = _each(chosen[1] * grey.mean((1, 2))) + _each(chosen[2]) * grey
            factor = _each(1 + jnp.sum((factors - 1) * (chosen & due), 0))
            planes = jnp.clip(target + factor * (planes - target), 0, 255)
        return from_planes(planes)

    before_hue = order[:3] < order[3]
    images = adjust_hsv(blend(images, before_hue), saturation=1.0, degrees=degrees[:, None, None, None])
    return blend(images, ~before_hue)


def blur(images: Float[Array, "b h w 3"], sigmas: Float[Array, " b"]) -> Float[Array, "b h w 3"]:
    """A Gaussian for sigmas up to 2. The border extends outwards."""
    offsets, planes = jnp.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1)[:, None], to_planes(images)
    taps = jax.nn.softmax(-((offsets / jnp.maximum(sigmas, 1e-2)) ** 2) / 2, axis=0)
    for axis in (2, 3):
        padding = [(_BLUR_RADIUS,) * 2 if i == axis else (0, 0) for i in range(4)]
        # Written out, or XLA would repeat all the work before it for each tap.
        padded, length = materialize(jnp.pad(planes, padding, mode="edge")), planes.shape[axis]
        first, *others = (
            _each(tap) * jax.lax.slice_in_dim(padded, i, i + length, axis=axis) for i, tap in enumerate(taps)
        )
        planes = sum(others, first)
    return from_planes(planes)


def adjust_hsv(
    images: Float[Array, "... 3"], *, saturation: Array | float, degrees: Array
) -> Float[Array, "... 3"]:
    """Multiplies HSV saturation, up to full saturation, and turns the hue. Both broadcast with `images`."""
    red, green, blue = to_planes(images)
    saturation, degrees = (jnp.broadcast_to(x, images.shape)[..., 0] for x in (saturation, degrees))
    value = jnp.maximum(jnp.maximum(red, green), blue)
    chroma = value - jnp.minimum(jnp.minimum(red, green), blue)
    sixths = jnp.where(
        value == red,
        green - blue,
        jnp.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    ) / jnp.where(chroma > 0, chroma, 1)
    phase = jnp.stack([sixths + degrees / 60 + offset for offset in (5, 3, 1)])
    phase -= 6 * jnp.floor(phase / 6)  # `%` would call the C library for each value.
    depth = jnp.clip(jnp.minimum(phase, 4 - phase), 0, 1)
    return from_planes(value - jnp.minimum(chroma * saturation, value) * depth)


def _grey(planes: Array) -> Array:
    return 0.299 * planes[0] + 0.587 * planes[1] + 0.114 * planes[2]


def _each(values: Array) -> Array:
    """One value for each image of a plane."""
    return values[:, None, None]
