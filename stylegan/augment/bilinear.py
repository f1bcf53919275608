"""Bilinear sampling, with a gradient that comes out the same in whatever order a GPU's threads add it up."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

Places = tuple[Array, Array]  # rows and columns, each [H', N, W']

# A plane's largest value is scaled to this integer, so an int32 can hold the sum of 256 such values. Under ADA's
# strongest zoom, one pixel receives about 10.
_FIXED_POINT = 2.0**23
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def sample(size: tuple[int, int], planes: Array, places: Places) -> Array:
    """Bilinearly sample the images `planes` [H, N, C, W] at the coordinates `places`, giving [H', N, C, W'].

    `size` is (H, W). No gradient flows to the coordinates.
    """
    return _for_this_platform(functools.partial(_gather, size), planes, places)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _spread(size: tuple[int, int], values: Array, places: Places) -> Array:
    """The transpose of `sample`: add each value to the four pixels around its place.

    It sums in fixed point, so the order does not matter. To sum floats in a fixed order, XLA would sort them first.
    """
    return _for_this_platform(functools.partial(_scatter, size), values, places)


sample.defvjp(lambda size, x, places: (sample(size, x, places), places), lambda s, at, dy: (_spread(s, dy, at), None))
_spread.defvjp(lambda size, y, places: (_spread(size, y, places), places), lambda s, at, dx: (sample(s, dx, at), None))


def _for_this_platform(function: Callable[[Array, Places], Array], planes: Array, places: Places) -> Array:
    """Call `function` on the planes as they are, or on a TPU as [H, N, 1, W, C], so that an index takes a whole pixel.

    That gives a TPU, which is slow at indexing, a third as many indices for RGB. A GPU would only move more bytes.
    """

    def by_whole_pixels(planes: Array, places: Places) -> Array:
        return function(planes[..., None].swapaxes(2, 4), places).swapaxes(2, 4)[..., 0]

    return jax.lax.platform_dependent(planes, places, tpu=by_whole_pixels, default=function)


def _gather(size: tuple[int, int], planes: Array, places: Places) -> Array:
    pixels = planes.reshape(-1, *planes.shape[4:])
    corners = _corners(size, planes, places)
    return functools.reduce(jnp.add, (weight * pixels.at[index].get(**_IN_BOUNDS) for index, weight in corners))


def _scatter(size: tuple[int, int], values: Array, places: Places) -> Array:
    _, count, channels, _, *pixel = values.shape
    unit = jnp.maximum(jnp.abs(values).max(axis=(0, 3), keepdims=True), 1e-30) / _FIXED_POINT
    sums = jnp.zeros((count * channels * size[0] * size[1], *pixel), jnp.int32)
    for index, weight in _corners(size, values, places):
        sums = sums.at[index].add(jnp.rint(weight * values / unit).astype(jnp.int32), **_IN_BOUNDS)
    return sums.reshape(size[0], count, channels, size[1], *pixel) * unit


def _corners(size: tuple[int, int], planes: Array, places: Places) -> Iterator[tuple[Array, Array]]:
    """Yield the flat index and the bilinear weight of each of the four pixels around every place."""
    (height, width), (count, channels) = size, planes.shape[1:3]
    rows, columns = (jnp.clip(place, 0, side - 1)[:, :, None] for place, side in zip(places, size, strict=True))
    top, left = jnp.minimum(rows.astype(jnp.int32), height - 2), jnp.minimum(columns.astype(jnp.int32), width - 2)
    row_length = count * channels * width
    first = top * row_length + jnp.arange(0, row_length, width).reshape(count, channels, 1) + left
    for down, row_weight in enumerate((top + 1 - rows, rows - top)):
        for right, column_weight in enumerate((left + 1 - columns, columns - left)):
            weight = jnp.expand_dims(row_weight * column_weight, tuple(range(4, planes.ndim)))
            yield first + down * row_length + right, weight
