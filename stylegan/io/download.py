"""Files on the web or the Hugging Face hub, fetched once into a cache."""

import base64
import hashlib
import http.client
import logging
import re
import time
import urllib.error
import urllib.parse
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
# `name:password@`. The second form has a slash in its password, and so what follows its colon is not a port.
_LOGIN = re.compile(r"(?:(?<=^http://)|(?<=^https://))([^/?]*|[^/:?\[]*:(?!\d*[/?]).*)@")


def is_web_url(source: object) -> bool:
    return isinstance(source, str) and source.startswith(("http://", "https://"))


def public_url(url: str) -> str:
    """The URL without its secrets, to be shown or stored.

    This removes `name:password@`. It also removes the query, which may be a signature, except for a parameter that
    names the file.
    """
    address, _, query = _LOGIN.sub("", url, count=1).partition("?")
    names = "&".join(filter(_NAMES_A_FILE.fullmatch, query.split("&")))
    return f"{address}?{names}" if names else address


def is_download(source: object) -> bool:
    return is_web_url(source) or (isinstance(source, str) and source.startswith(hub.SCHEME))


def use_download(address: str, use: Callable[[Path], T], check: Callable[[Path], object]) -> T:
    """Call `use` with the cached copy of a URL or an `hf://` address, downloading it first if need be.

    If `use` raises DamagedFileError, the file is downloaded again and `use` is called once more. A URL's file enters
    the cache only if it has arrived whole and `check` does not raise.
    """

    def copy(afresh: bool) -> Path:
        return _download(address, check, afresh) if is_web_url(address) else hub.fetch(address, afresh=afresh)

    cached = retrying(lambda: copy(afresh=False))
    try:
        return use(cached)
    except DamagedFileError:
        return use(retrying(lambda: copy(afresh=True)))


def retrying(action: Callable[[], T]) -> T:
    """Call `action`, and up to three more times with pauses while it raises UnavailableError."""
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
        raise kind(f"Cannot download {public_url(url)}: the server answered {error.code} {error.reason}.") from error
    except (ValueError, http.client.InvalidURL) as error:
        raise InputError(f"{public_url(url)} is not a valid URL.") from error
    except (urllib.error.URLError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", None) or cause_of(error)
        raise UnavailableError(f"Cannot download {public_url(url)}: {cause}.") from error
    except OSError as error:
        raise storage_error(f"Cannot download {public_url(url)}", error) from error
    return cached


def _request(url: str) -> urllib.request.Request:
    """A request that sends the URL's `name:password@` as basic authentication, and never on to a redirect's target."""
    request = urllib.request.Request(_LOGIN.sub("", url, count=1))
    if login := _LOGIN.search(url):
        name, _, password = login[1].partition(":")
        encoded = base64.b64encode(urllib.parse.unquote_to_bytes(f"{name}:{password}")).decode()
        request.add_unredirected_header("Authorization", f"Basic {encoded}")
    return request


def _fetch(url: str, destination: Path) -> None:
    with urllib.request.urlopen(_request(url), timeout=TIMEOUT_SECONDS) as response, destination.open("wb") as file:
        size = response.length
        with progress(f"Downloading {public_url(url)}", size) as advance:
            while piece := response.read(PIECE_SIZE):
                advance(file.write(piece))
        if size is not None and file.tell() != size:
            raise ConnectionError(f"the connection ended after {file.tell():,} of {size:,} bytes")
