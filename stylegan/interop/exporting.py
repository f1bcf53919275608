"""Exporting a network. The export is written atomically, and may overwrite only an earlier export."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from stylegan.errors import InputError, cause_of
from stylegan.interop import (
    foreign,
    nvidia_tensorflow,
    onnx_export,
    orbax_export,
    rosinality,
    safetensors_export,
    writing,
)
from stylegan.interop.reading import Unsupported
from stylegan.interop.sources import read_network
from stylegan.io import stores
from stylegan.io.atomic import replacing
from stylegan.io.download import public_url
from stylegan.io.stores import Location
from stylegan.io.trees import Selection
from stylegan.locations import expand_home

Format = Literal["safetensors", "orbax", "nvidia", "rosinality", "onnx"]
_PRIVATE = ("dataset/sketch",)  # Hashes of single training images, which would tell whether a photo was among them.


class _FileFormat(NamedTuple):
    ending: str
    entries: tuple[str, ...]
    encode: Callable[[dict[str, Any]], bytes]


_FILE_FORMATS = {
    "safetensors": _FileFormat(".safetensors", safetensors_export.PUBLISHED, safetensors_export.encode),
    "nvidia": _FileFormat(".pkl", writing.TRAINING_ENTRIES, nvidia_tensorflow.encode),
    "rosinality": _FileFormat(".pt", writing.TRAINING_ENTRIES, rosinality.encode),
    "onnx": _FileFormat(".onnx", writing.SAMPLING_ENTRIES, onnx_export.encode),
}


def export_network(source: Location, format: Format, output: Location, half: bool = False) -> Path:
    """Write a network as an Orbax folder, or as a file in one of the other formats.

    `half` stores the weights of a safetensors export as float16.
    """
    check_half(format, half)

    def read(only: tuple[str, ...] | None) -> dict[str, Any]:
        entries = read_network(source, only)
        return safetensors_export.halved(entries) if half else entries

    return _export(read, format, output)


def check_half(format: str, half: bool) -> None:
    if half and format != "safetensors":
        raise InputError("--half is only for --format safetensors. Leave it out.")


def export_entries(entries: dict[str, Any], format: Format, output: Location) -> Path:
    """Export a network whose checkpoint entries are already in memory. See `export_network`."""
    return _export(lambda only: Selection(only).prune(entries, ""), format, output)


def destination(output: Location) -> Path:
    """The absolute path to export to. Raises InputError for a URL, since exports go only to a disk."""
    if "://" in os.fspath(output):
        raise InputError(f"Cannot export to {public_url(os.fspath(output))}. Export to a disk, and upload the result.")
    return Path(os.path.realpath(expand_home(output)))


def _export(read: Callable[[tuple[str, ...] | None], dict[str, Any]], format: Format, output: Location) -> Path:
    if format not in get_args(Format):
        raise InputError(f"{format!r} is not a format. Use one of {', '.join(get_args(Format))}.")
    path = destination(output)
    try:
        if kind := _FILE_FORMATS.get(format):
            _check_file_is_free(path, kind.ending)
            content = kind.encode(Selection(ignore=_PRIVATE).prune(read(kind.entries), ""))
            stores.DiskStore(path.parent).write(path.name, [content])
        else:
            _check_folder_is_free(path)
            _write_folder(read(None), path)
    except Unsupported as error:
        raise InputError(f"The {format} format cannot hold this network: it {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {cause_of(error)}.") from error
    return path


def _check_file_is_free(path: Path, ending: str) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / f'generator{ending}'}.")
    if path.exists() and not (path.is_file() and _is_export(path)):
        raise InputError(f"{path} exists, and is not an earlier export. Remove it, or choose another name.")


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(writing.MARKED_BYTES)
        if not safetensors_export.begins_safetensors(start):
            return (start.startswith(foreign.STARTS) or onnx_export.begins_onnx(start)) and writing.is_marked(start)
        try:
            safetensors_export.SafetensorsExport(file, str(path))
        except InputError:
            return False
    return True


def _check_folder_is_free(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise InputError(f"{path} is a file, and an Orbax export is a folder. Choose another name.")
    if (path / orbax_export.MANIFEST_FILE).is_file():
        foreign = orbax_export.OrbaxExport(path).foreign_files()
    else:
        foreign = sorted(child.name for child in path.iterdir())
    if foreign:
        raise InputError(f"{path} holds {foreign[0]}, which is no part of an export. Choose a new or an empty folder.")


def _write_folder(entries: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, durable=True) as new:
        try:
            orbax_export.write(entries, new)
        except ValueError as error:  # which is how TensorStore reports a failed write
            raise OSError(str(error).partition(" [")[0]) from error
        orbax_export.OrbaxExport(new).read(Selection())
        _check_folder_is_free(path)
