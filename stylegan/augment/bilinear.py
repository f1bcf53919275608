"""Bilinear sampling, with a gradient that comes out the same in whatever order a GPU's threads add it up."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

Places = tuple[Array, Array]  # rows and columns, each [H', N, W']

# The largest value of a plane becomes this whole number, so an int32 holds 256 of them. Under ADA's strongest zoom,
# one pixel collects about 10.
_FIXED_POINT = 2.0**23
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def sample(size: tuple[int, int], planes: Array, places: Places) -> Array:
    """The values of [H, N, C, W] at `places`, as [H', N, C, W']. `size` is (H, W). The places get no gradient."""
    pixels = planes.reshape(-1)
    corners = _corners(size, planes.shape[2], places)
    return functools.reduce(jnp.add, (weight * pixels.at[index].get(**_IN_BOUNDS) for index, weight in corners))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _spread(size: tuple[int, int], values: Array, places: Places) -> Array:
    """The transpose of `sample`, summed in fixed point. To sum floats in a fixed order, XLA would sort them first."""
    count, channels = values.shape[1:3]
    unit = jnp.maximum(jnp.abs(values).max(axis=(0, 3), keepdims=True), 1e-30) / _FIXED_POINT
    sums = jnp.zeros(count * channels * size[0] * size[1], jnp.int32)
    for index, weight in _corners(size, channels, places):
        sums = sums.at[index].add(jnp.rint(weight * values / unit).astype(jnp.int32), **_IN_BOUNDS)
    return sums.reshape(size[0], count, channels, size[1]) * unit


sample.defvjp(lambda size, x, places: (sample(size, x, places), places), lambda s, at, dy: (_spread(s, dy, at), None))
_spread.defvjp(lambda size, y, places: (_spread(size, y, places), places), lambda s, at, dx: (sample(s, dx, at), None))


def _corners(size: tuple[int, int], channels: int, places: Places) -> Iterator[tuple[Array, Array]]:
    """For each of the four pixels around a place, its index in all the planes, and its weight."""
    (height, width), count = size, places[0].shape[1]
    rows, columns = (jnp.clip(place, 0, side - 1)[:, :, None] for place, side in zip(places, size, strict=True))
    top, left = jnp.minimum(rows.astype(jnp.int32), height - 2), jnp.minimum(columns.astype(jnp.int32), width - 2)
    row_length = count * channels * width
    first = top * row_length + jnp.arange(0, row_length, width).reshape(count, channels, 1) + left
    for down, row_weight in enumerate((top + 1 - rows, rows - top)):
        for right, column_weight in enumerate((left + 1 - columns, columns - left)):
            yield first + down * row_length + right, row_weight * column_weight
