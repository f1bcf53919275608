"""Warnings for images that would be trained on as something else than they are: flat, clipped or grey."""

import collections
import math
from collections.abc import Callable, Iterator, Mapping

from stylegan.config.data import format_range
from stylegan.data.decoding import Traits
from stylegan.data.phrases import listed
from stylegan.data.values import USUAL, Range, Ranges, Storage, Values, spanning

_TOLERATED_FLAT_SHARE = 0.01  # Any large set has a few pictures of fog.
_DULL_SHARE = 0.6  # Of the range. It takes in 15 bits in 16, and values from -0.02 to 1 in -1 to 1.
_NAMED_IMAGES = 3

Namer = Callable[[int], str]


def _by_storage(traits: Mapping[int, Traits]) -> dict[Storage, dict[int, Values]]:
    groups: dict[Storage, dict[int, Values]] = collections.defaultdict(dict)
    for index, each in traits.items():
        groups[each.values.storage][index] = each.values
    return groups


def warnings(traits: Mapping[int, Traits], name_of: Namer, ranges: Ranges, *, range_is_set: bool) -> Iterator[str]:
    """`traits` are those of the decoded images, by index."""

    def some(indices: list[int]) -> str:
        names = listed(map(name_of, sorted(indices)[:_NAMED_IMAGES])) + (", ..." * (len(indices) > _NAMED_IMAGES))
        return f"{len(indices):,} of {len(traits):,} images ({names})"

    for storage, images in _by_storage(traits).items():
        used, seen = ranges[storage], spanning(values.range for values in images.values())
        if not range_is_set and used not in USUAL:
            yield (
                f"The values run from {seen}, which fits no usual range. They are scaled so that {used.low:.7g} is "
                f"black and {used.high:.7g} is white. Set data.range to auto to confirm that, or to two other values."
            )
        if clipped := [index for index, values in images.items() if used.clips(values.range)]:
            yield (
                f"{some(clipped)} are clipped: the values run from {seen}, but black to white is {used}. "
                f"Unless that is meant, set data.range to auto, or to {_suggested(seen)}."
            )
        if flat := _flat(images, storage, used, seen):
            theirs = spanning(images[index].range for index in flat)
            bulk = spanning(images[index].bulk for index in flat)
            outliers = used.flattens(bulk) and not used.flattens(theirs)
            yield (
                f"{some(flat)} come out nearly flat: their values run from {theirs}"
                f"{f', and without outliers from {bulk}' if outliers else ''}, but black to white is {used}. "
                f"Set data.range to the values of black and white, such as {_suggested(bulk if outliers else theirs)}"
                f"{', or to auto' if used.flattens(seen) else ''}."
            )
        elif storage and not range_is_set and 0 < (share := seen.span / used.span) < _DULL_SHARE:
            yield (
                f"The values run from {seen}, but black to white is {used}, so they use only {math.ceil(share * 256)} "
                f"of 256 levels. Set data.range to auto to spread them, or to {format_range(*used)} if that is meant."
            )
    if greyed := [index for index, each in traits.items() if each.lost_colour]:
        yield f"{some(greyed)} are in colour, but will be used in grey. To keep the colour, set data.channels to 3."


def _flat(images: Mapping[int, Values], storage: Storage, used: Range, seen: Range) -> list[int]:
    """No range helps an image of one value. Among 8-bit images, a few dark ones are just dark."""
    varied = [index for index, values in images.items() if values.low < values.high]
    if used.flattens(seen) and (varied or (storage and seen.low < seen.high)):
        return list(images)
    flat = [index for index in varied if storage and used.flattens(images[index].bulk)]
    return flat if len(flat) > _TOLERATED_FLAT_SHARE * len(images) else []


def _suggested(seen: Range) -> str:
    return format_range(*(float(f"{value:.7g}") for value in seen))
