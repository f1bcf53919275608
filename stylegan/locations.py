"""Where the files that ship with the package are, and where it keeps its caches."""

import os
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).parent


def expand_home(path: str | os.PathLike[str]) -> str:
    """Expand `~` as a shell does. `Path.expanduser` would raise for `~runs`, where there is no such user."""
    return os.path.expanduser(path)  # noqa: PTH111


def bundled(folder: str) -> Path:
    """The path of the shipped `checkpoint`, `configs` or `data` folder, in an installed wheel or in a checkout."""
    in_wheel = _PACKAGE / "_bundled" / folder
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / folder


def cache_dir(purpose: str) -> Path:
    """The path of a subfolder of the cache, which may not exist yet. `STYLEGAN_CACHE` sets the cache's root."""
    root = os.environ.get("STYLEGAN_CACHE") or platformdirs.user_cache_dir("stylegan2-flax")
    return Path(expand_home(root)) / purpose
