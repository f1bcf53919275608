"""Compare the stated standard errors with the real spread of the scores, over disjoint draws of both sets.

python benchmarks/error_bars.py REAL_IMAGES OTHER_IMAGES [--count 100] [--draws 20] [--patches 6]
"""

import argparse

import numpy as np
import quality

from stylegan.config.data import DataConfig
from stylegan.data import open_dataset
from stylegan.metrics import density_coverage, precision_recall
from stylegan.metrics.distances import estimate_fid, estimate_kid
from stylegan.metrics.estimates import errors_from_parts

_SHUFFLES = 20


def distances(reals: np.ndarray, others: np.ndarray) -> list[tuple[float, float]]:
    return [estimate_fid(reals, others), estimate_kid(reals, others)]


def all_scores(reals: np.ndarray, others: np.ndarray) -> list[tuple[float, float]]:
    found = distances(reals, others)
    for measure in (precision_recall, density_coverage):
        found += zip(measure(reals, others), errors_from_parts(measure, reals, others, iter), strict=True)
    return found


def ratios(estimates: list[list[tuple[float, float]]]) -> np.ndarray:
    """For each score, the mean stated error over the standard deviation of its values."""
    values, errors = np.array(estimates).T
    return errors.mean(1) / values.std(1, ddof=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reals", help="at least 2 × count × draws images")
    parser.add_argument("others", help="at least count × draws images, such as `generate --dataset` writes")
    parser.add_argument("--count", type=int, default=100, help="images in each set of a draw")
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--patches", type=int, default=6, help="DINOv2's patches a side")
    flags = parser.parse_args()
    features, rng = quality.Features(flags.patches), np.random.RandomState(0)

    def sets_of(path: str, sets: int) -> np.ndarray:
        dataset = open_dataset(DataConfig(path=path, labels=False))
        chosen = rng.choice(len(dataset), sets * flags.count, replace=False)
        return features(dataset.images(chosen)).reshape(sets, flags.count, -1)

    def shuffled(sets: np.ndarray) -> np.ndarray:
        return rng.permutation(np.concatenate(sets)).reshape(sets.shape)

    reals, more_reals = np.split(sets_of(flags.reals, 2 * flags.draws), 2)
    for name, sets in {"Other real images": more_reals, flags.others: sets_of(flags.others, flags.draws)}.items():
        once = ratios(list(map(all_scores, reals, sets)))
        print(f"{name}\n  FID, KID, precision, recall, density and coverage: {once.round(2)}")
        # The spread of so few draws is itself uncertain by about a fifth, so deal the same images out again.
        again = [ratios(list(map(distances, shuffled(reals), shuffled(sets)))) for _ in range(_SHUFFLES)]
        within = np.sum(np.abs(np.log(again)) < np.log(1.5), 0)
        print(f"  FID and KID over {_SHUFFLES} shuffles: median {np.median(again, 0).round(2)}, {within} within 1.5")


if __name__ == "__main__":
    main()
