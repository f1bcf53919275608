"""A score with its standard error, and ways to estimate that error for any metric."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

# A Watch wraps the iteration over a long computation's pieces, to show progress or raise to stop. The number of pieces
# depends on the arrays' shapes alone, so it is the same on every host.
Watch = Callable[[Sequence[Any]], Iterable[Any]]

_LARGE_PART, _SMALL_PART = 2500, 25  # Images in a part. Larger parts cost time, and smaller ones are unlike the whole.
_DEGREES_OF_FREEDOM = 16


class Estimate(NamedTuple):
    value: float
    error: float
    """The standard deviation that the value would have if both sets of images were drawn anew."""


def mean_of_repeats(repeats: Sequence[Estimate]) -> Estimate:
    """Average the scores of several sets of generated images, each scored against the same real images.

    The standard error has a part due to the generated images, estimated from the spread of the scores, and a part due
    to the real images. Only the first part shrinks with more repeats.
    """
    if len(repeats) == 1:
        return repeats[0]
    values, errors = np.array(repeats).T
    of_samples = values.var(ddof=1)
    of_reals = max(np.square(errors).mean() - of_samples, 0)
    return Estimate(float(values.mean()), math.sqrt(of_reals + of_samples / len(repeats)))


def errors_from_parts(
    measure: Callable[[np.ndarray, np.ndarray], Sequence[float]], reals: np.ndarray, fakes: np.ndarray, watch: Watch
) -> list[float]:
    """Estimate the standard error of each score that `measure` returns, for metrics with no formula for it.

    Both sets are split at random into k disjoint parts, whose scores are independent. The score of the whole has 1/k of
    their variance. A bootstrap would not do, since an image that is drawn twice becomes its own nearest neighbour.
    """
    fewer, more = sorted((len(reals), len(fakes)))
    parts = max(min(more // _LARGE_PART, fewer // _SMALL_PART), 2)
    rng, cuts = np.random.RandomState(0), math.ceil(_DEGREES_OF_FREEDOM / (parts - 1))
    pairs = [
        pair
        for _ in range(cuts)
        for pair in zip(*(np.array_split(rng.permutation(len(side)), parts) for side in (reals, fakes)), strict=True)
    ]
    scores = np.reshape(
        [measure(reals[of_reals], fakes[of_fakes]) for of_reals, of_fakes in watch(pairs)], (cuts, parts, -1)
    )
    return np.sqrt(scores.var(1, ddof=1).mean(0) / parts).tolist()


def trimmed_mean(values: np.ndarray) -> Estimate:
    """The mean of the values from the 1st to the 99th percentile, with Tukey and McLaughlin's standard error."""
    low, high = np.percentile(values, 1, method="lower"), np.percentile(values, 99, method="higher")
    kept = values[(low <= values) & (values <= high)]
    error = values.clip(low, high).std(ddof=1) * math.sqrt(len(values)) / len(kept)
    return Estimate(float(kept.mean()), float(error))
