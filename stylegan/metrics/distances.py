"""FID and KID with their standard errors, as pure functions of two sets of features [N, D]."""

import math

import numpy as np

from stylegan.metrics.estimates import Estimate, Watch
from stylegan.metrics.statistics import Statistics, fixed_choice, summarise

_KID_SUBSETS, _KID_SUBSET_SIZE = 100, 1000
_KID_SEED = 2020  # torch-fidelity's, so that both draw the same subsets.
_MOST_EFFECTS = 5000  # This many images are enough to estimate the variance of their influence on FID.


def fid(reals: np.ndarray | Statistics, fakes: np.ndarray | Statistics) -> float:
    """The Fréchet distance between Gaussians, |μ₁ − μ₂|² + tr Σ₁ + tr Σ₂ − 2 tr √(Σ₁Σ₂) (Heusel et al. 2017)."""
    return estimate_fid(reals, fakes).value


def kid(reals: np.ndarray, fakes: np.ndarray) -> float:
    """The unbiased MMD² under the kernel (x·y/D + 1)³, averaged over subsets (Bińkowski et al. 2018)."""
    return estimate_kid(reals, fakes).value


def estimate_fid(reals: np.ndarray | Statistics, fakes: np.ndarray | Statistics, watch: Watch = iter) -> Estimate:
    """FID with its standard error.

    The error is a jackknife estimate, which uses a Taylor series in place of leaving out each image in turn.
    """
    a, b = (side if isinstance(side, Statistics) else summarise([side], len(side)) for side in (reals, fakes))
    # With Σ = RRᵀ, tr √(Σ₁Σ₂) is the sum of the singular values of R₁ᵀR₂. That holds even where Σ is singular.
    root_a, root_b = (_root(side.covariance) for side in watch([a, b]))
    left, shared, right = np.linalg.svd(root_a.T @ root_b, full_matrices=False)
    value = np.square(a.mean - b.mean).sum() + a.covariance.trace() + b.covariance.trace() - 2 * shared.sum()

    rank = np.count_nonzero(shared > 1e-10 * shared.max(initial=0))
    left, shared, right = left[:, :rank], shared[:rank], right[:rank]
    # For each M, MMᵀ is the linear map that carries one side's Gaussian onto the other's.
    sides = [(a, b, root_b @ right.T / np.sqrt(shared)), (b, a, root_a @ left / np.sqrt(shared))]
    variance = sum(_effects(own, other, root, shared).var(ddof=1) / own.count for own, other, root in watch(sides))
    # A jackknife counts the variance due to pairs of images twice (Efron and Stein 1981), and that is all the variance
    # there is when the sets are alike. So take it off once, but never more than half of the whole. In a network's
    # heavy-tailed features it measures about twice what this formula gives for Gaussian ones.
    pairs = np.outer(shared, shared) / np.add.outer(shared, shared)
    if_gaussian = (1 / a.count + 1 / b.count) ** 2 * (2 * np.square(shared).sum() + np.square(pairs).sum())
    return Estimate(max(float(value), 0.0), math.sqrt(max(variance - 2 * if_gaussian, variance / 2)))


def estimate_kid(reals: np.ndarray, fakes: np.ndarray, watch: Watch = iter) -> Estimate:
    """KID with its standard error.

    The error combines the sampling error of a U-statistic on the whole sets (Hoeffding 1948) with the error from
    choosing random subsets.
    """
    rng, size = np.random.RandomState(_KID_SEED), min(len(reals), len(fakes), _KID_SUBSET_SIZE)
    subsets = 1 if len(reals) == len(fakes) == size else _KID_SUBSETS  # Every subset would hold the same images.
    results = [
        _squared_mmd(*(side[rng.choice(len(side), size, replace=False)] for side in (fakes, reals)))
        for _ in watch(range(subsets))
    ]
    values, (of_fake, of_real, of_fake_pair, of_real_pair, of_mixed_pair) = (
        np.array(results)[:, 0],
        np.mean(results, 0)[1:],
    )
    m, n = len(fakes), len(reals)
    first_order = 4 * of_fake / m + 4 * of_real / n
    second_order = 2 * of_fake_pair / (m * (m - 1)) + 2 * of_real_pair / (n * (n - 1)) + 4 * of_mixed_pair / (m * n)
    return Estimate(float(values.mean()), math.sqrt(max(first_order, 0) + second_order + values.var() / subsets))


def _root(covariance: np.ndarray) -> np.ndarray:
    """A square root R [D, rank] of a covariance Σ, such that RRᵀ = Σ.

    Eigenvalues as small as rounding errors are dropped, since the square root would magnify them.
    """
    variances, directions = np.linalg.eigh(covariance)
    is_real = variances > variances[-1] * len(variances) * np.finfo(np.float64).eps
    return directions[:, is_real] * np.sqrt(variances[is_real])


def _effects(own: Statistics, other: Statistics, transport_root: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """The influence [N] of each image of `own` on FID, for the jackknife.

    It is what the image adds to FID, times the set's size, to second order and up to a constant.
    """
    x = own.features[fixed_choice(len(own.features), _MOST_EFFECTS)] - own.mean
    length, carried = np.square(x).sum(1), np.square(x @ transport_root)
    first = 2 * x @ (own.mean - other.mean) + length - carried.sum(1)
    second = length + (carried @ (0.5 / np.add.outer(shared, shared)) * carried).sum(1)
    return first - second / own.count


def _squared_mmd(x: np.ndarray, y: np.ndarray) -> tuple[float, ...]:
    """The unbiased MMD² between two sets of equal size, followed by five variances for its standard error.

    They are the components of the kernel's variance that are due to one x, one y, a pair of x, a pair of y, and an x
    paired with a y.
    """
    size = len(x)
    xx, yy, xy = _kernel(x, x), _kernel(y, y), _kernel(x, y)
    for within in (xx, yy):
        # Leave out each image's kernel with itself. The mean of the rest of its row changes no row's mean.
        np.fill_diagonal(within, (within.sum(1) - within.diagonal()) / (size - 1))
    x_rows, y_rows, xy_rows, yx_rows = xx.mean(1), yy.mean(1), xy.mean(1), xy.mean(0)
    of_xx, of_yy, of_xy = (
        max(kernel.var() - rows.var() - columns.var(), 0) * (size / (size - 1)) ** 2
        for kernel, rows, columns in ((xx, x_rows, x_rows), (yy, y_rows, y_rows), (xy, xy_rows, yx_rows))
    )
    # A row's mean also holds the noise of its pairs, which must not be counted twice.
    of_x = (x_rows - xy_rows).var(ddof=1) - (of_xx + of_xy) / size
    of_y = (y_rows - yx_rows).var(ddof=1) - (of_yy + of_xy) / size
    return x_rows.mean() + y_rows.mean() - 2 * xy_rows.mean(), of_x, of_y, of_xx, of_yy, of_xy


def _kernel(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    base = (x @ y.T).astype(np.float64) / x.shape[1] + 1
    return base * base * base
