"""What a checkpoint remembers of its data, and whether a run may go on with the data it finds."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stylegan.config.data import format_range
from stylegan.data.phrases import counted, listed
from stylegan.data.values import Range
from stylegan.errors import InputError

log = logging.getLogger(__name__)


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
    """0 in a run from another trainer, which knows nothing of its data but the shape and the number of classes."""
    fingerprint: str
    """A hash of the images in order, their labels and how they are fitted. Empty if the images were not read."""
    range: tuple[float, float] | None = None
    """The stored values that became black and white. None if a checkpoint does not say."""
    vector_names: tuple[str, ...] = ()
    """What each number of a label vector stands for, where the data says."""
    label_sample: NDArray[np.float32] | None = dataclasses.field(default=None, compare=False, repr=False)
    """Real label vectors [n, label_dim], for sampling to draw from. None where labels are classes."""

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as a checkpoint stores them. `label_sample` is an array, and has an entry of its own there."""
        values = {name: value for name, value in vars(self).items() if name != "label_sample"}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`. Keys that a later version added are passed over."""
        known: dict[str, Any] = {
            field.name: tuple(value) if isinstance(value := values[field.name], list) else value
            for field in dataclasses.fields(cls)
            if field.name in values
        }
        return cls(**known)

    def check_resume(self, saved: "DatasetInfo") -> None:
        """Raise InputError unless a run trained on `saved` can continue on this data. Warn if the images differ."""
        advice = "Restore the data and its settings, or train in a new run_dir."
        if self._shape() != saved._shape():
            raise InputError(
                f"The run was trained on {saved._shape()}, but the data now gives {self._shape()}. {advice}"
            )
        renamed = self.vector_names and saved.vector_names and self.vector_names != saved.vector_names
        if renamed or self.label_dim != saved.label_dim or (saved.count and self.class_names != saved.class_names):
            raise InputError(
                f"The run was trained with {saved._labels()}, but the data now has {self._labels()}."
                f"{self._class_changes(saved)} {advice}"
            )
        if self.fingerprint and saved.fingerprint and self.fingerprint != saved.fingerprint:
            if self.count == saved.count:
                change = "images, their order, their labels or the way they are fitted have changed"
            else:
                verb = "added" if self.count > saved.count else "removed"
                change = f"images were {verb} ({saved.count:,} then, {self.count:,} now)"
            log.warning(f"Since the checkpoint was saved, {change}. Training continues on the data as it is now.")
        if self.range and saved.range and self.range != saved.range:
            log.warning(
                f"Black to white was {Range(*saved.range)} when the checkpoint was saved, and is {Range(*self.range)} "
                f"now. To keep the brightness as it was, set data.range to {format_range(*saved.range)}."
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
