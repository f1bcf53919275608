"""One function for each metric in `config/metrics.py`. Each returns that metric's scores, in the order listed there."""

from collections.abc import Callable, Sequence

from stylegan.metrics.distances import estimate_fid, estimate_kid
from stylegan.metrics.estimates import Estimate, errors_from_parts, trimmed_mean
from stylegan.metrics.neighbours import density_coverage, precision_recall
from stylegan.metrics.sets import Reals, Samples


def frechet_distance(reals: Reals, samples: Samples) -> list[Estimate]:
    return [estimate_fid(reals.statistics(samples.check), samples.statistics, samples.watch("FID"))]


def kernel_distance(reals: Reals, samples: Samples) -> list[Estimate]:
    return [estimate_kid(reals.statistics(samples.check).features, samples.statistics.features, samples.watch("KID"))]


def precision_and_recall(reals: Reals, samples: Samples) -> list[Estimate]:
    return _with_errors("Precision and recall", precision_recall, reals, samples)


def density_and_coverage(reals: Reals, samples: Samples) -> list[Estimate]:
    return _with_errors("Density and coverage", density_coverage, reals, samples)


def share_of_copies(reals: Reals, samples: Samples) -> list[Estimate]:
    return [reals.check_for_copies(samples).share]


def path_length(_: Reals | None, samples: Samples) -> list[Estimate]:
    assert samples.path_lengths is not None
    return [trimmed_mean(samples.path_lengths(samples.watch("Path length")))]


def _with_errors(title: str, measure: Callable[..., Sequence[float]], reals: Reals, samples: Samples) -> list[Estimate]:
    features = reals.statistics(samples.check).features, samples.statistics.features
    values = measure(*features, samples.watch(title))
    return list(map(Estimate, values, errors_from_parts(measure, *features, samples.watch(f"{title}: errors"))))
