"""Atomic writes: whenever the writer is killed, the file has either all its old content or all its new."""

import contextlib
import errno
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_PARTIAL = r"\.(?:{})\.[0-9a-f]{{8}}\.partial"
_PAUSES_SECONDS = 0.01, 0.05, 0.2, 0.75


@contextlib.contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write a file or a folder at. It is renamed to `path` unless the block raises.

    If `path` exists, its permissions are kept. With `durable`, the result is flushed to the drive so that it survives
    a power cut, and the temporary files that killed writers of `path` have left are removed first.
    """
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    if durable:
        remove_partials(path.parent, re.escape(path.name))
    try:
        yield partial
        if durable:
            for written in filter(Path.is_file, [partial, *partial.rglob("*")]):
                with written.open("r+b") as file:
                    sync_file(file.fileno())
        with contextlib.suppress(OSError):  # `path` is new, or its file system has no permissions.
            shutil.copymode(path, partial)
        if partial.is_dir() and path.is_dir():
            _replace_folder(partial, path)
        else:
            despite_readers(lambda: partial.replace(path))
    except BaseException:
        _remove(partial)
        raise
    if durable:
        sync_directory(path.parent)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def despite_readers(action: Callable[[], object]) -> None:
    """Call `action`, which renames or deletes a file, and retry for a second on PermissionError.

    Windows raises that while another process has the file open.
    """
    for pause in _PAUSES_SECONDS:
        with contextlib.suppress(PermissionError):
            action()
            return
        time.sleep(pause)
    action()


def remove_partials(folder: Path, names: str = ".+") -> None:
    """Delete the temporary files that interrupted atomic writes left in `folder`.

    `names` is a regular expression for the final names of the files whose leftovers to delete.
    """
    for path in folder.iterdir():
        if re.fullmatch(_PARTIAL.format(names), path.name):
            _remove(path)


def make_directory(directory: Path) -> None:
    if not directory.is_dir():
        make_directory(directory.parent)
        directory.mkdir(exist_ok=True)
        sync_directory(directory.parent)


def sync_file(descriptor: int) -> None:
    """Flush an open file to the drive, so that it survives a power cut. Use this in place of `os.fsync`."""
    if sys.platform == "darwin":
        import fcntl

        # On macOS, fsync leaves the data in the drive's own cache. Network file systems refuse the full flush.
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY):
                raise
    os.fsync(descriptor)


def sync_directory(directory: Path) -> None:
    """Flush a folder's list of names to the drive, so that a rename or a new file survives a power cut."""
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except PermissionError:
        return  # Windows cannot open a folder.
    try:
        sync_file(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def _replace_folder(new: Path, path: Path) -> None:
    """Replace the folder at `path` with `new`. The old one is moved aside first, as a rename cannot overwrite it."""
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
