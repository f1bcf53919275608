"""An export's manifest: the format's version, every value that is not an array, and each array's type and checksum.

The checksums are needed because safetensors and Orbax may not notice a changed byte. docs/networks.md is the reference.
"""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from stylegan.checkpoint import DamagedCheckpointError, NewerFormatError
from stylegan.interop.network import select
from stylegan.io import arrays, trees
from stylegan.io.records import ArrayRecord, checksum, from_json, to_json
from stylegan.io.trees import Selection

FORMAT_VERSION = 1
NAME = "stylegan2-flax"

Keys = tuple[Any, ...]  # from the top of a tree to a leaf


@dataclasses.dataclass(frozen=True)
class Stored:
    """A placeholder for an exported array that is not yet read: its keys in the tree, and its `ArrayRecord`."""

    keys: Keys
    record: ArrayRecord

    @property
    def nbytes(self) -> int:
        return self.record.nbytes


def map_with_keys(function: Callable[[Keys, Any], Any], tree: Any, keys: Keys = ()) -> Any:
    if type(tree) not in trees.CONTAINERS:
        return function(keys, tree)
    children = trees.children(tree).items()
    return trees.with_children(tree, {key: map_with_keys(function, child, (*keys, key)) for key, child in children})


def describe(entries: dict[str, Any], **extras: Any) -> str:
    """Build the JSON manifest for an export of these checkpoint entries. `extras` become top-level fields."""

    def record(leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray):
            return leaf
        return ArrayRecord(leaf.dtype, leaf.shape, offset=0, checksum=checksum(arrays.bytes_of(leaf)))

    content = {
        "format_version": FORMAT_VERSION,
        "architecture": entries["architecture"],  # once more as plain JSON, for other programs
        **extras,
        "tree": to_json(trees.map_leaves(record, entries)),
    }
    return _compact(content | {"xxh3": _digest(content)})


class Manifest:
    def __init__(self, text: str | bytes, location: str) -> None:
        self._location = location
        try:
            self.content = json.loads(text)
            stated, self.version = self.content.pop("xxh3"), self.content["format_version"]
            if stated != _digest(self.content):
                raise self.damaged("its manifest fails its checksum")
            if self.version > FORMAT_VERSION:
                raise NewerFormatError(
                    f"{location} is in export format {self.version}, and this version of stylegan2-flax reads up to "
                    f"format {FORMAT_VERSION}. Upgrade the package."
                )
            records = dict(from_json(self.content["tree"]))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise self.damaged("its manifest cannot be read") from error
        self.tree: dict[str, Any] = map_with_keys(
            lambda keys, leaf: Stored(keys, leaf) if isinstance(leaf, ArrayRecord) else leaf, records
        )

    def read(self, selection: Selection, fetch: Callable[[Stored], np.ndarray]) -> dict[str, Any]:
        """Read the selected entries. `fetch` loads each array, which is then checked against its checksum."""

        def load(leaf: Any) -> Any:
            if not isinstance(leaf, Stored):
                return leaf
            array, record = fetch(leaf), leaf.record
            found = array.dtype, array.shape, checksum(arrays.bytes_of(array))
            if found != (record.dtype, record.shape, record.checksum):
                raise self.damaged(f"{'/'.join(map(str, leaf.keys))} fails its checksum")
            return array

        return select(self.tree, selection, load)

    def damaged(self, reason: str) -> DamagedCheckpointError:
        return DamagedCheckpointError(f"{self._location} is damaged: {reason}.")


def _compact(content: dict[str, Any]) -> str:
    return json.dumps(content, separators=(",", ":"))


def _digest(content: dict[str, Any]) -> str:
    return f"{checksum(_compact(content).encode()):016x}"
