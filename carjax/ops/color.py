"""TDC's colour distortion. Images are RGB with values from 0 to 255."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Real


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
