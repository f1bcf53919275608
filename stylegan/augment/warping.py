"""Resampling images under an affine map without aliasing: double them, sample, and halve (ADA, appendix B)."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from stylegan.augment import bilinear

# The sym6 wavelet's low-pass filter, with a sum of 1. Doubling and halving with it give the image back.
LOWPASS = np.array([
    0.010892349295, 0.002468305873, -0.083431601524, -0.034161560237, 0.347228944302, 0.556946396828,
    0.238952174783, -0.051362480968, -0.014891874045, 0.031625278294, 0.001249960973, -0.005515933502,
])  # fmt: skip
_REACH = len(LOWPASS) // 4  # pixels on each side
_ROWS_A_TILE = 540  # A side of 256 pixels, padded and doubled, still fits in one tile.


def warp(images: Array, matrices: Array, padding: int = 2 * _REACH) -> Array:
    """Warp each of `images` [N, H, W, C] by its affine matrix, which maps output coordinates to input coordinates.

    Outside its edges an image continues as its own reflection. Only `padding` pixels of the reflection are computed,
    and coordinates further out are reflected back into them. Padding by the whole size would be exact, but would
    resample nine times as many pixels to change the result by 2%.
    """
    _, height, width, _ = images.shape
    y, x, m = _sample_places(height)[:, None, None], _sample_places(width), matrices[..., None]
    rows = _doubled_index(m[:, 1, 0] * x + m[:, 1, 1] * y + m[:, 1, 2], height, padding)
    columns = _doubled_index(m[:, 0, 0] * x + m[:, 0, 1] * y + m[:, 0, 2], width, padding)

    # As [H, N, C, W], a filter along either axis is a plain matrix product.
    planes = images.transpose(1, 0, 3, 2)
    doubled = _filter(_doubling(height, padding), _filter(_doubling(width, padding), planes, axis=3), axis=0)
    samples = bilinear.sample((len(doubled), doubled.shape[3]), doubled, (rows, columns))
    return _filter(_halving(width), _filter(_halving(height), samples, axis=0), axis=3).transpose(1, 0, 3, 2)


def _sample_places(size: int) -> np.ndarray:
    """Where to sample along one axis, measured from the centre.

    The places are half a pixel apart, and reach as far beyond the edges as the halving filter does.
    """
    count = 2 * (size + 2 * _REACH)
    return ((np.arange(1, count - 1) - count / 2 + 1) / 2).astype(np.float32)


def _doubled_index(place: Array, size: int, padding: int) -> Array:
    edge = (size - 1) / 2
    folded = jnp.abs((place - edge) % (4 * edge) - 2 * edge) - edge
    return 2 * jnp.where(jnp.abs(place) > edge + padding - _REACH, folded, place) + size + 2 * padding - 1


@functools.cache
def _doubling(size: int, padding: int) -> np.ndarray:
    """The matrix that upsamples one axis by 2: it pads by reflection, inserts zeros and applies the low-pass filter."""
    origins = np.pad(np.arange(size), padding, mode="reflect")
    taps = np.arange(2 * len(origins))[:, None] - 2 * np.arange(len(origins)) + len(LOWPASS) // 2 - 1
    return 2 * _lowpass_at(taps) @ np.eye(size, dtype=np.float32)[origins]


@functools.cache
def _halving(size: int) -> np.ndarray:
    return _lowpass_at(np.arange(len(_sample_places(size))) - 2 * np.arange(size)[:, None])


def _lowpass_at(taps: np.ndarray) -> np.ndarray:
    return np.where((taps >= 0) & (taps < len(LOWPASS)), LOWPASS[taps % len(LOWPASS)], 0).astype(np.float32)


def _filter(matrix: np.ndarray, images: Array, axis: int) -> Array:
    """Multiply `images` by a banded `matrix` along the first or last axis. A large one is tiled to skip zeros."""
    parts = []
    for tile in np.array_split(matrix, math.ceil(len(matrix) / _ROWS_A_TILE)):
        first, *_, last = np.flatnonzero(tile.any(axis=0)).tolist()
        part = jax.lax.slice_in_dim(images, first, last + 1, axis=axis)
        band = tile[:, first : last + 1]
        product = band @ part.reshape(len(part), -1) if axis == 0 else part.reshape(-1, part.shape[-1]) @ band.T
        parts.append(product.reshape(*images.shape[:axis], len(band), *images.shape[axis + 1 :]))
    return jnp.concatenate(parts, axis)
