"""The size, channels and range of values to train at: as configured, and otherwise as the images suggest."""

import collections
import functools
import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from stylegan.config.data import DataConfig, format_range, parse_range
from stylegan.config.sizes import is_valid_size, parse_size
from stylegan.console import progress
from stylegan.data.decoding import (
    MNIST_SIDE,
    Content,
    Header,
    Target,
    UnreadableImageError,
    in_eight_bits,
    read_header,
    read_look,
    read_values,
)
from stylegan.data.findings import remembered
from stylegan.data.pixel_art import Look, pixel_art_of
from stylegan.data.report import Report, UnlikeTheSampleError, nothing_usable
from stylegan.data.sources import Source
from stylegan.data.values import NOMINAL, Range, Ranges, Storage, default_range, own_range, spanning

Result = TypeVar("Result")

_SURVEYED_IMAGES = 256
_SURVEYED_FOR_PIXEL_ART = 64
_LARGEST_DERIVED_SIDE = 256
_SAME_SIZE_SHARE = 0.9
_TOLERATED_UPSCALE = 1.15  # 250 px images train at 256, not at 128.
_TRANSPARENT_SHARE = 0.1  # Of the images. One logo among photos is no reason for an alpha channel.
_BLACK_LEVEL = 4
_BLACK_BORDER_SHARE = 0.6  # Fashion-MNIST's garments touch two sides of the frame.


def read_with_target(
    source: Source, config: DataConfig, read: Callable[[Report], Result], *, write_cache: bool = False
) -> Result:
    """Choose the size, channels and range to decode to from a sample of the images, and return `read(report)`.

    The report starts empty, and holds that choice as its `target`. If `read` meets an image that needs more than the
    sample did, such as the only colour image, the target is chosen again with that image in the sample, and `read`
    starts again.
    """
    unusual: list[int] = []
    while True:
        try:
            return read(Report(source, _choose(source, config, unusual, write_cache), config, surveyed=unusual))
        except UnlikeTheSampleError as image:
            unusual.append(image.index)


def derived_keys(source: Source, target: Target, config: DataConfig) -> dict[str, Any]:
    """The values that were found from the images for unset `data.*` keys.

    A run saves them, so that its data is read the same way after images are added.
    """
    deep = set(target.ranges[Storage.BYTE + 1 :])
    found = {
        "range": format_range(*deep.pop()) if len(deep) == 1 else None,
        "pad_to_32": target.pads_to_32,
        "companions": False if source.companions else None,
    }
    unset = {f"data.{key}": value for key, value in found.items() if value is not None and getattr(config, key) is None}
    return unset | ({"data.pixel_art": bool(target.pixel_art)} if config.pixel_art == "auto" else {})


def _choose(source: Source, config: DataConfig, unusual: Sequence[int], write_cache: bool) -> Target:
    sample = sorted({*source.sample(_SURVEYED_IMAGES), *unusual})
    headers = functools.cache(lambda: _survey(source, sample))

    def find() -> tuple[Ranges, bool | None]:
        ranges = _ranges(source, config, headers())
        is_like_mnist = all(header.is_mnist_shaped for header in headers())
        return ranges, _lies_on_black(source, sample, ranges) if is_like_mnist else None

    inputs = itertools.chain([f"values {config.range}"], map(source.stamp, range(len(source.names))))
    ranges, on_black = remembered(inputs, find, write=write_cache, afresh=bool(unusual))
    size = None if config.resolution is None else parse_size(config.resolution)
    pads = config.pad_to_32
    if pads is None and on_black is not None:
        pads = on_black and config.fit != "stretch" and not (size and size[0] % MNIST_SIDE == 0)
    ranges = tuple(Range(*each) for each in ranges)
    looks = _looks(source, ranges, write_cache) if config.pixel_art else []
    art = pixel_art_of(looks, is_declared=config.pixel_art is True)
    if not size:
        natural = _size_of_pixel_art(looks) if art and not pads else _natural_size(headers(), bool(pads))
        size = _halved_to(config.max_resolution, *natural)
    channels = config.channels or max(_natural_channels(headers(), config), config.min_channels or 1)
    clears = channels == 4 and config.clear_transparent is not False
    return Target(*size, channels, config.fit, config.background, ranges, pads, art, clears)


def _looks(source: Source, ranges: Ranges, write_cache: bool) -> list[Look]:
    sample = source.sample(_SURVEYED_FOR_PIXEL_ART)

    def find() -> list[Look]:
        with source.map(lambda content: read_look(content, ranges), sample) as outcomes:
            return [look for _, look in outcomes if isinstance(look, Look)]

    inputs = [f"pixel art {ranges}", *map(source.stamp, sample)]
    return [Look(*look) for look in remembered(inputs, find, write=write_cache)]


def _survey(source: Source, sample: Sequence[int]) -> list[Header]:
    headers, failures = [], {}
    with source.map(read_header, sample) as outcomes:
        for index, outcome in outcomes:
            if isinstance(outcome, UnreadableImageError):
                failures[source.names[index]] = str(outcome)
            else:
                headers.append(outcome)
    if not headers:
        raise nothing_usable(source, failures)
    return headers


def _natural_size(headers: list[Header], pads_to_32: bool) -> tuple[int, int]:
    """The default training width and height.

    It is the images' own size if nearly all have the same valid one. Otherwise it is the largest power-of-two square,
    up to 256, that the median image fills with little or no upscaling.
    """
    sizes = [(32, 32) if pads_to_32 and each.is_mnist_shaped else (each.width, each.height) for each in headers]
    if size := _shared_size(sizes):
        return size
    shorter_side = statistics.median(map(min, sizes))
    side = _LARGEST_DERIVED_SIDE
    while side > 8 and side > shorter_side * _TOLERATED_UPSCALE:
        side //= 2
    return side, side


def _size_of_pixel_art(looks: list[Look]) -> tuple[int, int]:
    """The default size for pixel art: its own, or else the smallest power-of-two square that holds nearly all of it."""
    sizes = [(look.width, look.height) for look in looks]
    longer_side, side = sorted(map(max, sizes))[int(_SAME_SIZE_SHARE * (len(sizes) - 1))], 8
    while side < min(longer_side, _LARGEST_DERIVED_SIDE):
        side *= 2
    return _shared_size(sizes) or (side, side)


def _shared_size(sizes: list[tuple[int, int]]) -> tuple[int, int] | None:
    [(size, count)] = collections.Counter(sizes).most_common(1)
    return size if count >= _SAME_SIZE_SHARE * len(sizes) and is_valid_size(*size) else None


def _halved_to(most: int | None, width: int, height: int) -> tuple[int, int]:
    while most and width * height > (most * _TOLERATED_UPSCALE) ** 2 and is_valid_size(width // 2, height // 2):
        width, height = width // 2, height // 2
    return width, height


def _natural_channels(headers: list[Header], config: DataConfig) -> int:
    """The default number of channels: 4 if enough images are transparent, 1 if all are grey, and otherwise 3.

    It is never 4 if the user chose a background colour, since that asks for transparent images to be laid on it.
    """
    chose_background = config.background != DataConfig.model_fields["background"].default
    if not chose_background and sum(header.transparent for header in headers) >= _TRANSPARENT_SHARE * len(headers):
        return 4
    return 1 if all(header.grey for header in headers) else 3


def _lies_on_black(source: Source, sample: Sequence[int], ranges: Ranges) -> bool:
    """Whether most of the outermost pixels of these grey arrays are black, so that black padding would not show."""

    def black_share(content: Content) -> float:
        pixels = np.asarray(in_eight_bits(content, ranges))
        return float(np.mean(np.concatenate([pixels[[0, -1]], pixels.T[[0, -1]]]) <= _BLACK_LEVEL))

    with source.map(black_share, sample) as outcomes:
        return statistics.mean(share for _, share in outcomes if isinstance(share, float)) >= _BLACK_BORDER_SHARE


def _ranges(source: Source, config: DataConfig, headers: list[Header]) -> Ranges:
    """The values of black and white for each storage type, from `data.range` or measured from the images.

    `data.range` applies to images of more than 8 bits, and to 8-bit ones only where there are no others.
    """
    setting, ranges, has_deep = config.range, list(NOMINAL), any(header.storage for header in headers)
    if setting not in (None, "auto"):
        given = Range(*parse_range(setting))
        ranges = [given] * len(ranges)
        has_deep = has_deep or NOMINAL[Storage.BYTE].clips(given)
    elif setting or has_deep:
        found = {each: own_range(seen) if setting else default_range(seen, each) for each, seen in _measure(source)}
        # A kind that does not occur gets the range of one that does. So the result equals that of setting data.range.
        ranges = [found.get(each, found[max(found)]) for each in Storage] if found else ranges
    if has_deep:
        ranges[Storage.BYTE] = NOMINAL[Storage.BYTE]
    return tuple(ranges)


def _measure(source: Source) -> list[tuple[Storage, Range]]:
    """The least and greatest value in all the images, for each storage type.

    Unreadable images are passed over here. Decoding reports them later.
    """
    seen: dict[Storage, Range] = {}
    count = len(source.names)
    with progress("Measuring values", count) as advance, source.map(read_values, range(count)) as outcomes:
        for _, values in outcomes:
            if not isinstance(values, UnreadableImageError):
                seen[values.storage] = spanning([values.range, seen.get(values.storage, values.range)])
            advance(1)
    return list(seen.items())
