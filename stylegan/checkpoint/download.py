"""Files on the web, fetched once into the cache."""

import hashlib
import http.client
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import filelock

from stylegan.checkpoint.errors import DamagedCheckpointError, StorageError, cause_of
from stylegan.console import progress
from stylegan.errors import InputError
from stylegan.locations import cache_dir

T = TypeVar("T")

PIECE_SIZE = 2**20
TIMEOUT_SECONDS = 60


def is_web_url(source: object) -> bool:
    return isinstance(source, str) and source.startswith(("http://", "https://"))


def without_query(url: str) -> str:
    """A URL fit for a message: the query of a signed one is a secret."""
    return url.partition("?")[0]


def download(url: str, check: Callable[[Path], None]) -> Path:
    """The cached copy of a URL. A download enters the cache only if it is whole and `check` does not raise."""
    cached = cache_dir("downloads") / hashlib.sha256(url.encode()).hexdigest()[:32]
    if cached.exists():
        return cached
    partial = cached.with_suffix(".partial")
    try:
        cached.parent.mkdir(parents=True, exist_ok=True)
        # The processes of one job ask for the same file at the same time.
        with filelock.FileLock(cached.with_suffix(".lock")):
            try:
                if not cached.exists():
                    _fetch(url, partial)
                    check(partial)
                    partial.replace(cached)
            finally:
                partial.unlink(missing_ok=True)
    except urllib.error.HTTPError as error:
        kind = InputError if error.code < 500 else StorageError
        raise kind(f"Cannot download {without_query(url)}: the server answered {error.code} {error.reason}.") from error
    except (ValueError, http.client.InvalidURL) as error:
        raise InputError(f"{without_query(url)} is not a valid URL.") from error
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", None) or cause_of(error)
        raise StorageError(f"Cannot download {without_query(url)}: {cause}.") from error
    return cached


def use_cached(url: str, use: Callable[[Path], T], check: Callable[[Path], None]) -> T:
    """Apply `use` to the cached copy of a URL, and to a new copy if it finds that one damaged."""
    cached = download(url, check)
    try:
        return use(cached)
    except DamagedCheckpointError:
        # It was good when it arrived, so the cache has spoilt it.
        cached.unlink(missing_ok=True)
        return use(download(url, check))


def _fetch(url: str, destination: Path) -> None:
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, destination.open("wb") as file:
        size = response.length
        with progress(f"Downloading {without_query(url)}", size) as advance:
            while piece := response.read(PIECE_SIZE):
                advance(file.write(piece))
        if size is not None and file.tell() != size:
            raise ConnectionError(f"the connection ended after {file.tell():,} of {size:,} bytes")
