"""Reading and appending the rows of raw pixels in a cache file."""

import contextlib
import io
import logging
import os
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from stylegan.io.atomic import sync_file

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0


def checksum_of(pixels: NDArray[np.uint8]) -> int:
    return xxhash.xxh3_64_intdigest(pixels.data)


class RowReader:
    """Reads single images from a cache file straight into a batch, so the data set need not fit in memory."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("rb", buffering=0)
        self._lock = threading.Lock()
        self._is_damaged = False
        weakref.finalize(self, self._file.close)

    def is_current(self) -> bool:
        """Whether the open file is still the one at its path, and has not been replaced."""
        return os.path.samestat(os.fstat(self._file.fileno()), self._path.stat())

    def read_into(self, image: NDArray[np.uint8], row: int, checksum: int) -> bool:
        """Read one row of the cache into `image`, and return whether it matches `checksum`.

        If it does not, the cache is deleted, so that the next start builds a new one.
        """
        with self._lock:
            with contextlib.suppress(OSError):
                self._file.seek(row * image.nbytes)
                if self._file.readinto(image.data) == image.nbytes and checksum_of(image) == checksum:
                    return True
            if not self._is_damaged:
                self._is_damaged = True
                log.warning(f"The cache {self._path} is damaged. The images that it lost are decoded again.")
                with contextlib.suppress(OSError):
                    if self.is_current():
                        self._path.with_suffix(".index").unlink(missing_ok=True)
                        self._path.unlink()
        return False


class RowWriter:
    """Appends images to a cache file. Their index records are written only after the pixels are synced to disk."""

    def __init__(self, pixels: io.FileIO, index: io.FileIO, row_bytes: int) -> None:
        self._pixels, self._index = pixels, index
        self._rows = os.fstat(pixels.fileno()).st_size // row_bytes
        pixels.truncate(self._rows * row_bytes)
        self._pending: list[bytes] = []
        self._last_commit = time.monotonic()
        self.has_pixels = False

    def add_pixels(self, pixels: NDArray[np.uint8]) -> int:
        """Append an image, and return the number of its row."""
        self.has_pixels = True
        _write_all(self._pixels, pixels.tobytes())
        self._rows += 1
        return self._rows - 1

    def add_record(self, record: bytes) -> None:
        self._pending.append(record)
        if time.monotonic() - self._last_commit >= _COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        sync_file(self._pixels.fileno())
        records, self._pending = b"".join(self._pending), []
        _write_all(self._index, records)
        self._last_commit = time.monotonic()


def _write_all(file: io.FileIO, data: bytes) -> None:
    """Write all of `data`, or raise. On a nearly full disk, one unbuffered write may write only part of it."""
    while data:
        data = data[file.write(data) :]
