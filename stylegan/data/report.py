"""The account of a pass over a source: what was used, changed and skipped."""

import dataclasses
import logging
from collections.abc import Mapping

import numpy as np

from stylegan.data.decoding import Target
from stylegan.data.labels import Labels
from stylegan.data.phrases import counted, listed
from stylegan.data.sources import Source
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
    used: list[int] = dataclasses.field(default_factory=list)
    converted: int = 0
    upscaled: int = 0
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.skipped.update(self.source.left_out)
        self._stop_if_too_many_skipped()

    def use(self, index: int, *, converted: bool, upscaled: bool) -> None:
        self.used.append(index)
        self.converted += converted
        self.upscaled += upscaled

    def skip(self, index: int, reason: str) -> None:
        self.skipped[self.source.names[index]] = reason
        self._stop_if_too_many_skipped()

    def conclude(self, target: Target, *, decoded: bool = True) -> Labels:
        """Name the skipped files, log the summary, and return the labels of the images used, in source order."""
        if not self.used:
            raise nothing_usable(self.source, self.skipped)
        self.used.sort()
        labels = self.source.labels.subset(self.used)
        if self.skipped:
            heading = f"Skipped {counted(len(self.skipped), 'image')} in {self.source.path}:"
            log.warning(heading + _reasons(self.skipped, _LISTED_SKIPS))
        if decoded:
            counts = f"used, {self.converted:,} converted, {self.upscaled:,} upscaled, {len(self.skipped):,} skipped"
        else:
            counts = "found, not yet decoded"
        shape = f"{target.width}x{target.height}, {counted(target.channels, 'channel')}"
        summary = (
            f"Data: {self.source.path} at {shape}: {counted(len(self.used), 'image')} {counts}. {_described(labels)}"
        )
        if self.source.ignored:
            others = listed(f"{count:,} {extension}" for extension, count in sorted(self.source.ignored.items()))
            summary += f" Other files, ignored: {others}."
        log.info(summary)
        return labels

    def _stop_if_too_many_skipped(self) -> None:
        total = len(self.source.names) + len(self.source.left_out)
        if len(self.skipped) > max(_TOLERATED_SKIPS, _TOLERATED_SKIP_SHARE * total):
            raise InputError(
                f"At least {len(self.skipped):,} of the {total:,} images in {self.source.path} cannot be used, which "
                f"is too many to skip. Mend or remove them:{_reasons(self.skipped)}"
            )


def nothing_usable(source: Source, failures: Mapping[str, str]) -> InputError:
    return InputError(f"No usable image was found in {source.path}:{_reasons(failures)}")


def _reasons(failures: Mapping[str, str], limit: int = 10) -> str:
    return "\n  " + listed((f"{name}: {reason}" for name, reason in sorted(failures.items())), limit, "\n  ")


def _described(labels: Labels) -> str:
    if not labels.class_names:
        return f"Labels are vectors of length {labels.dim}." if labels.dim else "No labels."
    counts = np.bincount(labels.values, minlength=labels.dim)
    each = (f"{name} ({count:,})" for name, count in zip(labels.class_names, counts, strict=True))
    return f"{counted(labels.dim, 'class', 'classes')}: {listed(each, _LISTED_CLASSES)}."
