"""A disk cache of small results that need the images to be read, such as their range, so that a restart is quick."""

import contextlib
import json
from collections.abc import Callable, Iterable
from typing import Any

import xxhash

from stylegan.io.atomic import write_atomically
from stylegan.locations import cache_dir

_VERSION = 1  # Raise it whenever a change of code gives another result for the same images.


def remembered(inputs: Iterable[str], find: Callable[[], Any], *, write: bool, afresh: bool = False) -> Any:
    """Return `find()`, or its cached result from an earlier call. The result must be plain JSON values.

    Args:
        inputs: All that the result depends on: the question, any settings, and the stamps of the files.
        find: Is called if the cache has no result for these inputs.
        write: Whether to store a new result.
        afresh: Call `find` even if there is a stored result.
    """
    key = xxhash.xxh3_128(str(_VERSION).encode())
    for each in inputs:
        key.update(each.encode(errors="surrogatepass") + b"\0")
    path = cache_dir("findings") / f"{key.hexdigest()}.json"
    if not afresh:
        with contextlib.suppress(OSError, ValueError):
            return json.loads(path.read_bytes())
    result = find()
    if write:
        with contextlib.suppress(OSError):  # The pixel cache warns of a cache that cannot be written.
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, json.dumps(result).encode())
    return result
