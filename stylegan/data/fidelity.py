"""Checks that decoding has not spoilt the images by clipping their values, or losing their contrast or colour.

A loss that a config key asked for gives a warning. Where no key did, the data is refused with the key to set.
"""

import collections
from collections.abc import Callable, Mapping, Sequence

from stylegan.config.data import DataConfig, format_range
from stylegan.data.decoding import Traits
from stylegan.data.phrases import listed
from stylegan.data.values import Range, Ranges, Storage, Values, spanning
from stylegan.errors import InputError

_TOLERATED_FLAT_SHARE = 0.01  # Any large set has a few pictures of fog.
_TOLERATED_BLACK_SHARE = 0.1
_FEWEST_BLACK = 3
_NEARLY_BLACK = 31  # The brightest level of such an 8-bit image.
_NAMED_IMAGES = 3


def check(traits: Mapping[int, Traits], names: Sequence[str], ranges: Ranges, config: DataConfig) -> list[str]:
    """Check the decoded images for clipped values, lost contrast and lost colour.

    Returns the warnings, or raises InputError. `traits` has an item for each decoded image, by its index in `names`.
    """

    def some(indices: list[int]) -> str:
        shown = listed(names[index] for index in sorted(indices)[:_NAMED_IMAGES])
        return f"{len(indices):,} of {len(traits):,} images ({shown}{', ...' * (len(indices) > _NAMED_IMAGES)})"

    by_storage: dict[Storage, dict[int, Values]] = collections.defaultdict(dict)
    for index, each in traits.items():
        by_storage[each.values.storage][index] = each.values
    warnings = []
    for storage, images in by_storage.items():
        used, seen = ranges[storage], spanning(values.range for values in images.values())
        if clipped := [index for index, values in images.items() if used.clips(values.range)]:
            warnings.append(
                f"{some(clipped)} are clipped: the values run from {seen}, but black to white is {used}. "
                f"Unless that is meant, set data.range to auto, or to {_suggested(seen)}."
            )
        if storage:
            warnings += _check_contrast(images, used, some, config)
        elif config.range is None and not config.companions:
            _refuse_nearly_black(images, len(traits), some)
    if greyed := [index for index, each in traits.items() if each.lost_colour]:
        warnings.append(f"{some(greyed)} are in colour, but will be used in grey, since data.channels is 1.")
    return warnings


def _check_contrast(
    images: Mapping[int, Values], used: Range, some: Callable[[list[int]], str], config: DataConfig
) -> list[str]:
    """Warn or raise if images of more than 8 bits have almost no contrast once they are scaled to the range `used`.

    One hot pixel, or a -9999 that marks missing data, can stretch the range that far.
    """
    flat = [index for index, values in images.items() if values.low < values.high and used.flattens(values.bulk)]
    if len(flat) <= _TOLERATED_FLAT_SHARE * len(images):
        return []
    bulk = spanning(images[index].bulk for index in flat)
    if not used.flattens(bulk):  # Each is flat at a level of its own, so no range would help.
        return []
    problem = (
        f"{some(flat)} come out nearly flat: without outliers their values run from {bulk}, but black to white is "
        f"{used}."
    )
    if config.range in (None, "auto") and len(flat) > len(images) / 2:
        raise InputError(
            f"{problem} Set data.range to {_suggested(bulk)} to spread those values and clip the rest, "
            f"or to {format_range(*used)} to keep every value."
        )
    return [f"{problem} Unless that is meant, set data.range to the values of black and white."]


def _refuse_nearly_black(images: Mapping[int, Values], total: int, some: Callable[[list[int]], str]) -> None:
    """Raise InputError if many 8-bit images are nearly black, as masks that hold class numbers are.

    A few are tolerated, since they may be very dark photos.
    """
    dark = [index for index, values in images.items() if values.low < values.high <= _NEARLY_BLACK]
    if len(dark) >= min(_FEWEST_BLACK, total) and len(dark) > _TOLERATED_BLACK_SHARE * total:
        seen = spanning(images[index].range for index in dark)
        remedy = "Set data.range to auto to brighten them" if len(dark) == total else "If they are masks, remove them"
        raise InputError(
            f"{some(dark)} are nearly black: their values run from {seen}, out of 255. {remedy}, or set data.range to "
            "0,255 to train on them as they are."
        )


def _suggested(seen: Range) -> str:
    return format_range(*(float(f"{value:.7g}") for value in seen))
