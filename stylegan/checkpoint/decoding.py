"""Reading a checkpoint file through its index. The pickle is checked but never unpickled."""

import io
import pickle
import re
from typing import Any

import numpy as np
import xxhash

from stylegan.checkpoint import placement, templates
from stylegan.checkpoint.errors import DamagedCheckpointError, ForeignFileError, NewerFormatError
from stylegan.checkpoint.index import FOOTER, FOOTER_FIELDS, FORMAT_VERSION, MAGIC, Index
from stylegan.errors import InputError
from stylegan.io import arrays, trees
from stylegan.io.records import ArrayRecord, checksum, records_in
from stylegan.io.trees import Selection

# Small enough that a piece is still in the processor's cache when it is hashed.
PIECE_SIZE = 2**19

_VERSION_AT_START = re.compile(rb"format_version\x94?K(.)", re.DOTALL)


def is_checkpoint(file: io.BufferedIOBase) -> bool:
    """Whether a file has the first or the last bytes of a checkpoint. It may still be damaged."""
    file.seek(0)
    if _VERSION_AT_START.search(file.read(64)):
        return True
    file.seek(max(file.seek(0, io.SEEK_END) - len(MAGIC), 0))
    return file.read() == MAGIC


class CheckpointFile:
    """An open checkpoint whose footer and index have passed their checks. Its arrays are read on request."""

    def __init__(self, file: io.BufferedIOBase, location: str) -> None:
        self.raw = file
        self.location = location
        self.size = file.seek(0, io.SEEK_END)
        self.index = self._read_index()
        self.tree = self.index.tree  # the entries, with a record in place of each array
        self.step: int = self.tree["step"]

    def read(self, selection: Selection, *, check_all: bool = False) -> dict[str, Any]:
        """Read the selected entries and verify their checksums. With `check_all`, verify the rest of the file too."""
        tree = self.tree
        if unmatched := selection.unmatched(tree):
            raise InputError(f"{self.location} has no {', '.join(unmatched)}. It holds {', '.join(tree)}.")

        entries = {name: selection.prune(entry, name) for name, entry in tree.items()}
        entries = {name: entry for name, entry in entries.items() if entry is not trees.ABSENT}
        targets: dict[ArrayRecord, np.ndarray] = {}
        for entry in entries.values():
            # A block for each entry lets a caller keep one and free the others.
            records = [record for _, record in records_in(entry)]
            targets.update(zip(records, arrays.empty_like_all(records), strict=True))
        self._scan(targets, check_all=check_all or selection.is_everything)

        def filled(leaf: Any) -> Any:
            if not isinstance(leaf, ArrayRecord):
                return leaf
            return trees.KeyData(leaf.prng_impl, targets[leaf]) if leaf.prng_impl else targets[leaf]

        return trees.map_leaves(filled, entries)

    def read_present(self, selection: Selection) -> dict[str, Any]:
        """Read the selected entries as NumPy trees. One that the file lacks is left out, and is no error."""
        selection = selection.within(self.tree)
        return templates.rebuild_entries({}, self.read(selection), selection, placement.as_numpy)

    def verify(self) -> None:
        """Verify every checksum in the file, without holding its arrays in memory."""
        self._scan({}, check_all=True)

    def _scan(self, targets: dict[ArrayRecord, np.ndarray], *, check_all: bool) -> None:
        """Read arrays into `targets` and verify them, in one forward pass, which suits disks and object stores."""
        scratch = memoryview(bytearray(PIECE_SIZE))
        opcodes_hash, position = xxhash.xxh3_64(), 0

        def hash_range(digest: xxhash.xxh3_64, start: int, size: int, target: memoryview | None = None) -> None:
            self.raw.seek(start)
            for done in range(0, size, PIECE_SIZE):
                piece = scratch[: size - done] if target is None else target[done : done + PIECE_SIZE]
                if self.raw.readinto(piece) != len(piece):
                    raise self._damaged("it ends early")
                digest.update(piece)

        for path, record in records_in(self.tree):
            if check_all:
                hash_range(opcodes_hash, position, record.offset - position)
                position = record.offset + record.nbytes
            if check_all or record in targets:
                array_hash = xxhash.xxh3_64()
                target = arrays.bytes_of(targets[record]) if record in targets else None
                hash_range(array_hash, record.offset, record.nbytes, target)
                if array_hash.intdigest() != record.checksum:
                    raise self._damaged(f"{path} fails its checksum")
        if check_all:
            hash_range(opcodes_hash, position, self.index.pickle_size - position)
            if opcodes_hash.intdigest() != self.index.opcodes_checksum:
                raise self._damaged("its pickle fails its checksum")

    def _read_index(self) -> Index:
        index_size, index_checksum = self._read_footer()
        pickle_size = self.size - FOOTER.size - index_size
        if pickle_size < 0:
            raise self._damaged(f"it claims an index of {index_size:,} bytes")
        text = self._bytes_at(pickle_size, index_size)
        if checksum(text) != index_checksum:
            raise self._damaged("its index fails its checksum")
        try:
            return Index.parse(text, pickle_size)
        except ValueError as error:
            raise self._damaged(f"its index is impossible ({error})") from error

    def _read_footer(self) -> tuple[int, int]:
        if self.size == 0:
            raise self._damaged("it is empty")
        footer = self._bytes_at(max(self.size - FOOTER.size, 0), FOOTER.size)
        if len(footer) < FOOTER.size or not footer.endswith(MAGIC):
            # A later format may end differently, but it will still begin with its version.
            if stated := _VERSION_AT_START.search(self._bytes_at(0, 64)):
                self._refuse_if_newer(ord(stated[1]))
                raise self._damaged("its end is missing or altered")
            start = self._bytes_at(0, 2)
            if start == b"PK" or (start.startswith(pickle.PROTO) and footer.endswith(pickle.STOP)):
                raise ForeignFileError(f"{self.location} is not a checkpoint of this package, but another program's.")
            raise DamagedCheckpointError(f"{self.location} is damaged, or is not a checkpoint of this package.")
        fields, fields_checksum, _ = FOOTER.unpack(footer)
        if checksum(fields) != fields_checksum:
            raise self._damaged("its footer fails its checksum")
        version, index_size, index_checksum = FOOTER_FIELDS.unpack(fields)
        self._refuse_if_newer(version)
        return index_size, index_checksum

    def _refuse_if_newer(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise NewerFormatError(
                f"{self.location} is in checkpoint format {version}, and this version of stylegan2-flax reads up to "
                f"format {FORMAT_VERSION}. Upgrade the package."
            )

    def _bytes_at(self, start: int, size: int) -> bytes:
        self.raw.seek(start)
        return self.raw.read(size)

    def _damaged(self, reason: str) -> DamagedCheckpointError:
        return DamagedCheckpointError(f"{self.location} is damaged: {reason}.")
