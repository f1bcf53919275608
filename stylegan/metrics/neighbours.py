"""Precision, recall, density and coverage, as pure functions of two sets of features [N, D].

All four put balls around images, each reaching the k-th nearest neighbour in the same set, and count the other set's
images in them. Distances are computed in tiles, so memory does not grow with the square of the number of images.
"""

from collections.abc import Iterator
from itertools import product
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from stylegan.metrics.estimates import Watch

_TILE = 2048


def precision_recall(reals: np.ndarray, fakes: np.ndarray, watch: Watch = iter) -> tuple[float, float]:
    """Precision and recall, with k = 3 (Kynkäänniemi et al. 2019).

    Each image has a ball that reaches its k-th nearest neighbour in its own set. Precision is the fraction of fakes
    inside some real image's ball. Recall is the fraction of reals inside some fake's ball.
    """
    real_radii, fake_radii = (_squared_radii(side, 3, watch) for side in (reals, fakes))
    is_precise, is_recalled = np.zeros(len(fakes), bool), np.zeros(len(reals), bool)
    for rows, columns, distances in _tiles(reals, fakes, watch):
        is_precise[columns] |= np.asarray((distances <= real_radii[rows, None]).any(0))
        is_recalled[rows] |= np.asarray((distances <= fake_radii[columns]).any(1))
    return float(is_precise.mean()), float(is_recalled.mean())


def density_coverage(reals: np.ndarray, fakes: np.ndarray, watch: Watch = iter) -> tuple[float, float]:
    """Density and coverage, with k = 5 (Naeem et al. 2020).

    Each real image has a ball that reaches its k-th nearest real neighbour. Density is the mean number of balls that
    contain a fake, divided by k. Coverage is the fraction of balls that contain at least one fake.
    """
    k = min(5, len(reals) - 1)
    radii, fakes_inside = _squared_radii(reals, k, watch), np.zeros(len(reals), int)
    for rows, _, distances in _tiles(reals, fakes, watch):
        fakes_inside[rows] += np.asarray((distances < radii[rows, None]).sum(1))
    return float(fakes_inside.sum() / (k * len(fakes))), float(np.mean(fakes_inside > 0))


def _squared_radii(points: np.ndarray, k: int, watch: Watch) -> np.ndarray:
    """The squared distance [N] from each point to its k-th nearest neighbour, or its farthest if it has fewer."""
    xp, k = _array_library(), min(k, len(points) - 1)
    nearest = np.full((len(points), k + 1), np.inf, np.float32)  # Each point is its own nearest.
    for rows, _, distances in _tiles(points, points, watch):
        nearest[rows] = xp.partition(xp.concatenate([nearest[rows], distances], 1), k)[:, : k + 1]
    return nearest[:, k]


def _tiles(a: np.ndarray, b: np.ndarray, watch: Watch) -> Iterator[tuple[slice, slice, Any]]:
    """Yield the matrix of squared distances from `a` to `b` in tiles, as (rows of `a`, rows of `b`, distances)."""
    xp = _array_library()
    slices = ([slice(start, start + _TILE) for start in range(0, len(side), _TILE)] for side in (a, b))
    on_device = xp.asarray(a), xp.asarray(b)
    for rows, columns in watch(list(product(*slices))):
        yield rows, columns, _squared_distances(on_device[0][rows], on_device[1][columns])


def _array_library() -> ModuleType:
    """The library that computes distances: `jax.numpy` on an accelerator, and NumPy on a CPU.

    An accelerator is much faster than the host. On a CPU, NumPy needs no compiling.
    """
    return np if jax.default_backend() == "cpu" else jnp


def _squared_distances(x: Any, y: Any) -> Any:
    # Moving the origin among the points keeps float32 from losing small distances between large vectors.
    x, y = x - x[0], y - x[0]
    with jax.default_matmul_precision("highest"):
        return ((x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * (x @ y.T)).clip(min=0).astype(np.float32)
