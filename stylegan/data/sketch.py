"""A small summary of a set of images, from which its overlap with another set can be estimated.

It holds the set's smallest hashes (a bottom-k sketch). Hashes are as good as random, so these are a fair sample, and
two sets that share images choose the same ones for it.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_HASHES = 256
_DIGITS = 12  # Hexadecimal digits kept of each 64-bit hash.


class Difference(NamedTuple):
    """How a data set differs from an earlier one. An edited image counts as one removed and one added."""

    kept: int
    added: int
    removed: int
    is_exact: bool
    """False where the counts are estimates, as they are above 255 images."""

    @property
    def is_other_data(self) -> bool:
        """Whether most images differ: fewer than half of the larger set are in both."""
        return self.kept < max(self.added, self.removed)

    def __str__(self) -> str:
        about = "" if self.is_exact else "about "
        return f"{about}{self.added:,} added, {self.removed:,} removed and {self.kept:,} the same"


def sketch_of(hashes: Iterable[int]) -> str:
    """The smallest 256 of these 64-bit hashes (a bottom-k sketch), shortened and joined as hexadecimal text."""
    smallest = np.unique(np.fromiter(hashes, np.uint64))[:_HASHES]
    return "".join(f"{each:016x}"[:_DIGITS] for each in smallest.tolist())


def difference(before: str, count_before: int, now: str, count_now: int) -> Difference:
    """Compare two sets by their sketches and their numbers of images."""
    old, new = ({text[n : n + _DIGITS] for n in range(0, len(text), _DIGITS)} for text in (before, now))
    # A full sketch says nothing of the hashes above its last one.
    ends = [text[-_DIGITS:] for text in (before, now) if len(text) == _HASHES * _DIGITS]
    if ends:
        old, new = ({each for each in sample if each <= min(ends)} for sample in (old, new))
    smaller = old if count_before <= count_now else new
    kept = round(min(count_before, count_now) * len(old & new) / max(len(smaller), 1))
    return Difference(kept, count_now - kept, count_before - kept, is_exact=not ends)
