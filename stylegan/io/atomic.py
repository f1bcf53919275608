"""Writing so that a name has all its old content or all its new, whenever the writer is cut off."""

import contextlib
import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

_PARTIAL = r"\.(?:{})\.[0-9a-f]{{8}}\.(?:partial|tmp)"  # Version 0.1.0 leaves checkpoints as .tmp.


@contextlib.contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden name to write a file or a folder at, which becomes `path` if the block ends well.

    A `durable` one also lasts through a power cut, and first clears away what a killed writer of it has left.
    """
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    if durable:
        remove_partials(path.parent, re.escape(path.name))
    try:
        yield partial
        if durable:
            for written in filter(Path.is_file, [partial, *partial.rglob("*")]):
                with written.open("r+b") as file:
                    os.fsync(file.fileno())
        if partial.is_dir() and path.is_dir():
            _replace_folder(partial, path)
        else:
            partial.replace(path)
    except BaseException:
        _remove(partial)
        raise
    if durable:
        sync_directory(path.parent)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def remove_partials(folder: Path, names: str = ".+") -> None:
    """Clear away what killed writers left of the files whose `names` match that regular expression."""
    for path in folder.iterdir():
        if re.fullmatch(_PARTIAL.format(names), path.name):
            _remove(path)


def make_directory(directory: Path) -> None:
    if not directory.is_dir():
        make_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        sync_directory(directory.parent)


def sync_directory(directory: Path) -> None:
    """Make a change of names last through a power cut."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except PermissionError:
        return  # Windows opens no folder.
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def _replace_folder(new: Path, path: Path) -> None:
    """A folder cannot be renamed over another that has anything in it."""
    old = path.rename(new.with_suffix(".old"))
    try:
        new.rename(path)
    except BaseException:
        old.rename(path)
        raise
    _remove(old)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
