"""The description of a data set that a checkpoint stores, and the check that a run can resume on today's data."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stylegan.config.data import format_range
from stylegan.data.phrases import counted, listed
from stylegan.data.pixel_art import PixelArt
from stylegan.data.sketch import Difference, difference
from stylegan.data.values import Range
from stylegan.errors import InputError

log = logging.getLogger(__name__)

_FIRST_RANGES = (
    "0,65535 for integer files, to 0,1 for float files, or for arrays to the first of 0,1 or -1,1 or 0,255 or 0,65535 "
    "that holds their values"
)
_EARLIER_CLASSES = (
    " If the data is unchanged, this version finds other class folders in it than the run's did. Set data.class_level "
    "to the level of the run's classes, where 1 is the outermost."
)


class OtherDataError(InputError):
    """Most of the images are not the ones that a run was trained on."""


@dataclasses.dataclass(frozen=True)
class DatasetInfo:
    """The shape, classes and identity of a data set."""

    width: int
    height: int
    channels: int
    label_dim: int
    """The number of classes, or the length of a label vector; 0 without labels."""
    class_names: tuple[str, ...]
    """Empty without labels, or where labels are vectors."""
    count: int
    """The number of images. It is 0, for unknown, in a run that was taken over from another trainer."""
    fingerprint: str
    """A hash of the images in order, their labels and how they are fitted. Empty if the images were not read."""
    range: tuple[float, float] | None = None
    """The stored values that became black and white. None if a checkpoint does not say."""
    vector_names: tuple[str, ...] = ()
    """What each number of a label vector stands for, where the data says."""
    pixel_art: PixelArt | None = None
    """How samples are finished. None unless the images are pixel art."""
    label_sample: NDArray[np.float32] | None = dataclasses.field(default=None, compare=False, repr=False)
    """Real label vectors [n, label_dim], for sampling to draw from. None where labels are classes."""
    sketch: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)
    """For `difference_from`: a sketch of the images as stored, and one of their decoded pixels. Empty if unknown."""
    derived_keys: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False, repr=False)
    """The values that the images gave to unset keys, such as `data.range`, for a run to save with its config."""

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain values for a checkpoint, without `derived_keys` and `label_sample` (stored apart)."""
        values = {name: value for name, value in vars(self).items() if name not in ("label_sample", "derived_keys")}
        values["pixel_art"] = self.pixel_art and self.pixel_art._asdict()
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`. Keys that a later version added are passed over."""
        known: dict[str, Any] = {
            field.name: tuple(value) if isinstance(value := values[field.name], list) else value
            for field in dataclasses.fields(cls)
            if field.name in values
        }
        known["pixel_art"] = PixelArt.of_entry(values)
        return cls(**known)

    def difference_from(self, saved: "DatasetInfo") -> Difference | None:
        """How many images were added and removed since `saved`, or None if that is unknown.

        Two images count as the same if they have the same file content or the same decoded pixels. Names and labels are
        ignored.
        """
        if self.fingerprint and self.fingerprint == saved.fingerprint:
            return Difference(self.count, 0, 0, is_exact=True)
        pairs = zip(saved.sketch, self.sketch, strict=False)
        return max((difference(old, saved.count, new, self.count) for old, new in pairs), default=None)

    def check_resume(self, saved: "DatasetInfo") -> None:
        """Raise InputError unless a run trained on `saved` can continue on this data. Warn if a few images differ."""
        advice = "Restore the data and its settings, or train in a new run_dir."
        images = self.difference_from(saved)
        if self._shape() == saved._shape() and images and images.is_other_data:
            kept = f"{'' if images.is_exact else 'about '}{images.kept:,}"
            raise OtherDataError(
                f"The run was trained on {counted(saved.count, 'image')}, of which {kept} are among these "
                f"{self.count:,}."
            )
        if self._shape() != saved._shape():
            raise InputError(
                f"The run was trained on {saved._shape()}, but the data now gives {self._shape()}. {advice}"
            )
        renamed = self.vector_names and saved.vector_names and self.vector_names != saved.vector_names
        if renamed or self.label_dim != saved.label_dim or (saved.count and self.class_names != saved.class_names):
            raise InputError(
                f"The run was trained with {saved._labels()}, but the data now has {self._labels()}."
                f"{self._class_changes(saved)} {advice}{_EARLIER_CLASSES if not saved.sketch else ''}"
            )
        if "data.range" in self.derived_keys:
            self._refuse_another_range(saved)
        if self.fingerprint and saved.fingerprint and self.fingerprint != saved.fingerprint:
            if self.count == saved.count:
                change = "images, their order, their labels or the way they are fitted have changed"
            else:
                verb = "added" if self.count > saved.count else "removed"
                change = f"images were {verb} ({saved.count:,} then, {self.count:,} now)"
            change += f": {images}" if images else ""
            log.warning(f"Since the checkpoint was saved, {change}. Training continues on the data as it is now.")
        if self.range and saved.range and self.range != saved.range:
            log.warning(
                f"Black to white was {Range(*saved.range)} when the checkpoint was saved, and is {Range(*self.range)} "
                f"now. To keep the brightness as it was, set data.range to {format_range(*saved.range)}."
            )

    def _refuse_another_range(self, saved: "DatasetInfo") -> None:
        """Raise InputError if the range of values found in the images may differ from the one the run trained with.

        That would change the images' brightness. It can happen to a run that saved no data.range, as those from before
        version 0.2 may not have.
        """
        assert self.range is not None
        if saved.range and saved.range != self.range:
            before = format_range(*saved.range)
        elif not saved.range and saved.fingerprint and self.fingerprint not in ("", saved.fingerprint):
            before = _FIRST_RANGES
        else:
            return
        raise InputError(
            f"Black to white would now be {Range(*self.range)}, which may not be what the run was trained with. To "
            f"continue as it began, set data.range to {before}."
        )

    def _shape(self) -> str:
        return f"{self.width}x{self.height} images with {counted(self.channels, 'channel')}"

    def _labels(self) -> str:
        if self.class_names:
            return f"{counted(self.label_dim, 'class', 'classes')} ({listed(self.class_names)})"
        names = f" ({listed(self.vector_names)})" if self.vector_names else ""
        return f"label vectors of length {self.label_dim}{names}" if self.label_dim else "no labels"

    def _class_changes(self, saved: "DatasetInfo") -> str:
        if not (self.class_names and saved.class_names):
            return ""
        now, then = set(self.class_names), set(saved.class_names)
        changes = {"New": sorted(now - then), "Gone": sorted(then - now)}
        return "".join(f" {kind}: {listed(names)}." for kind, names in changes.items() if names)
