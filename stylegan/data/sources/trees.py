"""Listing the files in a folder or a zip, without hidden files and system files such as Thumbs.db and __MACOSX."""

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
from stylegan.run_files import run_entries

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
    """Its absolute path or its URL."""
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
        """The full path or URL of a file, as shown in messages."""
        return posixpath.join(self.shown, file.name)

    def read(self, file: File) -> bytes:
        with self.open(file) as stream:
            return stream.read(file.size + 1)  # A zip's member may unpack to far more than it claims.

    def read_labels(self, file: File) -> bytes:
        """Read a label file. A failure is an InputError, whereas an image that cannot be read is only skipped."""
        limits.check(self.locate(file), file.size, limits.MAX_LABEL_FILE_BYTES, "bytes")
        try:
            return self.read(file)
        except (StyleGANError, MemoryError):
            raise
        except Exception as error:  # zipfile has a kind for each way that a member can be damaged.
            raise InputError(f"Cannot read {self.locate(file)}: {error}") from error


def list_folder(path: Path, wanted: Callable[[str], object] | None = None) -> Tree:
    """List the files in a folder, at any depth.

    If `wanted` is given, only the top-level files and folders for which `wanted(name)` is true are included.
    """
    root = path.resolve()

    def on_disk(file: File) -> Path:
        return root / file.stored_name

    files = sorted(_walk(root, "", (root,), collections.Counter(), wanted))
    return Tree(str(path) if path.parts else "", str(root), files, lambda file: on_disk(file).open("rb"), on_disk)


def without_runs(tree: Tree) -> Tree:
    """Remove run folders and checkpoint folders from a list of files, so that a run's previews are not trained on.

    If the top folder itself is one, as with `run_dir: .`, only the run's own files and subfolders are removed.
    """
    entries: dict[str, set[str]] = collections.defaultdict(set)
    for file in tree.files:
        folder, _, name = file.name.rpartition("/")
        while name and name not in entries[folder]:
            entries[folder].add(name)
            folder, _, name = folder.rpartition("/")
    top = shared_folder([file.name for file in tree.files]) if tree.files else ""
    runs = {f"{folder}/" for folder, names in entries.items() if len(folder) >= max(len(top), 1) and run_entries(names)}
    runs |= {f"{top}{name}/" for name in run_entries(entries[top.removesuffix("/")])}
    prefixes = tuple(runs)
    return (
        tree._replace(files=[file for file in tree.files if not f"{file.name}/".startswith(prefixes)]) if runs else tree
    )


def shared_folder(names: Sequence[str]) -> str:
    """The deepest folder that contains all of these paths, with a trailing slash, or "" if there is none."""
    shared = posixpath.commonpath({posixpath.dirname(name) for name in names})
    return f"{shared}/" if shared else ""


def normalised(name: str) -> str:
    """Normalise a relative path from any operating system to forward slashes and composed Unicode (NFC)."""
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part not in ("", "."))


def printable(name: str) -> str:
    """A file name as valid text under any locale, so that it can be written to a log or a checkpoint."""
    return normalised(name.encode(errors="surrogateescape").decode(errors="replace"))


def is_listed(name: str, where: object) -> bool:
    """Whether to list a normalised path: false for hidden and system files. Raises InputError if it is too deep."""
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
    """The files below a folder. Links are followed, except one that leads back to a folder being walked."""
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
    """A zip member's name, decoded as UTF-8 if possible.

    Many tools write UTF-8 names without setting the flag for it, and zipfile then reads them as code page 437.
    """
    if not member.flag_bits & _UTF8_NAME_FLAG and not member.filename.isascii():
        with contextlib.suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename
