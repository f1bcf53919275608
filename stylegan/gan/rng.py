"""The random numbers of a step.

Each derives from (seed, step, phase, index in the global batch). So there is no generator state to save, and a sample
gets the same numbers on any number of devices.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from stylegan import augment
from stylegan.gan.config import StepConfig


class Draws(NamedTuple):
    z: Array  # [N, z_dim]
    z_mixed: Array  # [N, z_dim], for the styles from `cutoff` on
    cutoff: Array  # [N]; equals the number of styles if the sample is not mixed
    noise: list[Array]  # [N, h, w] for each layer below the detail blocks
    direction: Array | None  # [N, H, W, C], normal, if it was asked for
    choice: Array | None = None  # [N], uniform: in adaptation, which anchor, or which layer to compare
    uniforms: Array | None = None  # [N, 2, augment.UNIFORMS]: for augmenting the fake, and the real image
    keys: Array | None = None  # [N], from which a recipe can draw whatever else it needs


def random_draws(
    config: StepConfig, seed: Array, step: Array, phase_id: int, indices: Array, with_direction: bool = False
) -> Draws:
    architecture = config.architecture.coarse
    shapes: list[tuple[int, ...]] = [(architecture.z_dim,), (architecture.z_dim,), *architecture.noise_shapes]
    if with_direction:
        shapes.append((architecture.height, architecture.width, architecture.channels))
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), step), phase_id)

    def draw(index: Array) -> Draws:
        own_key = jax.random.fold_in(key, index)
        normal_key, uniform_key = jax.random.split(own_key)
        # One long draw, cut up, compiles far faster than one for each layer.
        parts = jnp.split(jax.random.normal(normal_key, (ends[-1],)), ends[:-1])
        z, z_mixed, *noise = (part.reshape(shape) for part, shape in zip(parts, shapes, strict=True))
        direction = noise.pop() if with_direction else None
        uniform = jax.random.uniform(uniform_key, (3 + 2 * augment.UNIFORMS,))
        (whether, where, choice), uniforms = uniform[:3], uniform[3:].reshape(2, -1)
        styles = config.architecture.num_styles
        cutoff = jnp.where(whether < config.style_mixing, 1 + (where * (styles - 1)).astype(jnp.int32), styles)
        return Draws(z, z_mixed, cutoff, noise, direction, choice, uniforms, jax.random.fold_in(own_key, 2))

    return jax.vmap(draw)(indices)
