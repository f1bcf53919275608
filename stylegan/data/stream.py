"""The endless stream of training batches: a pure function of the seed and the index of each sample.

Every draw is a hash of (seed, purpose, index) in plain integer arithmetic. So there is no state to save or replay, and
no library's random generator that a new version could change under a half-finished run.
"""

import contextlib
import enum
import functools
import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stylegan.data.dataset import Dataset
from stylegan.data.threads import map_ahead

_PREFETCHED_BATCHES = 3
_FAKE_LABEL_DRAWS = 3


class Batch(NamedTuple):
    """One host's share of a training step's data."""

    images: NDArray[np.uint8]
    """[b, height, width, channels]"""
    labels: NDArray[np.float32]
    """[b, label_dim]"""
    fake_labels: NDArray[np.float32]
    """[batch, 3, label_dim], for all hosts: draws from the data set's labels, one for each phase that makes fakes."""


class _Purpose(enum.IntEnum):
    ORDER = 0
    MIRROR = 1
    FAKE_LABEL = 2


@contextlib.contextmanager
def batches(
    dataset: Dataset, *, seed: int, start: int, batch: int, mirror: bool, places: ArrayLike | None = None
) -> Iterator[Iterator[Batch]]:
    """Yield an endless iterator of training batches, which are loaded in the background.

    Each epoch is a fresh permutation, and a batch may span several.

    Args:
        dataset: The images and labels.
        seed: Chooses the order, the mirroring and the fake labels.
        start: The index of the first sample: the number of images seen so far.
        batch: The size of the global batch.
        mirror: Whether to flip half of the samples left to right.
        places: Which of each global batch's samples to load, in rising order. By default all.
    """
    whole, count = np.arange(batch), len(dataset)
    own = whole if places is None else np.asarray(places)
    if start < 0 or not own.size or not np.array_equal(own, np.intersect1d(own, whole)):
        raise ValueError(f"Cannot take places {own} from batches of {batch} that start at sample {start}.")

    @functools.lru_cache(maxsize=1)
    def permutation(epoch: int) -> NDArray[np.intp]:
        return np.argsort(_hash(seed, _Purpose.ORDER, epoch, np.arange(count)), kind="stable")

    def load(first: int) -> Batch:
        samples = first + own
        epochs, ranks = np.divmod(samples, count)
        indices = np.concatenate([permutation(epoch)[ranks[epochs == epoch]] for epoch in np.unique(epochs)])
        images = dataset.images(indices)
        if mirror:
            for flipped in np.flatnonzero(_hash(seed, _Purpose.MIRROR, samples) % 2):
                _mirror(images[flipped])
        donors = _hash(seed, _Purpose.FAKE_LABEL, first + whole[:, None], np.arange(_FAKE_LABEL_DRAWS)) % count
        return Batch(images, dataset.labels(indices), dataset.labels(donors))

    pool = ThreadPoolExecutor(1, thread_name_prefix="batches")
    try:
        yield map_ahead(pool, load, itertools.count(start, batch), _PREFETCHED_BATCHES)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _hash(seed: int, *keys: ArrayLike) -> NDArray[np.uint64]:
    """Hash the seed and the keys, which are broadcast together, to 64 random bits an element, with SplitMix64."""
    bits = np.zeros(1, np.uint64)
    for key in (int(seed) % 2**64, *keys):
        bits = bits + (np.array(key, np.uint64, ndmin=1) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
    return bits


def _mirror(image: NDArray[np.uint8]) -> None:
    # A channel at a time, because NumPy copies slowly when the innermost axis is short.
    for channel in range(image.shape[-1]):
        image[..., channel] = image[:, ::-1, channel]
