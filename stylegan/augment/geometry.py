"""ADA's random blit and geometry transforms, as 3×3 matrices that map an output pixel (x, y, 1) to the input."""

import functools
import math
from collections.abc import Collection

import jax.numpy as jnp
from jax import Array

from stylegan.augment.sampling import ParamSampler

UNIFORMS = 18


def draw(sampler: ParamSampler, groups: Collection[str], height: int, width: int) -> Array:
    """Draw a random affine matrix for each image, [N, 3, 3], in coordinates measured from the image's centre.

    Each matrix maps output pixels to input pixels, so it is the inverse of the transform that the image undergoes. A
    transform and its inverse are equally likely, so nothing needs inverting.
    """
    transforms = {"blit": blits(sampler, height, width), "geometry": distortions(sampler, height, width)}
    exact_product = functools.partial(jnp.matmul, precision="highest")  # TF32 would take a shift off its pixel.
    return functools.reduce(exact_product, (m for group in transforms if group in groups for m in transforms[group]))


def blits(sampler: ParamSampler, height: int, width: int) -> list[Array]:
    """Draw matrices for a flip, quarter turns (half turns on a rectangle) and a shift by whole pixels."""
    flip = _scaling(1 - 2 * sampler.choice(sampler.fires(), 2), 1)
    turns = 4 if height == width else 2
    turn = _rotation(sampler.choice(sampler.fires(), turns) * (2 * math.pi / turns))
    shifts = sampler.fires()
    return [flip, turn, _shift(*(jnp.round(sampler.uniform(shifts, size / 8)) for size in (width, height)))]


def distortions(sampler: ParamSampler, height: int, width: int) -> list[Array]:
    """Random transformation matrices, one for each image, for a zoom, a stretch between two rotations, and a shift."""
    either = 1 - jnp.sqrt(1 - sampler.p)  # so that one rotation or both fire with probability p
    zoom, stretch = (2 ** sampler.normal(sampler.fires(), 0.2) for _ in range(2))
    before, after = (_rotation(sampler.uniform(sampler.fires(either), math.pi)) for _ in range(2))
    shifts = sampler.fires()
    shift = _shift(*(sampler.normal(shifts, size / 8) for size in (width, height)))
    return [_scaling(zoom, zoom), before, _scaling(stretch, 1 / stretch), after, shift]


def _scaling(x: Array, y: Array | float) -> Array:
    return _affine(x, 0, 0, 0, y, 0)


def _rotation(angle: Array) -> Array:
    return _affine(jnp.cos(angle), -jnp.sin(angle), 0, jnp.sin(angle), jnp.cos(angle), 0)


def _shift(x: Array, y: Array) -> Array:
    return _affine(1, 0, x, 0, 1, y)


def _affine(*two_rows: Array | float) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*two_rows, 0.0, 0.0, 1.0), axis=1).reshape(-1, 3, 3)
