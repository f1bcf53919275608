"""The size and channels to train at: as configured, and otherwise as the images suggest."""

import collections
import statistics

import numpy as np

from stylegan.config.data import DataConfig
from stylegan.config.sizes import is_valid_size, parse_size
from stylegan.data.decoding import Header, Target, UnreadableImageError, read_header, unreadable_on_failure
from stylegan.data.report import nothing_usable
from stylegan.data.sources import Source

_SURVEYED_IMAGES = 256
_SURVEYED_BYTES = 256 * 1024 * 1024
_LARGEST_DERIVED_SIDE = 256
_SAME_SIZE_SHARE = 0.9
_TOLERATED_UPSCALE = 1.15  # 250 px images train at 256, not at 128.


def choose_target(source: Source, config: DataConfig) -> Target:
    """What is not configured comes from the headers of a bounded sample of the images, spread over the source."""
    headers = _survey(source) if config.resolution is None or config.channels is None else []
    width, height = _natural_size(headers) if config.resolution is None else parse_size(config.resolution)
    channels = config.channels or (1 if all(header.grey for header in headers) else 3)
    return Target(width, height, channels, config.fit, config.background)


def _survey(source: Source) -> list[Header]:
    count = len(source.names)
    wanted = min(count, _SURVEYED_IMAGES, max(16, _SURVEYED_BYTES // max(source.typical_bytes, 1)))
    headers, failures = [], {}
    for index in np.linspace(0, count - 1, wanted).round().astype(int).tolist():
        try:
            with unreadable_on_failure():
                headers.append(read_header(source.read(index)))
        except UnreadableImageError as reason:
            failures[source.names[index]] = str(reason)
    if not headers:
        raise nothing_usable(source, failures)
    return headers


def _natural_size(headers: list[Header]) -> tuple[int, int]:
    """The images' own size if they agree on a valid one. Otherwise a square that most of them can fill."""
    [(size, count)] = collections.Counter((header.width, header.height) for header in headers).most_common(1)
    if count >= _SAME_SIZE_SHARE * len(headers) and is_valid_size(*size):
        return size
    shorter_side = statistics.median(min(header.width, header.height) for header in headers)
    side = _LARGEST_DERIVED_SIDE
    while side > 8 and side > shorter_side * _TOLERATED_UPSCALE:
        side //= 2
    return side, side
