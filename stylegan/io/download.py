"""Files on the web or the Hugging Face hub, fetched once into a cache."""

import hashlib
import http.client
import logging
import re
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from stylegan.console import progress
from stylegan.errors import DamagedFileError, InputError, UnavailableError, cause_of, storage_error
from stylegan.io import hub
from stylegan.io.atomic import replacing
from stylegan.io.locks import locked
from stylegan.locations import cache_dir

log = logging.getLogger(__name__)

T = TypeVar("T")

PIECE_SIZE = 2**20
TIMEOUT_SECONDS = 60
PAUSES_SECONDS = 1.0, 4.0, 10.0  # between the tries at a server that does not answer
_BUSY_STATUSES = 408, 429
_NAMES_A_FILE = re.compile(r"\w+=(?:[\w./-]|%2[0Ff])+\.(?:pkl|pickle|pth?|onnx|safetensors)")


def is_web_url(source: object) -> bool:
    return isinstance(source, str) and source.startswith(("http://", "https://"))


def without_query(url: str) -> str:
    """A URL fit for a message. The query of a signed one is a secret, so only a part that names the file stays."""
    address, _, query = url.partition("?")
    names = "&".join(filter(_NAMES_A_FILE.fullmatch, query.split("&")))
    return f"{address}?{names}" if names else address


def is_download(source: object) -> bool:
    return is_web_url(source) or (isinstance(source, str) and source.startswith(hub.SCHEME))


def use_download(address: str, use: Callable[[Path], T], check: Callable[[Path], object]) -> T:
    """Apply `use` to the cached copy of a URL or an `hf://` address, and to a new copy if it finds that one damaged.

    A URL's file enters the cache only if it is whole and `check` does not raise.
    """

    def copy(afresh: bool) -> Path:
        if is_web_url(address):
            return _download(address, check, afresh)
        try:
            return hub.fetch(address, afresh=afresh)
        except hub.NoLocksError as error:
            return _download(error.url, check, afresh)

    cached = retrying(lambda: copy(afresh=False))
    try:
        return use(cached)
    except DamagedFileError:
        return use(retrying(lambda: copy(afresh=True)))


def retrying(action: Callable[[], T]) -> T:
    """Try again, a few times, while the network or the server fails."""
    for pause in PAUSES_SECONDS:
        try:
            return action()
        except UnavailableError as error:
            log.warning("%s Trying again in %g s.", error, pause)
            time.sleep(pause)
    return action()


def _download(url: str, check: Callable[[Path], object], afresh: bool) -> Path:
    cached = cache_dir("downloads") / hashlib.sha256(url.encode()).hexdigest()[:32]
    try:
        if afresh:
            cached.unlink(missing_ok=True)
        if cached.exists():
            return cached
        cached.parent.mkdir(parents=True, exist_ok=True)
        # The processes of one job ask for the same file at the same time.
        with locked(cached.with_suffix(".lock")):
            if not cached.exists():
                with replacing(cached, durable=True) as partial:
                    _fetch(url, partial)
                    check(partial)
    except urllib.error.HTTPError as error:
        kind = UnavailableError if error.code >= 500 or error.code in _BUSY_STATUSES else InputError
        raise kind(f"Cannot download {without_query(url)}: the server answered {error.code} {error.reason}.") from error
    except (ValueError, http.client.InvalidURL) as error:
        raise InputError(f"{without_query(url)} is not a valid URL.") from error
    except (urllib.error.URLError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", None) or cause_of(error)
        raise UnavailableError(f"Cannot download {without_query(url)}: {cause}.") from error
    except OSError as error:
        raise storage_error(f"Cannot download {without_query(url)}", error) from error
    return cached


def _fetch(url: str, destination: Path) -> None:
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, destination.open("wb") as file:
        size = response.length
        with progress(f"Downloading {without_query(url)}", size) as advance:
            while piece := response.read(PIECE_SIZE):
                advance(file.write(piece))
        if size is not None and file.tell() != size:
            raise ConnectionError(f"the connection ended after {file.tell():,} of {size:,} bytes")
