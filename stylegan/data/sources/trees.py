"""A folder or a zip, seen alike as a list of files, without the litter that operating systems leave."""

import contextlib
import os
import stat
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from stylegan.data.sources.source import file_stamp
from stylegan.errors import InputError

_JUNK = frozenset({"__macosx", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "lost+found"})
_UTF8_NAME_FLAG = 0x800
_ENCRYPTED_FLAG = 0x1


class File(NamedTuple):
    name: str
    """The path from the top, as `normalised` spells it."""
    stored_name: str
    """The name to open it by."""
    size: int
    stamp: str


class Tree(NamedTuple):
    files: list[File]
    """Sorted by name, so that the order is the same in a folder, in its zip, and on any file system."""
    open: Callable[[str], IO[bytes]]


def list_tree(path: Path) -> Tree:
    if not path.is_dir():
        return _list_zip(path)
    root = path.resolve()
    return Tree(sorted(_walk(root, "", frozenset({root}))), lambda name: (root / name).open("rb"))


def normalised(name: str) -> str:
    """One spelling of a relative path, whichever system wrote it: forward slashes and composed Unicode."""
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


def _is_junk(part: str) -> bool:
    return part.startswith(".") or part.lower() in _JUNK


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[File]:
    """Links are followed, except one that leads back to a folder being walked."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if _is_junk(entry.name):
                continue
            name = prefix + entry.name
            try:
                status = entry.stat()
            except OSError:  # A broken link stays in the list, so that reading it fails and names it.
                yield File(_printable(name), name, 0, "")
                continue
            if stat.S_ISREG(status.st_mode):
                yield File(_printable(name), name, status.st_size, file_stamp(status))
            elif stat.S_ISDIR(status.st_mode) and (inner := Path(entry.path).resolve()) not in ancestors:
                yield from _walk(inner, f"{name}/", ancestors | {inner})


def _printable(name: str) -> str:
    """The same text under any locale, and with no stray bytes, since it may end up in a log or a checkpoint."""
    return normalised(name.encode(errors="surrogateescape").decode(errors="replace"))


def _list_zip(path: Path) -> Tree:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        if path.suffix.lower() == ".zip":
            raise InputError(f"{path} is a damaged or unfinished zip: {error}.") from error
        raise InputError(
            f"{path} is not a folder, a zip, or an .npz or .npy file. If it is an image, give its folder; "
            "if it is another kind of archive, unpack it."
        ) from error
    files = {}
    for member in archive.infolist():
        name = normalised(_member_name(member))
        if member.filename.endswith(("/", "\\")) or any(map(_is_junk, name.split("/"))):
            continue
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise InputError(f"{path} is protected by a password. Unpack it, and give the folder.")
        # Of two members with one name, the later wins, as it does when the zip is unpacked.
        files[member.filename] = File(name, member.filename, member.file_size, f"{member.file_size} {member.CRC}")
    return Tree(sorted(files.values()), archive.open)


def _member_name(member: zipfile.ZipInfo) -> str:
    """Many tools write UTF-8 names without saying so, and zipfile then reads them as code page 437."""
    if not member.flag_bits & _UTF8_NAME_FLAG and not member.filename.isascii():
        with contextlib.suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename
