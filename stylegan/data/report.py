"""The summary of reading a data set: which images were used, converted and skipped."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence

import numpy as np

from stylegan.config.data import DataConfig
from stylegan.data import fidelity
from stylegan.data.decoding import Target, Traits
from stylegan.data.labels import Labels
from stylegan.data.phrases import counted, listed, tallied
from stylegan.data.sources import Source
from stylegan.data.values import NOMINAL, Range, Storage
from stylegan.errors import InputError

log = logging.getLogger(__name__)

_TOLERATED_SKIPS = 5
_TOLERATED_SKIP_SHARE = 0.1
_LISTED_SKIPS = 100
_LISTED_CLASSES = 100


class UnlikeTheSampleError(Exception):
    """An image has colour or more than 8 bits, unlike the sample from which the channels and range were chosen."""

    def __init__(self, index: int) -> None:
        self.index = index


@dataclasses.dataclass
class Report:
    """Records which images were used or skipped, and raises InputError as soon as too many have been skipped."""

    source: Source
    target: Target
    config: DataConfig
    surveyed: Sequence[int] = ()
    """The images for which UnlikeTheSampleError was raised already."""
    traits: dict[int, Traits] = dataclasses.field(default_factory=dict)
    """Of each image that was decoded, by its index in the source."""
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.skipped.update(self.source.left_out)
        self._stop_if_too_many_skipped("Label or remove them, or set data.labels to false")

    def use(self, index: int, traits: Traits) -> None:
        needs_colour = traits.lost_colour and self.config.channels is None
        needs_range = traits.values.storage and self.config.range is None and self.target.ranges == NOMINAL
        if (needs_colour or needs_range) and len(self.surveyed) < 2:  # Once for each need.
            raise UnlikeTheSampleError(index)
        self.traits[index] = traits

    def skip(self, index: int, reason: str) -> None:
        self.skipped[self.source.names[index]] = reason
        self._stop_if_too_many_skipped("Mend or remove them")

    @functools.cached_property
    def ranges(self) -> dict[Storage, Range]:
        """The values of black and white for each storage type in the data.

        Types of more than 8 bits come first, and the commonest of them first.
        """
        counts = collections.Counter(traits.values.storage for traits in self.traits.values())
        storages = sorted(counts, key=lambda storage: (not storage, -counts[storage], storage))
        return {storage: self.target.ranges[storage] for storage in storages}

    def conclude(self, used: Sequence[int], *, decoded: bool = True) -> Labels:
        """Log the warnings and the summary of the data set, and return the labels of the images used.

        Args:
            used: Indices in the source.
            decoded: False if only a sample of them was decoded.
        """
        source, target = self.source, self.target
        if not used:
            raise nothing_usable(source, self.skipped)
        warnings = fidelity.check(self.traits, source.names, target.ranges, self.config)
        labels = source.labels.subset(used)
        if self.skipped:
            heading = f"Skipped {counted(len(self.skipped), 'image')} in {source.path}:"
            log.warning(heading + _reasons(self.skipped, _LISTED_SKIPS))
        if decoded:
            converted = sum(traits.converted for traits in self.traits.values())
            upscaled = sum(traits.upscaled for traits in self.traits.values())
            counts = f"used, {converted:,} converted, {upscaled:,} upscaled, {len(self.skipped):,} skipped"
        else:
            counts = f"found, {len(self.traits):,} of them tried"
        shape = f"{target.width}x{target.height}, {counted(target.channels, 'channel')}"
        summary = f"Data: {source.path} at {shape}: {counted(len(used), 'image')} {counts}. {_described(labels)}"
        if scaled := [str(each) for storage, each in self.ranges.items() if storage or each != NOMINAL[storage]]:
            summary += f" Black to white is {' or '.join(dict.fromkeys(scaled))}."
        if art := target.pixel_art:
            summary += (
                f" Read as pixel art, with about {art.palette_size} colours an image (data.pixel_art false turns that "
                "off)."
            )
        if flattened := sum(traits.lost_transparency for traits in self.traits.values()):
            summary += (
                f" {counted(flattened, 'transparent image')} laid on {target.background} (data.channels 4 keeps alpha)."
            )
        if source.companions:
            summary += f" Left out: {listed(source.companions)} (data.companions true keeps them)."
        if source.ignored:
            summary += f" Other files, ignored: {tallied(source.ignored)}."
        log.info(summary)
        for warning in warnings:
            log.warning(warning)
        return labels

    def _stop_if_too_many_skipped(self, remedy: str) -> None:
        total = len(self.source.names) + len(self.source.left_out)
        if len(self.skipped) > max(_TOLERATED_SKIPS, _TOLERATED_SKIP_SHARE * total):
            raise InputError(
                f"At least {len(self.skipped):,} of the {total:,} images in {self.source.path} cannot be used, which "
                f"is too many to skip. {remedy}:{_reasons(self.skipped)}"
            )


def nothing_usable(source: Source, failures: Mapping[str, str]) -> InputError:
    return InputError(f"No usable image was found in {source.path}:{_reasons(failures)}")


def _reasons(failures: Mapping[str, str], limit: int = 10) -> str:
    return "\n  " + listed((f"{name}: {reason}" for name, reason in sorted(failures.items())), limit, "\n  ")


def _described(labels: Labels) -> str:
    if labels.vector_names:
        return f"Labels are vectors of length {labels.dim}: {listed(labels.vector_names, _LISTED_CLASSES)}."
    if not labels.class_names:
        return f"Labels are vectors of length {labels.dim}." if labels.dim else "No labels."
    counts = np.bincount(labels.values, minlength=labels.dim)
    each = (f"{name} ({count:,})" for name, count in zip(labels.class_names, counts, strict=True))
    return f"{counted(labels.dim, 'class', 'classes')}: {listed(each, _LISTED_CLASSES)}."
