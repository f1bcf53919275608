"""Writing an export so that it appears whole or not at all, and replaces nothing but an earlier export."""

import os
from pathlib import Path
from typing import Any, Literal

from stylegan.errors import InputError, cause_of
from stylegan.interop import orbax_export, safetensors_export
from stylegan.interop.sources import read_network
from stylegan.io import stores
from stylegan.io.atomic import replacing
from stylegan.io.stores import Location
from stylegan.io.trees import Selection
from stylegan.locations import expand_home


def export_network(source: Location, format: Literal["safetensors", "orbax"], output: Location) -> Path:
    """Write a network's averaged generator as a safetensors file, or all of it as an Orbax folder."""
    if format not in ("safetensors", "orbax"):
        raise InputError(f"{format!r} is not a format. Use safetensors or orbax.")
    if stores.is_remote(output):
        raise InputError(f"Cannot export to {output}. Export to a disk, and upload the result.")
    path = Path(os.path.realpath(expand_home(output)))
    try:
        if format == "safetensors":
            _check_file_is_free(path)
            content = safetensors_export.encode(read_network(source, only=safetensors_export.PUBLISHED))
            stores.DiskStore(path.parent).write(path.name, [content])
        else:
            _check_folder_is_free(path)
            _write_folder(read_network(source), path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {cause_of(error)}.") from error
    return path


def _check_file_is_free(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file, such as {path / 'generator.safetensors'}.")
    if path.exists() and not (path.is_file() and _is_safetensors_export(path)):
        raise InputError(f"{path} exists, and is not a safetensors export. Remove it, or choose another name.")


def _is_safetensors_export(path: Path) -> bool:
    with path.open("rb") as file:
        if not safetensors_export.begins_safetensors(file.read(16)):
            return False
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
        except ValueError as error:  # which is how TensorStore reports a full disk
            raise OSError(str(error).partition(" [")[0]) from error
        orbax_export.OrbaxExport(new).read(Selection())
        _check_folder_is_free(path)
