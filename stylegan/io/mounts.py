"""Stores for mounted drives: one with time limits, for a mount that may hang, and one for Google Drive."""

import contextlib
import io
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from stylegan.io import locks
from stylegan.io.stores import DiskStore, Pieces, Store
from stylegan.io.time_limit import LimitedReader, TimeLimit

T = TypeVar("T")

_BLOCK_BYTES = 8 * 2**20  # The time limit applies to each block of this size, as with a bucket.
_COLAB_DRIVE = "/content/drive/"


class LimitedStore:
    """A `Store` whose calls raise TimeoutError if they do not return within `seconds`."""

    def __init__(self, store: Store, seconds: float) -> None:
        self._store, self._seconds, self._limit = store, seconds, TimeLimit(seconds)
        self.root, self.locate = store.root, store.locate

    def names(self, subfolder: str = "") -> list[str]:
        return self._limit(self._store.names, subfolder)

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[io.BufferedIOBase]:
        with self._entered(lambda: self._store.open(name)) as file:
            yield io.BufferedReader(LimitedReader(file, self._limit, _BLOCK_BYTES))

    def age(self, name: str) -> float:
        return self._limit(self._store.age, name)

    def write(self, name: str, pieces: Pieces) -> None:
        """Write a file, with a time limit that grows with its size, because the final sync may send all of it."""
        size = 0

        def counted() -> Iterator[bytes | memoryview]:
            nonlocal size
            for piece in pieces:
                yield piece
                size += len(piece)

        self._limit.extended(lambda: self._store.write(name, counted()), by=lambda: self._seconds * size / _BLOCK_BYTES)

    def move(self, name: str, new_name: str) -> None:
        self._limit(self._store.move, name, new_name)

    def delete(self, name: str) -> None:
        self._limit(self._store.delete, name)

    def claim(self, prefix: str, subfolders: Sequence[str] = ()) -> contextlib.AbstractContextManager[None]:
        self.names()  # A hung mount shows here, without the long wait for a lock.
        return self._entered(lambda: self._store.claim(prefix, subfolders), wait=locks.SECONDS_FOR_ANOTHER_HOST)

    @contextlib.contextmanager
    def _entered(self, make: Callable[[], contextlib.AbstractContextManager[T]], wait: float = 0) -> Iterator[T]:
        """Enter the context manager that `make()` returns, with the time limit on both its entry and its exit.

        The entry may take `wait` seconds longer.
        """
        stack = contextlib.ExitStack()
        entered = self._limit.extended(lambda: stack.enter_context(make()), by=lambda: wait)
        try:
            yield entered
        finally:
            with contextlib.suppress(TimeoutError):
                self._limit(stack.close)


class DriveStore(DiskStore):
    """A folder on Google Drive as Colab mounts it. Drive uploads files after a delay, and keeps deleted ones."""

    UPLOAD_MINUTES = 30

    @staticmethod
    def holds(folder: str) -> bool:
        return folder.startswith(_COLAB_DRIVE)

    def delete(self, name: str) -> None:
        """Empty a file and then delete it, because Drive's trash counts against the user's quota."""
        parent, _, base = name.rpartition("/")
        # Under a temporary name, so that no reader finds an empty checkpoint, and the next claim clears it away.
        hidden = f"{parent}/.{base}.{secrets.token_hex(4)}.partial".lstrip("/")
        with contextlib.suppress(FileNotFoundError):
            self.move(name, hidden)
            os.truncate(self.locate(hidden), 0)
            super().delete(hidden)
