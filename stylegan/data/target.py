"""The size, channels and range of values to train at: as configured, and otherwise as the images suggest."""

import collections
import contextlib
import functools
import json
import statistics
from collections.abc import Callable

import xxhash

from stylegan.config.data import DataConfig, parse_range
from stylegan.config.sizes import is_valid_size, parse_size
from stylegan.console import progress
from stylegan.data.decoding import Header, Target, UnreadableImageError, read_header, read_values
from stylegan.data.report import nothing_usable
from stylegan.data.sources import Source
from stylegan.data.values import NOMINAL, Range, Ranges, Storage, default_range, legacy_range, own_range, spanning
from stylegan.io.atomic import write_atomically
from stylegan.locations import cache_dir

_SURVEYED_IMAGES = 256
_LARGEST_DERIVED_SIDE = 256
_SAME_SIZE_SHARE = 0.9
_TOLERATED_UPSCALE = 1.15  # 250 px images train at 256, not at 128.


def choose_target(source: Source, config: DataConfig, *, write_cache: bool = False) -> Target:
    """What is not configured comes from the headers of a bounded sample of the images, spread over the source."""
    headers = functools.cache(lambda: _survey(source))
    if config.resolution is None:
        width, height = _halved_to(config.max_resolution, *_natural_size(headers()))
    else:
        width, height = parse_size(config.resolution)
    channels = config.channels or (1 if all(header.grey for header in headers()) else 3)
    ranges = _remembered(source, config, lambda: _ranges(source, config, headers()), write_cache)
    return Target(width, height, channels, config.fit, config.background, ranges)


def _survey(source: Source) -> list[Header]:
    headers, failures = [], {}
    with source.map(read_header, source.sample(_SURVEYED_IMAGES)) as outcomes:
        for index, outcome in outcomes:
            if isinstance(outcome, UnreadableImageError):
                failures[source.names[index]] = str(outcome)
            else:
                headers.append(outcome)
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


def _halved_to(most: int | None, width: int, height: int) -> tuple[int, int]:
    while most and width * height > (most * _TOLERATED_UPSCALE) ** 2 and is_valid_size(width // 2, height // 2):
        width, height = width // 2, height // 2
    return width, height


def _ranges(source: Source, config: DataConfig, headers: list[Header]) -> Ranges:
    """`data.range` is meant for the deep images, and for 8-bit ones only where there are no others."""
    setting, unset_range = config.range, legacy_range if config.legacy else default_range
    ranges, has_deep = list(NOMINAL), any(header.storage for header in headers)
    if setting not in (None, "auto"):
        given = Range(*parse_range(setting))
        ranges = [given] * len(ranges)
        has_deep = has_deep or NOMINAL[Storage.BYTE].clips(given)
    elif setting or any(header.needs_measuring for header in headers):
        for storage, seen in _measure(source).items():
            ranges[storage] = own_range(seen) if setting else unset_range(seen, storage)
    if has_deep:
        ranges[Storage.BYTE] = NOMINAL[Storage.BYTE]
    return tuple(ranges)


def _measure(source: Source) -> dict[Storage, Range]:
    """The least and the greatest value in all of the images. Decoding will name those that cannot be read."""
    seen: dict[Storage, Range] = {}
    count = len(source.names)
    with progress("Measuring values", count) as advance, source.map(read_values, range(count)) as outcomes:
        for _, values in outcomes:
            if not isinstance(values, UnreadableImageError):
                seen[values.storage] = spanning([values.range, seen.get(values.storage, values.range)])
            advance(1)
    return seen


def _remembered(source: Source, config: DataConfig, choose: Callable[[], Ranges], write_cache: bool) -> Ranges:
    """So that a restart on the same files reads none of them."""
    key = xxhash.xxh3_128(f"{config.range} {bool(config.legacy)} {NOMINAL}".encode())
    for index in range(len(source.names)):
        key.update(source.stamp(index).encode(errors="surrogatepass"))
    path = cache_dir("ranges") / f"{key.hexdigest()}.json"
    with contextlib.suppress(OSError, ValueError):
        return tuple(Range(*pair) for pair in json.loads(path.read_bytes()))
    ranges = choose()
    if write_cache:
        with contextlib.suppress(OSError):  # The cache of pixels gives the warning.
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, json.dumps(ranges).encode())
    return ranges
