"""`Store`, one interface to a folder on a disk or in an object store. Storage failures are raised as OSError."""

import contextlib
import io
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from stylegan.errors import InputError
from stylegan.io.atomic import despite_readers, make_directory, remove_partials, replacing, sync_directory
from stylegan.io.locks import locked
from stylegan.locations import expand_home

WRITEBACK_BYTES = 16 * 2**20
_PIECE_BYTES = 4 * 2**20
TIMEOUT_SECONDS = 30.0  # for each call to an object store

Location = str | os.PathLike[str]
Pieces = Iterable[bytes | memoryview]


class Store(Protocol):
    """A folder on a disk or in a bucket. It need not exist until something is written to it."""

    root: str

    def locate(self, name: str) -> str:
        """The path or URL of a file in the folder."""

    def names(self, subfolder: str = "") -> list[str]:
        """List the names that are now in the folder, or in one of its subfolders."""

    def open(self, name: str) -> contextlib.AbstractContextManager[io.BufferedIOBase]: ...

    def age(self, name: str) -> float:
        """Seconds since the file was written. Callers use it to judge whether Google Drive has uploaded the file."""

    def write(self, name: str, pieces: Pieces) -> None:
        """Create or replace a file, atomically and durably."""

    def move(self, name: str, new_name: str) -> None: ...

    def delete(self, name: str) -> None: ...

    def claim(self, prefix: str, subfolders: Sequence[str] = ()) -> contextlib.AbstractContextManager[None]:
        """Become the one writer of the files with this prefix and of `subfolders`, and clear away unfinished writes."""


def is_remote(location: Location) -> bool:
    """Whether this is a URL. A typo such as `s3:/bucket` is refused, since it would make a folder called `s3:`."""
    if re.match(r"[a-z][a-z0-9+]+://", os.fspath(location)):
        return True
    # It may have been joined to another path by now.
    if typo := re.search(r"(?:^|/)((s3|gs):/+(.*))", os.fspath(location), re.IGNORECASE):
        raise InputError(f"{typo[1]} is neither a bucket nor a likely folder. Write {typo[2].lower()}://{typo[3]}.")
    return False


def store_at(location: Location, timeout: float = TIMEOUT_SECONDS) -> Store:
    if not is_remote(location):
        return DiskStore(Path(location))
    from stylegan.io.object_store import ObjectStore  # fsspec is slow to import.

    return ObjectStore(os.fspath(location), timeout)


def split(location: Location) -> tuple[Store, str]:
    """The folder that holds a file, and the file's name."""
    if is_remote(location):
        parent, _, name = os.fspath(location).rstrip("/").rpartition("/")
        if parent.endswith(":/"):
            raise InputError(f"There is no checkpoint in {location}.")
        return store_at(parent), name
    path = Path(expand_home(location))
    return DiskStore(path.parent), path.name


class DiskStore:
    def __init__(self, directory: Path) -> None:
        self._directory = Path(expand_home(directory)).absolute()
        self.root = str(self._directory)

    def locate(self, name: str) -> str:
        return str(self._directory / name)

    def names(self, subfolder: str = "") -> list[str]:
        try:
            return [path.name for path in (self._directory / subfolder).iterdir()]
        except FileNotFoundError:
            return []

    def open(self, name: str) -> io.BufferedReader:
        return (self._directory / name).open("rb")

    def age(self, name: str) -> float:
        return time.time() - (self._directory / name).stat().st_mtime

    def write(self, name: str, pieces: Pieces) -> None:
        make_directory((self._directory / name).parent)
        with replacing(self._directory / name, durable=True) as partial, partial.open("xb") as file:
            _write_with_writeback(file, pieces)

    def move(self, name: str, new_name: str) -> None:
        destination = self._directory / new_name
        make_directory(destination.parent)
        despite_readers(lambda: (self._directory / name).rename(destination))
        sync_directory(destination.parent)
        sync_directory(self._directory)

    def delete(self, name: str) -> None:
        despite_readers(lambda: (self._directory / name).unlink(missing_ok=True))

    @contextlib.contextmanager
    def claim(self, prefix: str, subfolders: Sequence[str] = ()) -> Iterator[None]:
        make_directory(self._directory)
        refusal = f"Another run is writing checkpoints to {self.root}. Stop it first, or use another folder."
        with locked(self._directory / f".{prefix}.lock", refusal=refusal):
            remove_partials(self._directory, rf"{re.escape(prefix)}_[^_]+\.pickle")
            for subfolder in filter(Path.is_dir, (self._directory / name for name in subfolders)):
                remove_partials(subfolder)
            yield


class OverlaidStore:
    """Two stores read as one. If both have a file, the one in `front` is read. Writes go to `behind`."""

    def __init__(self, front: Store, behind: Store) -> None:
        self._front, self._behind = front, behind
        self.root, self.locate, self.age, self.claim = behind.root, behind.locate, behind.age, behind.claim
        self.write, self.move, self.delete = behind.write, behind.move, behind.delete

    def names(self, subfolder: str = "") -> list[str]:
        # Files only ever move from the front to the back, so in this order none is missed.
        return list(dict.fromkeys(self._front.names(subfolder) + self._behind.names(subfolder)))

    def open(self, name: str) -> contextlib.AbstractContextManager[io.BufferedIOBase]:
        try:
            return self._front.open(name)
        except FileNotFoundError:
            return self._behind.open(name)


def pieces_of(file: io.BufferedIOBase) -> Iterator[bytes]:
    """Read a whole file in chunks, from its start, to pass to `Store.write`."""
    file.seek(0)
    while piece := file.read(_PIECE_BYTES):
        yield piece


def _write_with_writeback(file: io.BufferedWriter, pieces: Pieces) -> None:
    sent = 0
    for piece in pieces:
        file.write(piece)
        if file.tell() - sent >= WRITEBACK_BYTES and hasattr(os, "posix_fadvise"):
            # Linux takes this as the cue to start writing, so the disk works while the next pieces are hashed.
            os.posix_fadvise(file.fileno(), sent, file.tell() - sent, os.POSIX_FADV_DONTNEED)
            sent = file.tell()
