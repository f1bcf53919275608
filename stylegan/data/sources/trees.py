"""A folder or a zip, seen alike as a list of files, without the litter that operating systems leave."""

import collections
import contextlib
import os
import posixpath
import stat
import unicodedata
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from stylegan.data import limits
from stylegan.data.sources.source import file_stamp
from stylegan.errors import InputError, StyleGANError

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

    @property
    def extension(self) -> str:
        return posixpath.splitext(self.name)[1].lower()


class Tree(NamedTuple):
    shown: str
    """What to call it in a message."""
    root: str
    """Where it is, in a spelling that nothing else has."""
    files: list[File]
    """Sorted by name, so that the order is the same in a folder, in its zip, and on any file system."""
    open: Callable[[File], IO[bytes]]
    on_disk: Callable[[File], Path] | None = None
    """The path of a file, or of a copy. None in an archive, since one archive inside another is not opened."""
    remote: bool = False
    is_tar: bool = False
    packed_bytes: int | None = None
    """The size of a zip, whose files are unpacked only as they are read."""

    def locate(self, file: File) -> str:
        """What to call a file in a message."""
        return posixpath.join(self.shown, file.name)

    def read(self, file: File) -> bytes:
        with self.open(file) as stream:
            return stream.read(file.size + 1)  # A zip's member may unpack to far more than it claims.

    def read_labels(self, file: File) -> bytes:
        """Raises InputError, whereas an image that cannot be read is only skipped."""
        limits.check(self.locate(file), file.size, limits.MAX_LABEL_FILE_BYTES, "bytes")
        try:
            return self.read(file)
        except (StyleGANError, MemoryError):
            raise
        except Exception as error:  # zipfile has a kind for each way that a member can be damaged.
            raise InputError(f"Cannot read {self.locate(file)}: {error}") from error


def list_folder(path: Path, wanted: Callable[[str], object] | None = None) -> Tree:
    """All the files at any depth, or only the entries of the folder whose names are `wanted`."""
    root = path.resolve()

    def on_disk(file: File) -> Path:
        return root / file.stored_name

    files = sorted(_walk(root, "", (root,), collections.Counter(), wanted))
    return Tree(str(path) if path.parts else "", str(root), files, lambda file: on_disk(file).open("rb"), on_disk)


def shared_folder(names: Sequence[str]) -> str:
    """The deepest folder that holds all of the files, with its closing slash: empty, or what wraps them in a zip."""
    shared = posixpath.commonpath({posixpath.dirname(name) for name in names})
    return f"{shared}/" if shared else ""


def normalised(name: str) -> str:
    """One spelling of a relative path, whichever system wrote it: forward slashes and composed Unicode."""
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


def printable(name: str) -> str:
    """The same text under any locale, and with no stray bytes, since it may end up in a log or a checkpoint."""
    return normalised(name.encode(errors="surrogateescape").decode(errors="replace"))


def is_listed(name: str, where: object) -> bool:
    """Whether a normalised path is no litter. Raises InputError if it is too deep."""
    parts = name.split("/")
    limits.check(f"A path in {where}", len(parts) - 1, limits.MAX_DEPTH, "levels of folders")
    return not any(map(_is_junk, parts))


def _is_junk(part: str) -> bool:
    return part.startswith(".") or part.lower() in _JUNK


def _walk(
    folder: Path,
    prefix: str,
    ancestors: tuple[Path, ...],
    routes: collections.Counter[Path],
    wanted: Callable[[str], object] | None = None,
) -> Iterator[File]:
    """Links are followed, except one that leads back to a folder being walked."""
    routes[folder] += 1
    limits.check(folder, routes[folder], limits.MAX_ROUTES, "routes to it through links")
    limits.check(f"A path in {ancestors[0]}", len(ancestors) - 1, limits.MAX_DEPTH, "levels of folders")
    with os.scandir(folder) as entries:
        for entry in entries:
            if not wanted(entry.name) if wanted else _is_junk(entry.name):
                continue
            name = prefix + entry.name
            try:
                status = entry.stat()
            except OSError:  # A broken link stays in the list, so that reading it fails and names it.
                yield File(printable(name), name, 0, "")
                continue
            if stat.S_ISREG(status.st_mode):
                yield File(printable(name), name, status.st_size, file_stamp(status))
            elif stat.S_ISDIR(status.st_mode) and (inner := Path(entry.path).resolve()) not in ancestors:
                yield from _walk(inner, f"{name}/", (*ancestors, inner), routes)


def list_zip(path: Path, shown: str) -> Tree:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        if path.suffix.lower() == ".zip":
            raise InputError(f"{shown} is a damaged or unfinished zip: {error}.") from error
        raise InputError(
            f"{shown} is not a folder, or a zip, tar, parquet, .npz or .npy file. If it is an image or a table, "
            "give its folder; if it is another kind of archive, unpack it."
        ) from error
    files, status = {}, path.stat()
    stamp = file_stamp(status)
    for member in archive.infolist():
        name = normalised(_member_name(member))
        if member.filename.endswith(("/", "\\")) or not is_listed(name, shown):
            continue
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise InputError(f"{shown} is protected by a password. Unpack it, and give the folder.")
        # Of two members with one name, the later wins, as it does when the zip is unpacked.
        files[member.filename] = File(name, member.filename, member.file_size, stamp)
    return Tree(
        shown,
        str(path.resolve()),
        sorted(files.values()),
        lambda file: archive.open(file.stored_name),
        packed_bytes=status.st_size,
    )


def _member_name(member: zipfile.ZipInfo) -> str:
    """Many tools write UTF-8 names without saying so, and zipfile then reads them as code page 437."""
    if not member.flag_bits & _UTF8_NAME_FLAG and not member.filename.isascii():
        with contextlib.suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename
