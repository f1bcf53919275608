"""The account of a pass over a source: what was used, changed and skipped."""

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


@dataclasses.dataclass
class Report:
    """Takes the outcome of each image, and stops the pass as soon as too many have been skipped."""

    source: Source
    target: Target
    config: DataConfig
    traits: dict[int, Traits] = dataclasses.field(default_factory=dict)
    """Of each image that was decoded, by its index in the source."""
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.skipped.update(self.source.left_out)
        self._stop_if_too_many_skipped("Label or remove them, or set data.labels to false")

    def use(self, index: int, traits: Traits) -> None:
        self.traits[index] = traits

    def skip(self, index: int, reason: str) -> None:
        self.skipped[self.source.names[index]] = reason
        self._stop_if_too_many_skipped("Mend or remove them")

    @functools.cached_property
    def ranges(self) -> dict[Storage, Range]:
        """After the pass, black to white for each storage that occurred: deep ones first, and the commonest first."""
        counts = collections.Counter(traits.values.storage for traits in self.traits.values())
        storages = sorted(counts, key=lambda storage: (not storage, -counts[storage], storage))
        return {storage: self.target.ranges[storage] for storage in storages}

    def conclude(self, used: Sequence[int], *, decoded: bool = True) -> Labels:
        """Give the warnings and the summary, and return the labels of the images used.

        Args:
            used: Indices in the source.
            decoded: False if only a sample of them was decoded.
        """
        source, target = self.source, self.target
        if not used:
            raise nothing_usable(source, self.skipped)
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
        if source.ignored:
            summary += f" Other files, ignored: {tallied(source.ignored)}."
        log.info(summary)
        range_is_set = self.config.range is not None
        for warning in fidelity.warnings(
            self.traits, source.names.__getitem__, target.ranges, range_is_set=range_is_set
        ):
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
