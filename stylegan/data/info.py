"""What a checkpoint remembers of its data, and whether a run may go on with the data it finds."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any, Self

from stylegan.data.phrases import counted, listed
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
    fingerprint: str
    """A hash of the images in order, their labels and how they are fitted. Empty if the images were not read."""

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as a checkpoint stores them."""
        return dataclasses.asdict(self) | {"class_names": list(self.class_names)}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`. Keys that a later version added are passed over."""
        known = {field.name: values[field.name] for field in dataclasses.fields(cls)}
        known["class_names"] = tuple(known["class_names"])
        return cls(**known)

    def check_resume(self, saved: "DatasetInfo") -> None:
        """Raise InputError unless a run trained on `saved` can continue on this data. Warn if the images differ."""
        advice = "Restore the data and its settings, or train in a new run_dir."
        if self._shape() != saved._shape():
            raise InputError(
                f"The run was trained on {saved._shape()}, but the data now gives {self._shape()}. {advice}"
            )
        if (self.label_dim, self.class_names) != (saved.label_dim, saved.class_names):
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

    def _shape(self) -> str:
        return f"{self.width}x{self.height} images with {counted(self.channels, 'channel')}"

    def _labels(self) -> str:
        if self.class_names:
            return f"{counted(self.label_dim, 'class', 'classes')} ({listed(self.class_names)})"
        return f"label vectors of length {self.label_dim}" if self.label_dim else "no labels"

    def _class_changes(self, saved: "DatasetInfo") -> str:
        if not (self.class_names and saved.class_names):
            return ""
        now, then = set(self.class_names), set(saved.class_names)
        changes = {"New": sorted(now - then), "Gone": sorted(then - now)}
        return "".join(f" {kind}: {listed(names)}." for kind, names in changes.items() if names)
