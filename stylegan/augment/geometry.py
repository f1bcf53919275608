"""Drawing the blit and geometry transforms. A 3×3 matrix takes an output pixel (x, y, 1) to its place in the input."""

import functools
import math
from collections.abc import Collection

import jax.numpy as jnp
from jax import Array

from stylegan.augment.sampling import ParamSampler

UNIFORMS = 18


def draw(sampler: ParamSampler, groups: Collection[str], height: int, width: int) -> Array:
    """[N, 3, 3], with places measured from the image's centre.

    Each matrix is the inverse of what happens to the picture. The inverse of a transform is as likely as the
    transform itself, so the amounts are used as they are drawn.
    """
    transforms = {"blit": blits(sampler, height, width), "geometry": distortions(sampler, height, width)}
    exact_product = functools.partial(jnp.matmul, precision="highest")  # TF32 would take a shift off its pixel.
    return functools.reduce(exact_product, (m for group in transforms if group in groups for m in transforms[group]))


def blits(sampler: ParamSampler, height: int, width: int) -> list[Array]:
    """A flip, quarter turns and a shift, which all keep pixels whole. A rectangle takes half turns."""
    flip = _scaling(1 - 2 * sampler.choice(sampler.fires(), 2), 1)
    turns = 4 if height == width else 2
    turn = _rotation(sampler.choice(sampler.fires(), turns) * (2 * math.pi / turns))
    shifts = sampler.fires()
    return [flip, turn, _shift(*(jnp.round(sampler.uniform(shifts, size / 8)) for size in (width, height)))]


def distortions(sampler: ParamSampler, height: int, width: int) -> list[Array]:
    """A zoom, a stretch between two rotations, and a shift."""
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
