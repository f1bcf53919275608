"""Decoded images on disk, so that each is decoded once for each size and fit.

A data set has two files that only grow: `.pixels` holds rows of raw pixels, and `.index` holds a checksummed record for
each image, which points at a row. Rows reach the disk before the records that point at them, and the next writer cuts
off a torn row or record. So a kill loses at most about a second of decoding. A whole row is never
overwritten, so readers need no lock. A record holds its row's checksum too, which is compared at every read.

Pixels that another data set's files hold already, as they do after the data was moved, are copied from there.
"""

import contextlib
import functools
import logging
import math
import shutil
import struct
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from stylegan.data.cache_limit import Lease
from stylegan.data.cache_rows import RowReader, RowWriter, checksum_of
from stylegan.data.decoding import Content, Decoded, Target, Traits, before_fitting
from stylegan.data.values import Storage, Values
from stylegan.errors import StyleGANError
from stylegan.io.atomic import sync_file
from stylegan.io.locks import locked
from stylegan.locations import cache_dir

log = logging.getLogger(__name__)

_VERSION = 4  # Raise it whenever the layout changes, or the pixels that `decode` gives.
_FIELDS = struct.Struct("<16s16sqQQ????B4d")  # Hash of the stamp, then an Entry.
_RECORD = struct.Struct(f"<{_FIELDS.size}sI")  # The fields and their CRC.
_DISK_RESERVE = 4 * 1024**3  # Checkpoints may need the same disk, and matter more.
_SEARCHED_CACHES = 4  # Of other data sets, the most recently used.
_ALWAYS_REWRITTEN_BYTES = 1_000_000_000
_TOLERATED_WASTE = 0.1  # The share of unused rows in a cache that is larger than that.

NOT_CACHED = -1


class Entry(NamedTuple):
    """The cache's record of one image: its content hash, where its pixels are, and what decoding found."""

    digest: bytes
    row: int
    """Where its pixels are, or NOT_CACHED."""
    checksum: int
    """Of its pixels."""
    array_hash: int
    traits: Traits


def digest_of(content: Content, target: Target) -> bytes:
    content = before_fitting(content, target)
    if isinstance(content, bytes):
        return xxhash.xxh3_128_digest(content)
    return xxhash.xxh3_128_digest(repr(content.shape).encode() + content.tobytes())


class _Index:
    """The records of one pair of cache files, and a reader of its pixels."""

    def __init__(self, pixels_path: Path, shape: tuple[int, int, int]) -> None:
        self._pixels_path, self._index_path = pixels_path, pixels_path.with_suffix(".index")
        self._shape, self._row_bytes = shape, math.prod(shape)
        self._by_stamp: dict[bytes, Entry] = {}
        self._by_digest: dict[bytes, Entry] = {}
        self._records = 0
        self.reader: RowReader | None = None
        with contextlib.suppress(OSError):  # A cache that is missing or unreadable is an empty one.
            self._read_new_records()

    def by_stamp(self, stamp: str) -> Entry | None:
        """Look an image up by its stamp (its path, size and dates), without reading its file."""
        return self._by_stamp.get(_key(stamp))

    def by_digest(self, digest: bytes) -> Entry | None:
        """Find an image by the hash of its content, which stays the same when it is moved or renamed."""
        return self._by_digest.get(digest)

    def rows(self) -> int:
        return len(self._by_digest)

    def load(self, entry: Entry) -> Decoded | None:
        """Read an entry's pixels from the cache. Returns None if they are damaged."""
        pixels = np.empty(self._shape, np.uint8)
        is_whole = self.reader and self.reader.read_into(pixels, entry.row, entry.checksum)
        return Decoded(pixels, entry.traits, entry.array_hash) if is_whole else None

    def _read_new_records(self) -> None:
        """Read the records added since the last call, up to the first that is damaged or whose row is missing."""
        if self.reader is None:
            self.reader = RowReader(self._pixels_path)
        elif not self.reader.is_current():
            raise StyleGANError(f"The cache {self._pixels_path} was deleted while in use. Run the command again.")
        with self._index_path.open("rb") as file:
            file.seek(self._records * _RECORD.size)
            data = file.read()
        rows_on_disk = self._pixels_path.stat().st_size // self._row_bytes
        for fields, crc in _RECORD.iter_unpack(data[: len(data) - len(data) % _RECORD.size]):
            key, digest, row, checksum, array_hash, *traits = _FIELDS.unpack(fields)
            if zlib.crc32(fields) != crc or row >= rows_on_disk:
                break
            self._by_stamp[key] = entry = Entry(digest, row, checksum, array_hash, _traits(*traits))
            self._by_digest.setdefault(digest, entry)
            self._records += 1


class PixelCache(_Index):
    """The disk cache of one data set's decoded images, at one size and with one set of decoding settings.

    If it cannot be written, it warns once and stores nothing more.
    """

    def __init__(self, target: Target, place: str, predecessor: _Index | None = None) -> None:
        """Open a data set's cache. `place` identifies the data set, by its location and which images are taken.

        `predecessor` is a deleted cache that is still open, to copy pixels from.
        """
        settings = f"{_VERSION} {target.fit} {target.background} {target.ranges} {bool(target.pads_to_32)}"
        settings += target.treatments
        self._prefix = f"{target.width}x{target.height}x{target.channels}-{_key(settings)[:8].hex()}-"
        path = cache_dir("images") / f"{self._prefix}{_key(place)[:8].hex()}.pixels"
        self.lease = Lease(path)
        super().__init__(path, target.shape)
        self._target, self._place, self._predecessor = target, place, predecessor
        self._writer: RowWriter | None = None
        self._others: list[_Index] = []

    def copy_by_stamp(self, stamp: str) -> tuple[bytes, Decoded] | None:
        """The digest and pixels of the image with this stamp, if another cache has it. Call it inside `writing`."""
        for other in self._others:
            if (entry := other.by_stamp(stamp)) and (decoded := other.load(entry)):
                return entry.digest, decoded
        return None

    def copy_by_digest(self, digest: bytes) -> Decoded | None:
        """The pixels of the image with this content hash, if another cache has it. Call it inside `writing`."""
        copies = (other.load(entry) for other in self._others if (entry := other.by_digest(digest)))
        return next(filter(None, copies), None)

    def start_again_if_wasteful(self, used: Collection[Entry]) -> "PixelCache | None":
        """Compact the cache if too many of its rows are not in `used`, as happens when images are deleted or edited.

        Deletes its files, and returns an empty cache that copies from this one. Returns None if it is left as it is.
        """
        rows, size = {entry.row for entry in used}, self.rows() * self._row_bytes
        tolerated = _TOLERATED_WASTE * self.rows() if size > _ALWAYS_REWRITTEN_BYTES else 0
        if NOT_CACHED in rows or not rows or self.rows() - len(rows) <= tolerated:
            return None
        has_room = shutil.disk_usage(self._pixels_path.parent).free >= size + min(size, _DISK_RESERVE)
        if has_room and self.lease.delete_if_alone(self._pixels_path, self._index_path):
            return PixelCache(self._target, self._place, self)
        return None

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Lock the cache and open it for `add`. A process that waited for the lock reuses what the last one wrote."""
        with contextlib.ExitStack() as stack:
            with self._giving_up_on_failure():
                self._pixels_path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(self._pixels_path.with_suffix(".lock")))
                pixels = stack.enter_context(self._pixels_path.open("ab", buffering=0))
                index = stack.enter_context(self._index_path.open("ab", buffering=0))
                self._read_new_records()
                index.truncate(self._records * _RECORD.size)
                sync_file(index.fileno())  # Dropped records must not come back to claim the rows written next.
                self._writer = RowWriter(pixels, index, self._row_bytes)
            self._others = [self._predecessor] if self._predecessor else self._recent_others()
            try:
                yield
            finally:
                with self._giving_up_on_failure():
                    if self._writer:
                        self._writer.commit()
                self._writer, self._predecessor, self._others = None, None, []

    def add(self, stamp: str, digest: bytes, decoded: Decoded | None, *, still_to_come: int) -> Entry:
        """Add a decoded image to the cache, and return its entry.

        `stamp` is the image's path, size and dates. `decoded` may be None if the cache already has an image with the
        content hash `digest`.
        """
        entry = self._by_digest.get(digest)
        if entry is None:
            assert decoded is not None
            row = self._append(decoded.pixels, still_to_come)
            entry = Entry(digest, row, checksum_of(decoded.pixels), decoded.array_hash, decoded.traits)
            self._by_digest[digest] = entry
        elif decoded:  # Arrays of different values may have the same pixels.
            entry = entry._replace(array_hash=decoded.array_hash, traits=decoded.traits)
        with self._giving_up_on_failure():
            if self._writer and entry.row != NOT_CACHED:
                *flags, values = entry.traits
                fields = _FIELDS.pack(_key(stamp), *entry[:-1], *flags, *values)
                self._writer.add_record(_RECORD.pack(fields, zlib.crc32(fields)))
        return entry

    def _recent_others(self) -> list[_Index]:
        with contextlib.suppress(OSError):
            paths = set(self._pixels_path.parent.glob(f"{self._prefix}*.pixels")) - {self._pixels_path}
            recent = sorted(paths, key=lambda path: -path.stat().st_mtime)[:_SEARCHED_CACHES]
            return [_Index(path, self._shape) for path in recent]
        return []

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


@functools.lru_cache(maxsize=4096)  # Most 8-bit images have equal traits, and can share one object.
def _traits(
    converted: bool, upscaled: bool, lost_colour: bool, lost_alpha: bool, storage: int, *values: float
) -> Traits:
    return Traits(converted, upscaled, lost_colour, lost_alpha, Values(Storage(storage), *values))


def _key(stamp: str) -> bytes:
    return xxhash.xxh3_128_digest(stamp.encode(errors="surrogatepass"))
