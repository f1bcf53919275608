"""Listing and reading the files in tar archives, plain or compressed, such as the shards of a WebDataset."""

import io
import lzma
import posixpath
import re
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from stylegan.console import progress
from stylegan.data import limits
from stylegan.data.sources.source import file_stamp
from stylegan.data.sources.spool import Spool
from stylegan.data.sources.trees import File, Tree, is_listed, printable
from stylegan.errors import InputError

SUFFIX = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)\Z", re.IGNORECASE)
_PADDING_BYTES = 16 * 1024 * 1024  # More than any blocking factor leaves after the end.
_EXTENDED_HEADERS = tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, tarfile.XHDTYPE, tarfile.XGLTYPE, b"X"


class _Extent(NamedTuple):
    """The offset and size of a tar member's content, in its archive or in the temporary file of unpacked members."""

    archive: Path | None
    """None if the content is in the temporary file."""
    start: int
    size: int


def list_tars(outer: Tree, archives: Sequence[File], shown: str) -> Tree:
    """The tree `outer`, with each of `archives` replaced by a folder of its members."""
    assert outer.on_disk is not None
    spool, files = Spool(), sorted(set(outer.files) - set(archives))
    extents: dict[str, _Extent] = {}
    with progress("Listing archives", len(archives)) as advance:
        for archive in archives:
            path = outer.on_disk(archive)
            stamp = f"{path.name} {file_stamp(path.stat())}"
            prefix = f"{archive.name}/" if len(outer.files) > 1 else ""
            for name, extent in _members(path, outer.locate(archive), spool).items():
                stored_name = f"{archive.stored_name}/{name}"
                extents[stored_name] = extent
                files.append(File(prefix + name, stored_name, extent.size, stamp))
            advance(1)

    def open_file(file: File) -> IO[bytes]:
        extent = extents.get(file.stored_name)
        if extent is None:
            return outer.open(file)
        if extent.archive is None:
            return io.BytesIO(spool.read(extent.start, extent.size))
        with extent.archive.open("rb") as stream:  # Not kept open, since there may be thousands.
            stream.seek(extent.start)
            return io.BytesIO(stream.read(extent.size))

    return Tree(shown, outer.root, sorted(files), open_file, is_tar=True)


def _members(path: Path, shown: str, spool: Spool) -> dict[str, _Extent]:
    with path.open("rb") as file:
        try:
            with tarfile.open(fileobj=file, tarinfo=_Member, encoding="utf-8") as archive:
                return _read_members(archive, path, shown, spool, is_compressed=archive.fileobj is not file)
        except (tarfile.TarError, OSError, EOFError, ValueError, RecursionError, zlib.error, lzma.LZMAError) as error:
            cause = str(error).partition("\n")[0].rstrip(":")
            raise InputError(f"{shown} is a damaged or unfinished tar archive: {cause}.") from error


def _read_members(archive: Any, path: Path, shown: str, spool: Spool, *, is_compressed: bool) -> dict[str, _Extent]:
    """Scan a tar archive, and return the location of each member's content. Compressed members go to `spool`.

    If two members have the same name, the later one wins, as it does when the archive is unpacked.
    """
    extents, links = {}, {}
    packed_bytes, spooled_bytes = path.stat().st_size, 0
    while member := archive.next():
        archive.members.clear()  # It would keep them all.
        limits.check_expansion(shown, packed_bytes, max(member.offset_data, spooled_bytes) + member.size)
        name = printable(member.name)
        if not is_listed(name, shown):
            continue
        if member.islnk() or member.issym():
            folder = posixpath.dirname(name) if member.issym() else ""
            links[name] = printable(posixpath.normpath(posixpath.join(folder, member.linkname)))
        elif member.isreg() and (is_compressed or member.issparse()) and member.size <= limits.MAX_IMAGE_BYTES:
            extents[name] = _Extent(None, spool.append(archive.extractfile(member).read()), member.size)
            spooled_bytes += member.size
        elif member.isreg():
            extents[name] = _Extent(path, member.offset_data, member.size)
    # Only at the end of a compressed stream is its checksum compared.
    if archive.fileobj.read(_PADDING_BYTES).strip(b"\0"):
        raise tarfile.TarError("there is data after its end, as when archives are joined with cat")
    # A link to nowhere stays as an empty file, so that it is named when it is skipped.
    return extents | {name: extents.get(target, _Extent(path, 0, 0)) for name, target in links.items()}


class _Member(tarfile.TarInfo):
    """A TarInfo that raises an error for a damaged or oversized header.

    The standard one treats a damaged header as the end of the archive, and reads headers of any size.
    """

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if archive.offset == 0 or isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(f"{error} at byte {archive.offset:,}") from error

    def _proc_member(self, archive: Any) -> Any:
        if self.type in _EXTENDED_HEADERS and self.size > limits.MAX_TAR_HEADER_BYTES:
            raise ValueError(f"a header is above the limit of {limits.MAX_TAR_HEADER_BYTES:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]
