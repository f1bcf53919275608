"""The copy check: finding samples that are much nearer to one training image than new real images would be.

Each image gets a distance ratio: its distance to the nearest training image, divided by its distance to other similar
training images. Dividing keeps plain or blurred images, which are near to everything, from counting as copies. A sample
is a copy if its ratio is below a threshold, which is set from the ratios of real images that are not copies.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from stylegan.data import Dataset
from stylegan.metrics.estimates import Estimate
from stylegan.metrics.likeness import Gallery, Matches, thumbnail
from stylegan.metrics.statistics import fixed_choice

Watching = Callable[[str, Sequence[Any]], Iterator[Any]]  # as `estimates.Watch`, with a description of the work

# A real image's neighbours are its duplicates in any of three cases:
_JUMP = 0.35  # They stand apart, at under this share of the next neighbour's distance.
_SAME_DISTANCE, _SAME_RATIO = 0.1, 0.3  # They differ by no more than compression and resizing would.
_CROWD_RATIO = 0.25  # There are so many that even the last of the shortlist has a ratio below this.
_HIGHEST_THRESHOLD = 0.5  # However unlike the real images are, a copy is at least twice as near as the rivals.
_ACCUSED = 0.005  # the share of new real images that fall below the threshold
_MOST_PROBES = 1000
_BOOTSTRAPS = 200
_BATCH = 32
_NEAREST_SHOWN, _DUPLICATES_SHOWN = 32, 8


def _unwatched(_: str, pieces: Sequence[Any]) -> Iterator[Any]:
    return iter(pieces)


class Pair(NamedTuple):
    ratio: float
    image: np.ndarray
    nearest: int
    """The index of the nearest training image."""


class CopyCheck(NamedTuple):
    share: Estimate
    """The share of the samples that are copies."""
    threshold: float
    nearest: list[Pair]
    """The samples with the lowest ratios, from the lowest."""
    duplicate_share: float
    """The share of the training images that have a duplicate among the others, estimated if there are over 1,000."""
    duplicates: list[Pair]
    """Examples of such duplicates."""


class CopyDetector:
    """Finds samples that are copies of training images.

    The constructor reads the training images and calibrates the threshold. It uses the `held_out` images if there are
    any, and otherwise compares each training image with the others.
    """

    def __init__(self, training: Dataset, held_out: Dataset | None, watching: Watching = _unwatched) -> None:
        batches = watching("Reading the training images", _batches(np.arange(len(training))))
        thumbnails = np.concatenate([_thumbnails(training.images(batch)) for batch in batches])
        # Identical images are kept once, so that no number of them can crowd out the others.
        keys = thumbnails.reshape(len(thumbnails), -1).view(f"V{thumbnails[0].nbytes}")[:, 0]
        _, self._indices, counts = np.unique(keys, return_index=True, return_counts=True)
        self._gallery = Gallery(thumbnails[self._indices])

        probes = fixed_choice(len(counts), _MOST_PROBES)
        batches = watching("Looking for duplicates", _batches(probes))
        found = _joined([self._gallery.search(self._gallery.thumbnails[batch], batch) for batch in batches])
        is_near, is_single = _duplicates(found)[:, 0], counts[probes] == 1
        near_share = is_near[is_single].mean() if is_single.any() else 0
        self._duplicate_share = float(1 - (1 - near_share) * np.count_nonzero(counts == 1) / len(training))
        self._duplicates = [
            Pair(
                found.ratios[row, 0],
                training.images(self._indices[probes[[row]]])[0],
                self._indices[found.indices[row, 0]],
            )
            for row in np.flatnonzero(is_near)[:_DUPLICATES_SHOWN]
        ]

        if held_out is not None:
            batches = watching("Held-out images", _batches(fixed_choice(len(held_out), _MOST_PROBES)))
            found = _joined([self._gallery.search(_thumbnails(held_out.images(batch))) for batch in batches])
        self._innocent = _innocent_ratios(found)

    def check(self, samples: Iterator[np.ndarray], count: int, watching: Watching = _unwatched) -> CopyCheck:
        """Look for copies of training images among `samples`, which yields `count` uint8 images [H, W, C].

        Only the few samples that are nearest to a training image are kept in memory.
        """
        ratios, nearest = [], list[Pair]()
        for rows in watching("Looking for copies", _batches(np.arange(count))):
            images = np.stack(list(islice(samples, len(rows))))
            found = self._gallery.search(_thumbnails(images))
            ratios.append(found.ratios[:, 0])
            nearest += map(Pair, ratios[-1], map(np.copy, images), self._indices[found.indices[:, 0]])
            nearest = sorted(nearest, key=lambda pair: pair.ratio)[:_NEAREST_SHOWN]
        share = self._share(np.sort(np.concatenate(ratios)))
        return CopyCheck(share, _threshold(self._innocent), nearest, self._duplicate_share, self._duplicates)

    def _share(self, sorted_ratios: np.ndarray) -> Estimate:
        """The fraction of the samples that are copies, with its standard error.

        The error combines the binomial error of the count with a bootstrap estimate of the error due to the threshold.
        """
        count, rng = len(sorted_ratios), np.random.RandomState(0)
        copies = int(np.searchsorted(sorted_ratios, _threshold(self._innocent)))
        thresholds = [_threshold(rng.choice(self._innocent, len(self._innocent))) for _ in range(_BOOTSTRAPS)]
        of_threshold = np.var(np.searchsorted(sorted_ratios, thresholds) / count)
        smoothed = (copies + 0.5) / (count + 1)  # Finding no copies does not make the error zero.
        return Estimate(copies / count, math.sqrt(smoothed * (1 - smoothed) / count + of_threshold))


def _duplicates(found: Matches) -> np.ndarray:
    """A mask [images, candidates] that is true where a match is a duplicate of the real image that it matches."""
    is_before_jump = np.pad(found.distances[:, :-1] < _JUMP * found.distances[:, 1:], [(0, 0), (0, 1)])
    is_apart = np.logical_or.accumulate(is_before_jump[:, ::-1], 1)[:, ::-1]
    is_same = (found.distances < _SAME_DISTANCE) & (found.ratios < _SAME_RATIO)
    is_crowd = found.ratios[:, -1:] < _CROWD_RATIO
    return is_apart | is_same | is_crowd


def _innocent_ratios(found: Matches) -> np.ndarray:
    """The distance ratios that real images get when they are not copies. The copy threshold is set from these.

    Matches with an image's own duplicates are left out, since they do not show how near a new image would come.
    """
    is_duplicate = _duplicates(found)
    if is_duplicate[:, 0].mean() <= 0.5:
        return found.ratios[~is_duplicate[:, 0], 0]
    # Most have duplicates, as when the data holds its own mirror images. Take the nearest image that is not one.
    ratios = np.where(is_duplicate, np.inf, found.ratios).min(1)
    return ratios[ratios < np.inf] if ratios.min() < np.inf else np.full(_MOST_PROBES, _SAME_RATIO)


def _threshold(innocent: np.ndarray) -> float:
    margin = 1 - 1 / math.sqrt(len(innocent) + 1)  # With few ratios, a new image may well fall below them all.
    return min(float(np.quantile(innocent, _ACCUSED, method="lower")) * margin, _HIGHEST_THRESHOLD)


def _batches(indices: np.ndarray) -> list[np.ndarray]:
    return [indices[start : start + _BATCH] for start in range(0, len(indices), _BATCH)]


def _thumbnails(images: np.ndarray) -> np.ndarray:
    return np.stack([thumbnail(image) for image in images])


def _joined(matches: list[Matches]) -> Matches:
    return Matches(*map(np.concatenate, zip(*matches, strict=True)))
