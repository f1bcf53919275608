"""Where the files that ship with the package are, and where it keeps its caches."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parent


def expand_home(path: str | os.PathLike[str]) -> str:
    """Expand `~` as a shell does. `Path.expanduser` would raise for `~runs`, where there is no such user."""
    return os.path.expanduser(path)  # noqa: PTH111


def bundled(folder: str) -> Path:
    """The `checkpoint`, `configs` or `data` folder: inside an installed wheel, or at the top of a checkout."""
    in_wheel = _PACKAGE / "_bundled" / folder
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / folder


def cache_dir(purpose: str) -> Path:
    """A folder, perhaps not yet made, for files that can be made again. `STYLEGAN_CACHE` moves all of them."""
    root = os.environ.get("STYLEGAN_CACHE") or platformdirs.user_cache_dir("stylegan2-flax")
    return Path(expand_home(root)) / purpose
