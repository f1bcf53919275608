"""The statistics of an image set's features: their mean, their covariance, and a sample of the feature vectors."""

import dataclasses
from collections.abc import Iterable

import numpy as np

MOST_KEPT = 50_000  # Precision and recall take time quadratic in this. Their authors use the same number.


@dataclasses.dataclass(frozen=True, eq=False)
class Statistics:
    mean: np.ndarray
    """float64 [D], of every image's features."""
    covariance: np.ndarray
    """float64 [D, D], unbiased."""
    features: np.ndarray
    """float32 [N, D]: every image's, or a fixed random `MOST_KEPT` of them."""
    count: int
    """The number of images."""


def summarise(blocks: Iterable[np.ndarray], count: int) -> Statistics:
    """The statistics of `count` rows of features, which come a block at a time."""
    is_kept = np.zeros(count, bool)
    is_kept[fixed_choice(count, MOST_KEPT)] = True
    seen, kept = 0, []
    mean = scatter = np.zeros(())
    for block in blocks:
        kept.append(block[is_kept[seen : seen + len(block)]])
        # Chan, Golub and LeVeque's update, in which no large sums cancel.
        block_mean, share = block.mean(0, np.float64), len(block) / (seen + len(block))
        centred, shift = block - block_mean, block_mean - mean
        scatter = scatter + centred.T @ centred + np.outer(shift, shift * seen * share)
        mean, seen = mean + shift * share, seen + len(block)
    return Statistics(mean, scatter / (count - 1), np.concatenate(kept, dtype=np.float32), count)


def fixed_choice(count: int, most: int, seed: int = 0) -> np.ndarray:
    """A repeatable random sample of `range(count)`, of size `min(count, most)`, sorted.

    Taking the first indices would be biased, since data is often sorted by class.
    """
    return np.sort(np.random.RandomState(seed).permutation(count)[:most])
