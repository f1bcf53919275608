"""What every form of a network offers, and a checkpoint in that guise."""

from collections.abc import Callable
from typing import Any, Protocol

from stylegan.checkpoint import CheckpointFile
from stylegan.io import trees
from stylegan.io.trees import Selection

# The entries that sampling needs, beside `architecture`.
EMA_ENTRIES = ("params_ema_G", "w_avg", "noise_const")


class Network(Protocol):
    """An open file or folder."""

    kind: str
    location: str
    size: int  # in bytes
    version: int | None  # of its format
    tree: dict[str, Any]  # the entries, with anything that has `nbytes` in place of each array

    def read(self, selection: Selection) -> dict[str, Any]:
        """The selected entries that it has, in the form that `read_checkpoint` gives."""

    def verify(self) -> bool:
        """Raise if any byte is damaged. Returns False if the format has no checksums to tell by."""


class Checkpoint:
    kind = "checkpoint"

    def __init__(self, file: CheckpointFile) -> None:
        self._file = file
        self.location, self.size, self.tree = file.location, file.size, file.tree
        self.version: int | None = self.tree["format_version"]

    def read(self, selection: Selection) -> dict[str, Any]:
        return self._file.read_present(selection)

    def verify(self) -> bool:
        self._file.verify()
        return True


def select(tree: dict[str, Any], selection: Selection, load: Callable[[Any], Any]) -> dict[str, Any]:
    """The selected part of a tree, with `load` applied to each leaf. None holds the place of a list's other items."""
    wanted = selection.prune(tree, "")
    if wanted is trees.ABSENT:
        return {}
    return trees.map_leaves(lambda leaf: None if leaf is trees.ABSENT else load(leaf), wanted)
