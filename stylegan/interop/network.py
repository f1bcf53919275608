"""The interface that checkpoints, exports and other trainers' files share, and its implementation for checkpoints."""

from collections.abc import Callable
from typing import Any, Protocol

from stylegan.checkpoint import CheckpointFile
from stylegan.io import trees
from stylegan.io.trees import Selection


class Network(Protocol):
    """A network's open file or folder, whose arrays are read on request."""

    kind: str
    location: str
    size: int  # in bytes
    version: int | None  # of its format
    tree: dict[str, Any]  # the entries, with anything that has `nbytes` in place of each array

    def read(self, selection: Selection) -> dict[str, Any]:
        """Read those of the selected entries that the network has, in the form that `read_checkpoint` gives."""

    def verify(self) -> bool:
        """Verify the checksums, and raise if any byte is damaged. Returns False if the format has no checksums."""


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
    """The selected part of a tree, with `load` applied to each leaf. A list's unselected items become None."""
    wanted = selection.prune(tree, "")
    if wanted is trees.ABSENT:
        return {}
    return trees.map_leaves(lambda leaf: None if leaf is trees.ABSENT else load(leaf), wanted)
