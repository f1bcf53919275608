"""The colour transforms. A 4×4 matrix takes a colour (r, g, b, 1) to its new value."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from stylegan.augment.sampling import ParamSampler

UNIFORMS = 10

_LUMA = np.array([1, 1, 1, 0]) / math.sqrt(3)
_ALONG = np.outer(_LUMA, _LUMA)  # keeps a colour's part along the grey axis
_ACROSS = np.diag([1, 1, 1, 0]) - _ALONG  # keeps the rest of it
_QUARTER_TURN = np.pad(np.cross(np.eye(3), _LUMA[:3]), (0, 1))  # of that rest, about the axis
_OFFSET = np.outer([1, 1, 1, 0], [0, 0, 0, 1])


def draw(sampler: ParamSampler, *, grey: bool) -> Array:
    """A random colour matrix for each image, [N, 4, 4]."""
    return functools.reduce(lambda so_far, transform: transform @ so_far, transforms(sampler)[: 3 if grey else None])


def transforms(sampler: ParamSampler) -> list[Array]:
    """Draw the colour matrices for brightness, contrast, luma flip, hue and saturation, each [N, 4, 4]."""
    brightness = sampler.normal(sampler.fires(), 0.2)[:, None, None]
    contrast = 2 ** sampler.normal(sampler.fires(), 0.5)[:, None, None]
    flip = sampler.choice(sampler.fires(), 2)[:, None, None]
    hue = sampler.uniform(sampler.fires(), math.pi)[:, None, None]
    saturation = 2 ** sampler.normal(sampler.fires(), 1)[:, None, None]
    changes = [
        brightness * _OFFSET,
        (contrast - 1) * (_ALONG + _ACROSS),
        -2 * flip * _ALONG,
        (jnp.cos(hue) - 1) * _ACROSS + jnp.sin(hue) * _QUARTER_TURN,
        (saturation - 1) * _ACROSS,
    ]
    return [change + np.eye(4) for change in changes]


def recolour(images: Array, matrices: Array) -> Array:
    """Apply each image's colour matrix to it. `images` is [N, H, W, C], and alpha stays as it is."""
    if images.shape[-1] == 1:
        row = matrices[:, None, None, :3].mean(axis=3)
        return images * row[..., :3].sum(axis=-1, keepdims=True) + row[..., 3:]
    colours = jnp.einsum("nhwi,noi->nhwo", images[..., :3], matrices[:, :3, :3]) + matrices[:, None, None, :3, 3]
    return jnp.concatenate([colours, images[..., 3:]], axis=-1)
