"""FID, KID, precision and recall, as pure functions of two sets of features [N, D].

Each passes its pieces of work through `watch`, which may show progress, or raise to stop. The number of pieces depends
on the shapes alone.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from stylegan.metrics.statistics import Statistics, summarise

Watch = Callable[[Sequence[Any]], Iterable[Any]]
NEIGHBOURS = 3
_TILE = 2048  # Distances are held for this many rows and columns at a time.
_KID_SUBSETS, _KID_SUBSET_SIZE = 100, 1000
_KID_SEED = 2020  # torch-fidelity's, so that both draw the same subsets.


def fid(reals: np.ndarray | Statistics, fakes: np.ndarray | Statistics, watch: Watch = iter) -> float:
    """The Fréchet distance between Gaussians, |μ₁ − μ₂|² + tr Σ₁ + tr Σ₂ − 2 tr √(Σ₁Σ₂) (Heusel et al. 2017)."""
    a, b = (side if isinstance(side, Statistics) else summarise([side], len(side)) for side in (reals, fakes))
    # With Σ = RRᵀ, the eigenvalues of Σ₁Σ₂ are those of MMᵀ for M = R₁ᵀR₂. They are real even where Σ is singular.
    narrow, wide = sorted((_root(side.covariance) for side in watch([a, b])), key=np.size)
    overlap = narrow.T @ wide
    shared = np.sqrt(np.linalg.eigvalsh(overlap @ overlap.T).clip(min=0)).sum()
    return max(float(np.square(a.mean - b.mean).sum() + a.covariance.trace() + b.covariance.trace() - 2 * shared), 0.0)


def kid(reals: np.ndarray, fakes: np.ndarray, watch: Watch = iter) -> float:
    """The unbiased MMD² under the kernel (x·y/D + 1)³, averaged over subsets (Bińkowski et al. 2018)."""
    rng, size = np.random.RandomState(_KID_SEED), min(len(reals), len(fakes), _KID_SUBSET_SIZE)

    def kernel(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        base = (x @ y.T).astype(np.float64) / x.shape[1] + 1
        return base * base * base

    def squared_mmd() -> float:
        x, y = (side[rng.choice(len(side), size, replace=False)] for side in (fakes, reals))
        within = kernel(x, x) + kernel(y, y)
        return (within.sum() - within.trace()) / (size * (size - 1)) - 2 * kernel(x, y).mean()

    return float(np.mean([squared_mmd() for _ in watch(range(_KID_SUBSETS))]))


def precision_recall(reals: np.ndarray, fakes: np.ndarray, watch: Watch = iter) -> tuple[float, float]:
    """The share of fakes that are near some real, and of reals near some fake (Kynkäänniemi et al. 2019).

    Near a point means no farther from it than its third-nearest neighbour in its own set.
    """
    xp = _array_library()
    sides = [
        [xp.asarray(side[start : start + _TILE]) for start in range(0, len(side), _TILE)] for side in (reals, fakes)
    ]
    # A point is its own nearest, so the last column is the radius.
    nearest = [[xp.full((len(tile), NEIGHBOURS + 1), np.inf, np.float32) for tile in side] for side in sides]
    covered = [[xp.zeros(len(tile), bool) for tile in side] for side in sides]
    pairs = [
        (a, b, i, j)
        for a, b in ((0, 0), (1, 1), (0, 1))
        for i, j in product(range(len(sides[a])), range(len(sides[b])))
    ]
    for a, b, i, j in watch(pairs):
        distances = _squared_distances(sides[a][i], sides[b][j])
        if a == b:
            candidates = xp.concatenate([nearest[a][i], distances], 1)
            nearest[a][i] = xp.partition(candidates, NEIGHBOURS)[:, : NEIGHBOURS + 1].copy()
        else:
            covered[a][i] |= (distances <= nearest[b][j][:, -1]).any(1)
            covered[b][j] |= (distances <= nearest[a][i][:, -1:]).any(0)
    recall, precision = (float(np.concatenate(side).mean()) for side in covered)
    return precision, recall


def _array_library() -> ModuleType:
    """An accelerator takes seconds for what takes the host minutes. On a CPU, NumPy has nothing to compile."""
    return np if jax.default_backend() == "cpu" else jnp


def _root(covariance: np.ndarray) -> np.ndarray:
    """R [D, rank] with RRᵀ = Σ. Directions that hold only rounding errors go, since a root would magnify those."""
    variances, directions = np.linalg.eigh(covariance)
    is_real = variances > variances[-1] * len(variances) * np.finfo(np.float64).eps
    return directions[:, is_real] * np.sqrt(variances[is_real])


def _squared_distances(x: Any, y: Any) -> Any:
    # Moving the origin among the points keeps float32 from losing small distances between large vectors.
    x, y = x - x[0], y - x[0]
    with jax.default_matmul_precision("highest"):
        return ((x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * (x @ y.T)).clip(min=0).astype(np.float32)
