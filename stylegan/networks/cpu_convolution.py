"""Convolutions for the CPU, as a gather of windows and large matrix products.

JAX differentiates these to any order into more products and a scatter, all of which XLA runs near its peak and compiles
quickly. Its own convolution stays ahead only on narrow layers.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from stylegan.networks.convolution import Convolutions
from stylegan.networks.resampling import blur_by_slices

# Of the usual choices, these interpolation points round least in float32: about 2e-6 for a tile of 4.
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}
# Below this many tiles, transforming the kernel for the larger tile costs more than it saves.
_FEWEST_LARGE_TILES = 16
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class CpuConvolutions(Convolutions):
    """Layers with at least `wide` input and output channels take the matrix forms."""

    def __init__(self, wide: int = 64) -> None:
        self.wide = wide

    def same(self, x: Array, kernel: Array) -> Array:
        if min(kernel.shape[2:]) < self.wide:
            return super().same(x, kernel)
        tiles = x[..., 0].size // 16
        return _winograd(x, kernel, tile=4 if tiles >= _FEWEST_LARGE_TILES else 2)

    def strided(self, x: Array, kernel: Array) -> Array:
        if min(kernel.shape[2:]) < self.wide:
            return super().strided(x, kernel)
        windows = _window_indices(x.shape, size=3, stride=2)
        columns = _pixels(x, windows.reshape(-1)).reshape(-1, kernel[..., 0].size)
        return (columns @ kernel.reshape(-1, kernel.shape[-1])).reshape(*windows.shape[:3], -1)

    def transposed(self, x: Array, kernel: Array) -> Array:
        batch, height, width, inputs = x.shape
        shape = batch, 2 * height + 1, 2 * width + 1, kernel.shape[-1]
        stamps = x.reshape(-1, inputs) @ jnp.moveaxis(kernel, 2, 0).reshape(inputs, -1)
        targets = _window_indices(shape, size=3, stride=2).reshape(-1)
        canvas = jnp.zeros(shape, x.dtype).reshape(-1, shape[-1])
        return canvas.at[targets].add(stamps.reshape(-1, shape[-1]), **_IN_BOUNDS).reshape(shape)

    def blur(self, x: Array, padding: int) -> Array:
        return blur_by_slices(x, padding)


def _winograd(x: Array, kernel: Array, tile: int) -> Array:
    """F(tile × tile, 3 × 3) of Lavin and Gray 2016. A tile of 4 takes a quarter of the multiplications."""
    batch, height, width, inputs = x.shape
    rows, columns = -(-height // tile), -(-width // tile)
    to_points, kernel_to_points, from_points = _transforms(tile)
    points = len(to_points)

    # Half precision would not survive the transforms' cancellations.
    padded = jnp.pad(x, [(0, 0), (1, rows * tile - height + 1), (1, columns * tile - width + 1), (0, 0)])
    windows = _window_indices(padded.shape, size=tile + 2, stride=tile).reshape(-1, points).T
    data = to_points @ _pixels(padded, windows.reshape(-1)).astype(jnp.float32).reshape(points, -1)
    weights = kernel_to_points @ kernel.astype(jnp.float32).reshape(9, -1)
    products = data.reshape(points, -1, inputs) @ weights.reshape(points, inputs, -1)
    tiles = (from_points @ products.reshape(points, -1)).reshape(tile, tile, batch, rows, columns, -1)
    y = tiles.transpose(2, 3, 0, 4, 1, 5).reshape(batch, rows * tile, columns * tile, -1)
    return y[:, :height, :width].astype(x.dtype)


@functools.cache
def _transforms(tile: int) -> list[np.ndarray]:
    """Toom-Cook's matrices for the data, the kernel and the result, each acting on a flattened square."""

    def evaluation(terms: int) -> np.ndarray:
        at_infinity = np.eye(terms)[-1]
        return np.vstack([np.vander(_POINTS[tile], terms, increasing=True), at_infinity])

    one_axis = np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
    return [np.kron(matrix, matrix).astype(np.float32) for matrix in one_axis]


def _window_indices(shape: tuple[int, ...], size: int, stride: int) -> Array:
    """[N, rows, columns, size²]: which pixels of an [N, H, W, C] array each window covers."""
    batch, height, width, _ = shape
    image, row, column = jnp.ix_(
        jnp.arange(batch), jnp.arange(0, height - size + 1, stride), jnp.arange(0, width - size + 1, stride)
    )
    offsets = np.add.outer(np.arange(size) * width, np.arange(size)).reshape(-1)
    return ((image * height + row) * width + column)[..., None] + offsets


def _pixels(x: Array, indices: Array) -> Array:
    """[len(indices), C]"""
    return _computed_once(x.reshape(-1, x.shape[-1])).at[_computed_once(indices)].get(**_IN_BOUNDS)


def _computed_once(x: Array) -> Array:
    """Stop XLA from fusing what makes `x` into a gather, which would make it again, a number at a time, for each window.

    JAX 0.10 drops an `optimization_barrier` before it fuses. It does keep a scatter, and this one changes nothing.
    """
    return x.at[np.arange(2)].add(0, **_IN_BOUNDS)
