"""Random access to images that are stored in a compressed stream."""

import contextlib
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import IO

from stylegan.errors import StyleGANError
from stylegan.locations import cache_dir


class Spool:
    """A thread-safe temporary file for unpacked images. It is deleted even if the process is killed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        # On the cache's disk if possible, since the usual temporary folder is often small, or in memory.
        nearest = next(folder for folder in cache_dir("images").absolute().parents if os.path.isdir(folder))  # noqa: PTH112
        self._folder = str(nearest) if os.access(nearest, os.W_OK) else tempfile.gettempdir()

    def append(self, content: bytes) -> int:
        """Add bytes at the end of the file, and return the offset at which they start."""
        with self._lock, self._explaining_failure():
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
                weakref.finalize(self, _discard, self._file)
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(content)
            return start

    def read(self, start: int, size: int) -> bytes:
        assert self._file is not None
        with self._lock, self._explaining_failure():
            self._file.seek(start)
            return self._file.read(size)

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StyleGANError(
                f"Cannot unpack the images in {self._folder}: {error.strerror}. Set STYLEGAN_CACHE to another folder."
            ) from error


def _discard(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # On a full disk, closing would fail to write the buffer once more.
        file.close()
