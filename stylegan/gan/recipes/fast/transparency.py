"""Judging transparent images by what a viewer would see of them.

A real background is exactly transparent. A generator can match that only if it may overshoot, and if the colour that
it leaves there does not count. Otherwise a discriminator wins by the background alone.
"""

import jax
import jax.numpy as jnp
from jax import Array

from stylegan.gan.config import StepConfig


def in_range(config: StepConfig, fakes: Array) -> Array:
    """The fakes, `clipped` if the run has transparency."""
    return clipped(fakes) if config.clears_transparent else fakes


def visible(config: StepConfig, images: Array) -> Array:
    """The images, `premultiplied` if the run has transparency."""
    return premultiplied(images) if config.clears_transparent else images


@jax.custom_vjp
def clipped(images: Array) -> Array:
    """Clip to [-1, 1]. A value beyond that keeps its gradient if descent would bring it back, so none gets stuck."""
    return jnp.clip(images, -1, 1)


clipped.defvjp(lambda x: (clipped(x), x), lambda x, dy: (jnp.where((jnp.abs(x) > 1) & (x * dy < 0), 0, dy),))


def premultiplied(images: Array) -> Array:
    """Darken the colours of RGBA images in [-1, 1] by their transparency. Alpha stays as it is."""
    alpha = images[..., 3:]
    return jnp.concatenate([(images[..., :3] + 1) * (alpha + 1) / 2 - 1, alpha], axis=-1)
