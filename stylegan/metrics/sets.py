"""The two sets of images that a metric compares: the samples and the real images. Their statistics are cached."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stylegan import parallel
from stylegan.console import progress
from stylegan.data import Dataset
from stylegan.metrics.cache import read_statistics, write_statistics
from stylegan.metrics.copies import CopyCheck, CopyDetector
from stylegan.metrics.estimates import Watch
from stylegan.metrics.extraction import Check, Extractor, Images
from stylegan.metrics.statistics import Statistics

_READ_AT_ONCE = 32


@dataclasses.dataclass
class Samples:
    """One set of images to be scored, with their feature statistics, which are computed on first use."""

    images: Images
    count: int
    path_lengths: Callable[[Watch], np.ndarray] | None
    """Gives `count` perceptual path lengths. Only a generator has them."""
    extractor: Extractor | None
    check: Check

    @functools.cached_property
    def statistics(self) -> Statistics:
        assert self.extractor is not None
        return self.extractor.statistics("Images to score", self.images, self.count, self.check)

    def watch(self, description: str) -> Watch:
        return functools.partial(self.watching, description)

    def watching(self, description: str, pieces: Sequence[Any]) -> Iterator[Any]:
        """Iterate over `pieces` with a progress bar. `self.check()` runs between items, and may raise to cancel."""
        self.check()
        with progress(description, len(pieces)) as advance:
            for piece in pieces:
                yield piece
                advance(1)
                self.check()


class Reals:
    """The real images that samples are scored against. One object serves all the evaluations of a run."""

    def __init__(self, dataset: Dataset, held_out: Dataset | None, extractor: Extractor | None) -> None:
        self.dataset, self._held_out, self._extractor = dataset, held_out, extractor
        self._statistics: Statistics | None = None
        self._detector: CopyDetector | None = None
        self.last_copy_check: CopyCheck | None = None

    def statistics(self, check: Check) -> Statistics:
        """The statistics of the real images' features, cached in memory and on disk. Every host must call this."""
        if self._statistics is not None:
            return self._statistics
        assert self._extractor is not None
        fingerprint, count = self.dataset.info.fingerprint, len(self.dataset)
        key = f"{fingerprint} {self._extractor.identity}"
        known = read_statistics(key) if fingerprint else None
        # If any host has to compute them, all must take their share.
        if not all(parallel.on_every_host(known is not None)) or known is None:
            known = self._extractor.statistics("Real images", images_of(self.dataset, np.arange(count)), count, check)
            if fingerprint:
                write_statistics(key, known)
        self._statistics = known
        return known

    def check_for_copies(self, samples: Samples) -> CopyCheck:
        self._detector = self._detector or CopyDetector(self.dataset, self._held_out, samples.watching)
        images = samples.images(range(samples.count))
        self.last_copy_check = self._detector.check(images, samples.count, samples.watching)
        return self.last_copy_check


def images_of(dataset: Dataset, chosen: np.ndarray) -> Images:
    """The data set's images at the indices `chosen`, read a few at a time."""

    def read(indices: range) -> Iterator[np.ndarray]:
        for start in range(0, len(indices), _READ_AT_ONCE):
            yield from dataset.images(chosen[indices[start : start + _READ_AT_ONCE]])

    return read
