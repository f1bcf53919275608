"""Finding the files that a path, a URL or a pattern refers to."""

import fnmatch
import posixpath
import re
from collections.abc import Callable, Collection
from pathlib import Path

from stylegan.data.phrases import listed
from stylegan.data.sources.trees import File, Tree, list_folder
from stylegan.errors import InputError

_NUMBERS = re.compile(r"\{([0-9]{1,6})\.\.([0-9]{1,6})\}")  # WebDataset's {000..127}


def find_file(location: str) -> tuple[Tree, File] | None:
    """Find the file at a path or URL. Returns (a Tree of only that file, the file), or None if it is absent."""
    folder, name = _split(location)
    if "://" in location:
        from stylegan.data.sources.buckets import Bucket  # fsspec is slow to import.

        tree = Bucket(location).as_file()
    else:
        tree = list_folder(Path(folder), name.__eq__) if Path(location).is_file() else None
    return (tree, tree.files[0]) if tree and tree.files else None


def with_neighbours(location: str, names: Collection[str]) -> Tree:
    """List the file at `location`, which must exist, and any files in the same folder whose names are in `names`."""
    folder, name = _split(location)
    tree = _list(folder, {name, *names}.__contains__)
    assert tree is not None
    return tree


def find_tree(location: str) -> Tree | None:
    """List a folder, or the files that match a pattern such as train-*.tar or shard-{00..15}.tar. None if not found."""
    if tree := _list(location):
        return tree
    folder, pattern = posixpath.split(location)
    if numbers := _NUMBERS.search(pattern):
        before, after = pattern[: numbers.start()], pattern[numbers.end() :]
        names = {f"{before}{n:0{len(numbers[1])}}{after}" for n in range(int(numbers[1]), int(numbers[2]) + 1)}
        tree = _list(folder, names.__contains__)
        if tree and tree.files and (absent := names - {file.stored_name.partition("/")[0] for file in tree.files}):
            raise InputError(f"Some files of {location} are missing: {listed(sorted(absent))}.")
    elif "*" in pattern:
        tree = _list(folder, lambda name: fnmatch.fnmatchcase(name, pattern) and not name.startswith("."))
    return tree if tree and tree.files else None


def _split(location: str) -> tuple[str, str]:
    return posixpath.split(location) if "://" in location else (str(Path(location).parent), Path(location).name)


def _list(folder: str, wanted: Callable[[str], object] | None = None) -> Tree | None:
    if "://" in folder:
        from stylegan.data.sources.buckets import Bucket

        return Bucket(folder).as_folder(wanted)
    return list_folder(Path(folder), wanted) if Path(folder).is_dir() else None
