"""Decoded images on disk, keyed by their content and by the target, so that each is decoded once.

A target has two files that only grow: `.pixels` holds rows of raw pixels, and `.index` holds a checksummed record for
each image, which points at a row. Rows reach the disk before the records that point at them, and the next writer cuts
off a torn row or record. So a kill at any moment loses a second of work and nothing else. A whole row is never
overwritten, so readers need no lock. A record holds its row's checksum too, which is compared at every read.
"""

import contextlib
import functools
import io
import logging
import math
import os
import shutil
import struct
import threading
import time
import weakref
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from stylegan.data.decoding import Content, Decoded, Target, Traits, in_eight_bits
from stylegan.data.values import Storage, Values
from stylegan.errors import StyleGANError
from stylegan.io.locks import locked
from stylegan.locations import cache_dir

log = logging.getLogger(__name__)

_VERSION = 3  # Raise it whenever the layout changes, or the pixels that `decode` gives.
_FIELDS = struct.Struct("<16s16sqQ???B4d")  # Hash of the stamp, then an Entry.
_RECORD = struct.Struct(f"<{_FIELDS.size}sI")  # The fields and their CRC.
_COMMIT_SECONDS = 1.0
_DISK_RESERVE = 4 * 1024**3  # Checkpoints may need the same disk, and matter more.

NOT_CACHED = -1


class Entry(NamedTuple):
    """What is known of one readable image."""

    digest: bytes
    row: int
    """Where its pixels are, or NOT_CACHED."""
    checksum: int
    """Of its pixels."""
    traits: Traits


def checksum_of(pixels: NDArray[np.uint8]) -> int:
    return xxhash.xxh3_64_intdigest(pixels.data)


def digest_of(content: Content, target: Target) -> bytes:
    content = in_eight_bits(content, target.ranges)
    if isinstance(content, bytes):
        return xxhash.xxh3_128_digest(content)
    return xxhash.xxh3_128_digest(repr(content.shape).encode() + content.tobytes())


class PixelCache:
    """The index of one target's cache. If the cache cannot be written, it warns once and stores nothing more."""

    def __init__(self, target: Target) -> None:
        settings = f"{_VERSION} {target.fit} {target.background} {target.ranges}".encode()
        name = f"{target.width}x{target.height}x{target.channels}-{xxhash.xxh3_64_hexdigest(settings)}"
        self._pixels_path = cache_dir("images") / f"{name}.pixels"
        self._index_path = self._pixels_path.with_suffix(".index")
        self._row_bytes = math.prod(target.shape)
        self._by_stamp: dict[bytes, Entry] = {}
        self._by_digest: dict[bytes, Entry] = {}
        self._records = 0
        self._writer: _Writer | None = None
        self.reader: RowReader | None = None
        with contextlib.suppress(OSError):  # A cache that is missing or unreadable is an empty one.
            self._read_new_records()

    def by_stamp(self, stamp: str) -> Entry | None:
        """Finds an image without reading it, if it has not been touched."""
        return self._by_stamp.get(_key(stamp))

    def by_digest(self, digest: bytes) -> Entry | None:
        """Finds an image that was moved, renamed or copied."""
        return self._by_digest.get(digest)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Lets `add` store images. One process writes at a time; the next waits, and finds the work done."""
        with contextlib.ExitStack() as stack:
            with self._giving_up_on_failure():
                self._pixels_path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(self._pixels_path.with_suffix(".lock")))
                pixels = stack.enter_context(self._pixels_path.open("ab", buffering=0))
                index = stack.enter_context(self._index_path.open("ab", buffering=0))
                self._read_new_records()
                index.truncate(self._records * _RECORD.size)
                os.fsync(index.fileno())  # Dropped records must not come back to claim the rows written next.
                self._writer = _Writer(pixels, index, self._row_bytes)
            try:
                yield
            finally:
                with self._giving_up_on_failure():
                    if self._writer:
                        self._writer.commit()
                self._writer = None

    def add(self, stamp: str, digest: bytes, decoded: Decoded | None, *, still_to_come: int) -> Entry:
        """Record an image under its stamp. `decoded` may be None if `by_digest` knows the content."""
        entry = self._by_digest.get(digest)
        if entry is None:
            assert decoded is not None
            row = self._append(decoded.pixels, still_to_come)
            entry = self._by_digest[digest] = Entry(digest, row, checksum_of(decoded.pixels), decoded.traits)
        elif decoded:  # Arrays of different values may have the same pixels.
            entry = entry._replace(traits=decoded.traits)
        with self._giving_up_on_failure():
            if self._writer and entry.row != NOT_CACHED:
                *flags, values = entry.traits
                self._writer.add_record(_FIELDS.pack(_key(stamp), digest, entry.row, entry.checksum, *flags, *values))
        return entry

    def _append(self, pixels: NDArray[np.uint8], still_to_come: int) -> int:
        with self._giving_up_on_failure():
            if self._writer:
                if not self._writer.has_pixels:
                    self._check_room((still_to_come + 1) * self._row_bytes)
                return self._writer.add_pixels(pixels)
        return NOT_CACHED

    def _check_room(self, needed: int) -> None:
        free = shutil.disk_usage(self._pixels_path).free
        if free < needed + min(needed, _DISK_RESERVE):
            raise OSError(f"they need {needed / 1e6:,.0f} MB and room to spare, and {free / 1e6:,.0f} MB is free")

    def _read_new_records(self) -> None:
        """Stops at a record that is torn, or whose row is gone."""
        if self.reader is None:
            self.reader = RowReader(self._pixels_path)
        elif not self.reader.is_current():
            raise StyleGANError(f"The cache {self._pixels_path} was deleted while in use. Run the command again.")
        with self._index_path.open("rb") as file:
            file.seek(self._records * _RECORD.size)
            data = file.read()
        rows_on_disk = self._pixels_path.stat().st_size // self._row_bytes
        for fields, crc in _RECORD.iter_unpack(data[: len(data) - len(data) % _RECORD.size]):
            key, digest, row, checksum, *traits = _FIELDS.unpack(fields)
            if zlib.crc32(fields) != crc or row >= rows_on_disk:
                break
            self._by_stamp[key] = entry = Entry(digest, row, checksum, _traits(*traits))
            self._by_digest.setdefault(digest, entry)
            self._records += 1

    @contextlib.contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._writer = None
            log.warning(
                f"Cannot keep decoded images in {self._pixels_path.parent}: {error.strerror or error}. They will be "
                "decoded each time they are used, which is slower. Set STYLEGAN_CACHE to use another folder."
            )


class RowReader:
    """Reads rows straight into a batch, so the pixels never need to fit in memory."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("rb", buffering=0)
        self._lock = threading.Lock()
        self._is_damaged = False
        weakref.finalize(self, self._file.close)

    def is_current(self) -> bool:
        """Whether its path still leads to the file that it reads."""
        return os.path.samestat(os.fstat(self._file.fileno()), self._path.stat())

    def read_into(self, image: NDArray[np.uint8], row: int, checksum: int) -> bool:
        """False if the row is damaged. The cache is then deleted, so that the next start builds a sound one."""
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


class _Writer:
    """Appends rows at once, and their records only when the rows are safely on disk."""

    def __init__(self, pixels: io.FileIO, index: io.FileIO, row_bytes: int) -> None:
        self._pixels, self._index = pixels, index
        self._rows = os.fstat(pixels.fileno()).st_size // row_bytes
        pixels.truncate(self._rows * row_bytes)
        self._pending: list[bytes] = []
        self._last_commit = time.monotonic()
        self.has_pixels = False

    def add_pixels(self, pixels: NDArray[np.uint8]) -> int:
        """Returns the new row."""
        self.has_pixels = True
        _write_all(self._pixels, pixels.tobytes())
        self._rows += 1
        return self._rows - 1

    def add_record(self, fields: bytes) -> None:
        self._pending.append(_RECORD.pack(fields, zlib.crc32(fields)))
        if time.monotonic() - self._last_commit >= _COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        os.fsync(self._pixels.fileno())
        records, self._pending = b"".join(self._pending), []
        _write_all(self._index, records)
        self._last_commit = time.monotonic()


def _write_all(file: io.FileIO, data: bytes) -> None:
    """An unbuffered write may be short on a filling disk, which only the next write reports."""
    while data:
        data = data[file.write(data) :]


@functools.lru_cache(maxsize=4096)  # Most 8-bit images have the same few, and so share them in memory.
def _traits(converted: bool, upscaled: bool, lost_colour: bool, storage: int, *values: float) -> Traits:
    return Traits(converted, upscaled, lost_colour, Values(Storage(storage), *values))


def _key(stamp: str) -> bytes:
    return xxhash.xxh3_128_digest(stamp.encode(errors="surrogatepass"))
