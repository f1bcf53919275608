"""Checking, before each write, that a path still leads to the folder which this trainer locked.

The lock itself cannot detect this: it stays held when its folder is deleted, moved, unmounted or mounted over.
"""

import contextlib
import errno
import io
import secrets
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from stylegan.errors import is_full
from stylegan.io.stores import Pieces, Store
from stylegan.run_files import names


class Mark:
    """An empty marker file with a random name. If it disappears, the trainer knows that its folder has gone."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: Path | None = None

    @contextlib.contextmanager
    def placed(self) -> Iterator[None]:
        """Create the marker for the length of a `with` block, and delete those that killed trainers have left.

        Call this with the folder's lock held.
        """
        for stale in self._folder.glob(names.MARK.format("*")):
            stale.unlink(missing_ok=True)
        file = self._folder / names.MARK.format(secrets.token_hex(8))
        try:
            file.touch()
            self._file = file
        except OSError as error:
            if not is_full(error):  # A full folder is no reason to refuse a run whose store has room.
                raise
        try:
            yield
        finally:
            self._file = None
            with contextlib.suppress(OSError):
                file.unlink()

    @property
    def is_gone(self) -> bool:
        file = self._file
        return file is not None and not file.exists() and file is self._file


class GuardedStore:
    """A `Store` that calls `check` before each use. `check` raises if the folder is no longer the run's."""

    def __init__(self, store: Store, check: Callable[[], None]) -> None:
        self._store, self._check = store, check
        self.root, self.locate, self.age = store.root, store.locate, store.age

    def names(self, subfolder: str = "") -> list[str]:
        self._check()
        return self._store.names(subfolder)

    def open(self, name: str) -> contextlib.AbstractContextManager[io.BufferedIOBase]:
        self._check()
        return self._store.open(name)

    def write(self, name: str, pieces: Pieces) -> None:
        self._check()
        self._store.write(name, pieces)

    def move(self, name: str, new_name: str) -> None:
        self._check()
        self._store.move(name, new_name)

    def delete(self, name: str) -> None:
        self._check()
        self._store.delete(name)

    def claim(self, prefix: str, subfolders: Sequence[str] = ()) -> contextlib.AbstractContextManager[None]:
        self._check()
        return self._store.claim(prefix, subfolders)


class MarkedStore(GuardedStore):
    """A `checkpoint.dir` on a disk, which detects that its folder has been unmounted, moved or replaced.

    `claim` puts a marker file in the folder. While that is missing, every use raises ConnectionError, as a store that
    is down would.
    """

    def __init__(self, store: Store) -> None:
        super().__init__(store, self._check_mark)
        self._mark = Mark(Path(store.root))

    @contextlib.contextmanager
    def claim(self, prefix: str, subfolders: Sequence[str] = ()) -> Iterator[None]:
        with super().claim(prefix, subfolders), self._mark.placed():
            yield

    def _check_mark(self) -> None:
        if self._mark.is_gone:
            raise ConnectionError(errno.ENOTCONN, "the folder has been unmounted, moved or replaced")
