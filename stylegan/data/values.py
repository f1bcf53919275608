"""Scaling stored pixel values to 8 bits: choosing the values of black and white, and detecting clipping."""

import enum
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_FLAT_SHARE = 1 / 8  # Of the range, or 32 grey levels.
_ROUNDING_SHARE = 1 / 1000  # Of the range, and so below half a grey level.
_SAMPLED_VALUES = 4096
_OUTLIER_SHARE = 1 / 50  # Of the distinct values, at each end.


class Storage(enum.IntEnum):
    """How an image's values are stored. An image is "deep" if they are not plain 8-bit ones."""

    BYTE = 0
    INTEGER_FILE = 1
    FLOAT_FILE = 2
    INTEGER_ARRAY = 3
    FLOAT_ARRAY = 4


class Range(NamedTuple):
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:.7g} to {self.high:.7g}"

    @property
    def span(self) -> float:
        return self.high - self.low

    def clips(self, seen: "Range") -> bool:
        rounding = self.span * _ROUNDING_SHARE
        return seen.low < self.low - rounding or seen.high > self.high + rounding

    def flattens(self, seen: "Range") -> bool:
        return seen.span <= self.span * _FLAT_SHARE


Ranges = tuple[Range, ...]
"""The values of black and white for each Storage."""

_UNIT, _SIGNED, _BYTE, _WORD = USUAL = Range(0.0, 1.0), Range(-1.0, 1.0), Range(0.0, 255.0), Range(0.0, 65535.0)
NOMINAL: Ranges = _BYTE, _WORD, _UNIT, _UNIT, _UNIT


class Values(NamedTuple):
    """The storage type and the range of one image's pixel values, before scaling."""

    storage: Storage
    low: float
    high: float
    bulk_low: float
    """With `bulk_high`, the range without outliers such as a hot pixel, or the -9999 that marks missing data."""
    bulk_high: float

    @property
    def range(self) -> Range:
        return Range(self.low, self.high)

    @property
    def bulk(self) -> Range:
        return Range(self.bulk_low, self.bulk_high)


def measure(samples: NDArray[Any], storage: Storage) -> Values:
    """The range of an image's values, with and without outliers. Raises ValueError for NaN and infinity."""
    low, high = float(samples.min()), float(samples.max())
    if not np.isfinite(high - low):
        raise ValueError(f"its values must be finite, but run from {Range(low, high)}")
    # Among distinct values, a background or a marker counts once, however much of the image it fills.
    distinct = np.unique(samples.ravel()[:: samples.size // _SAMPLED_VALUES | 1])
    outliers = int(len(distinct) * _OUTLIER_SHARE)
    bulk = (float(distinct[outliers]), float(distinct[-1 - outliers])) if outliers else (low, high)
    return Values(storage, low, high, *bulk)


def spanning(ranges: Iterable[Range]) -> Range:
    lows, highs = zip(*ranges, strict=True)
    return Range(min(lows), max(highs))


def own_range(seen: Range) -> Range:
    """The values of black and white that stretch `seen` to full contrast: its minimum and its maximum.

    If those are equal, white is set higher, so that the single value is black.
    """
    return seen if seen.low < seen.high else Range(seen.low, seen.low + max(abs(seen.low), 1))


def default_range(seen: Range, storage: Storage) -> Range:
    """The default values of black and white for data whose values span `seen`.

    It is a conventional range, such as 0 to 1 or 0 to 4095, if the values fit in it and use enough of it. Otherwise it
    is their own range.
    """
    if storage == Storage.BYTE:
        return _BYTE
    if storage in (Storage.FLOAT_FILE, Storage.FLOAT_ARRAY):
        # Values from -0.02 to 1 would use only half of -1 to 1.
        candidates = [_UNIT, *[_SIGNED] * (seen.low < -0.1), _BYTE, *[_WORD] * (seen.high > _WORD.high / 2)]
    else:
        candidates = [_UNIT, _SIGNED, *(Range(0.0, 2.0**bits - 1) for bits in range(8, 17))]
    usual = next((candidate for candidate in candidates if not candidate.clips(seen)), None)
    return own_range(seen) if usual is None or (usual.flattens(seen) and seen.low < seen.high) else usual


def to_levels(samples: NDArray[Any], black_to_white: Range) -> NDArray[np.uint8]:
    black, white = black_to_white
    # Stored fingerprints depend on float32's rounding in the usual ranges. Other ranges may need more precision.
    exact = samples.astype(np.float32 if black_to_white in USUAL else np.float64)
    return np.rint((exact.clip(black, white) - black) * (255 / (white - black))).astype(np.uint8)
