"""Windows of a large picture: where they lie, and their pixels in real images and in generated ones.

A window has as many pixels as the coarse picture, so its cost does not grow with the size of the whole.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from stylegan.gan.config import StepConfig
from stylegan.gan.discriminators import Params
from stylegan.gan.recipe import MicroBatch
from stylegan.gan.rng import Draws
from stylegan.networks.architecture import Architecture
from stylegan.networks.generator import Picture

_MARGIN = 2  # coarse pixels around a window that the detail blocks read


class Windows(NamedTuple):
    corners: Array  # [N, 2]: each window's first row and column, in coarse pixels
    keys: Array  # [N], for the noise


def random_windows(architecture: Architecture, draws: Draws) -> Windows:
    """Place a window at random in each picture. Extra ones lie at the edges, which few would reach otherwise."""
    sides, cells = _sides(architecture)

    def place(key: Array) -> Windows:
        corner_key, noise_key = jax.random.split(key)
        corner = jax.random.randint(corner_key, (2,), -(cells // 4), sides - cells + cells // 4 + 1)
        return Windows(jnp.clip(corner, 0, sides - cells), noise_key)

    assert draws.keys is not None
    return jax.vmap(place)(draws.keys)


def real_windows(architecture: Architecture, batch: MicroBatch, windows: Windows) -> MicroBatch:
    """The batch with each real image replaced by its window."""
    pixels = _cut(batch.inputs["reals"], windows.corners * architecture.zoom, _sides(architecture)[0])
    return dataclasses.replace(batch, inputs={**batch.inputs, "reals": pixels}, zoom=1)


def fake_windows(config: StepConfig, params_G: Params, ws: Array, coarse: Picture, windows: Windows) -> Array:
    """Run the detail blocks on a window of each coarse picture."""

    def draw(below: Picture) -> Array:
        size, levels = np.array(below.image.shape[1:3]), range(1, config.architecture.zoom.bit_length())
        shapes = [tuple(size << level) for level in levels for _ in range(2)]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        numbers = jax.vmap(lambda key: jax.random.normal(key, (ends[-1],)))(windows.keys)
        noise = [part.reshape(-1, *shape) for part, shape in zip(jnp.split(numbers, ends[:-1], 1), shapes, strict=True)]
        drawn: Any = config.generator.apply({"params": params_G}, ws, noise, below, method="draw")
        return drawn.image

    return _at_full_size(config.architecture, windows, draw, coarse)


def enlarged_windows(architecture: Architecture, coarse: Array, windows: Windows) -> Array:
    """The windows of the coarse images, enlarged by cubic interpolation."""

    def enlarge(below: Array) -> Array:
        count, height, width, channels = below.shape
        shape = count, height * architecture.zoom, width * architecture.zoom, channels
        return jax.image.resize(below, shape, "cubic")

    return _at_full_size(architecture, windows, enlarge, coarse)


def at_the_edge(architecture: Architecture, windows: Windows) -> Array:
    """Which pixels of the windows, [N, h, w, 1], lie within half a coarse pixel of the whole picture's edge."""
    zoom, (sides, _) = architecture.zoom, _sides(architecture)

    def along(axis: int) -> Array:
        places = windows.corners[:, axis, None] * zoom + jnp.arange(sides[axis])
        return jnp.minimum(places, sides[axis] * zoom - 1 - places) < zoom // 2

    return along(0)[:, :, None, None] | along(1)[:, None, :, None]


def _at_full_size(architecture: Architecture, windows: Windows, enlarge: Callable[[Any], Array], coarse: Any) -> Array:
    """Apply `enlarge` to the windows of the `coarse` arrays and to a margin around them, which is then cut off."""
    sides, cells = _sides(architecture)
    size = np.minimum(cells + 2 * _MARGIN, sides)
    corners = jnp.clip(windows.corners - _MARGIN, 0, sides - size)
    large = enlarge(jax.tree.map(lambda part: _cut(part, corners, size), coarse))
    return _cut(large, (windows.corners - corners) * architecture.zoom, sides)


def _sides(architecture: Architecture) -> tuple[np.ndarray, np.ndarray]:
    """A window's height and width in its own pixels, which are the coarse picture's too, and in coarse pixels."""
    sides = np.array([architecture.coarse.height, architecture.coarse.width])
    return sides, sides // architecture.zoom


def _cut(images: Array, corners: Array, size: np.ndarray) -> Array:
    shape = (*size.tolist(), images.shape[3])
    return jax.vmap(lambda image, corner: lax.dynamic_slice(image, (*corner, 0), shape))(images, corners)
