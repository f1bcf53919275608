"""Keeping the cache within its limit, by deleting the entries that were least recently used.

A process that needs an entry holds a lease on it: a locked file in the cache's `in-use` folder. The kernel unlocks it
when the process dies, so a kill leaves nothing in the way.
"""

import collections
import contextlib
import math
import os
import re
import shutil
import time
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path

import filelock

from stylegan.errors import InputError
from stylegan.locations import cache_dir

_DEFAULT_GB = 20
_HASH = "[0-9a-f]{32}"
# The names of our entries in each folder. STYLEGAN_CACHE may name a folder that also holds a user's own files.
_ENTRIES = {
    "images": r"\d+x\d+x\d(?:-[0-9a-f]{16})+",
    "xla": r".+-[0-9a-f]{64}-cache",
    **dict.fromkeys(["buckets", "downloads", "findings", "programs", "ranges", "statistics"], _HASH),
}
# Entries in the other folders are read once, soon after they are written, so being recent protects them.
_LEASED_FOLDERS = "images", "buckets"
_RECENT_SECONDS = 600


class Lease:
    """Protects the cache entry at `path` from deletion while this object lives.

    The entry includes all files that have the same name but another suffix.
    """

    def __init__(self, path: Path) -> None:
        self._entry = path.name.partition(".")[0]
        self._file = cache_dir("in-use") / f"{self._entry}.{uuid.uuid4().hex}"
        with contextlib.suppress(OSError), _leases_frozen():
            lock = _lock(self._file)
            lock.acquire()
            weakref.finalize(self, _release, lock, self._file)
            os.utime(path)  # Marks it as used.

    def delete_if_alone(self, *paths: Path) -> bool:
        """Delete `paths` unless another lease protects this cache entry. Returns whether they were deleted."""
        with contextlib.suppress(OSError), _leases_frozen():
            if self._entry not in _leased_entries(but=self._file):
                for path in paths:
                    path.unlink()
                return True
        return False


def trim_cache(room_for: int = 0) -> None:
    """Delete entries, oldest first, until the cache would be within its limit with `room_for` more bytes."""
    limit = _limit()
    with contextlib.suppress(OSError), _leases_frozen():
        entries, leased = sorted(_entries()), _leased_entries()
        excess = sum(size for _, size, _, _ in entries) + room_for - limit
        for last_used, size, name, paths in entries:
            is_recent = paths[0].parent.name not in _LEASED_FOLDERS and last_used > time.time() - _RECENT_SECONDS
            if excess > 0 and name not in leased and not is_recent:
                with contextlib.suppress(OSError):
                    for path in paths:
                        shutil.rmtree(path) if path.is_dir() else path.unlink()
                    excess -= size


def _limit() -> float:
    text = os.environ.get("STYLEGAN_CACHE_GB") or str(_DEFAULT_GB)
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes >= 0:
        raise InputError(f"STYLEGAN_CACHE_GB is {text!r}. Give a number of gigabytes, such as {_DEFAULT_GB}.")
    return gigabytes * 1e9


def _entries() -> Iterator[tuple[float, int, str, list[Path]]]:
    """Yield each entry in the cache as (time of last use, size in bytes, name, paths)."""
    for folder, pattern in _ENTRIES.items():
        groups = collections.defaultdict(list)
        for path in cache_dir(folder).glob("*"):
            if match := re.fullmatch(rf"({pattern})(\.(pixels|index|lock|json|bin))?", path.name):
                groups[match[1]].append(path)
        for name, paths in groups.items():
            with contextlib.suppress(OSError):
                files = [file.stat() for path in paths for file in (path.iterdir() if path.is_dir() else [path])]
                # The time of last reading counts too, for entries that their readers do not mark.
                times = [path.stat().st_mtime for path in paths] + [file.st_atime for file in files]
                yield max(times), sum(file.st_size for file in files), name, paths


def _leased_entries(but: Path | None = None) -> set[str]:
    """The names of the cache entries in use, ignoring the lease file `but`. Also removes dead processes' leases."""
    leased = set()
    for file in cache_dir("in-use").glob("*.*"):
        if file != but and re.fullmatch(_HASH, file.suffix[1:]):
            lock = _lock(file)
            try:
                lock.acquire(timeout=0)
            except (filelock.Timeout, PermissionError):
                leased.add(file.stem)
            else:
                _release(lock, file)
    return leased


@contextlib.contextmanager
def _leases_frozen() -> Iterator[None]:
    """Hold the lock that keeps any process from taking a new lease.

    On a file system without locks it raises OSError, so nothing is ever deleted there.
    """
    cache_dir("in-use").mkdir(parents=True, exist_ok=True)
    with _lock(cache_dir("in-use") / "lock"):
        yield


def _lock(file: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(file, thread_local=False, fallback_to_soft=False)


def _release(lock: filelock.BaseFileLock, file: Path) -> None:
    with contextlib.suppress(OSError):
        lock.release()
        file.unlink()
