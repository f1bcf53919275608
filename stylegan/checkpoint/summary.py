"""What a folder of checkpoints holds, as plain data for `stylegan inspect` and the report."""

import dataclasses
import os
from typing import Any

from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.errors import DamagedCheckpointError, ForeignFileError, NewerFormatError
from stylegan.checkpoint.folder import UNKNOWN_STEP, Entry, Folder, despite_rotation, explaining_read_errors
from stylegan.checkpoint.sources import folder_at, pinned
from stylegan.errors import InputError
from stylegan.io.stores import Location


def summarize_folder(source: str, *, verify: bool) -> dict[str, Any] | None:
    """Describe each checkpoint and snapshot in a folder. Returns None if `source` is not a folder.

    Without `verify`, only the files' indexes are read.
    """
    if pinned(source) or not (folder := folder_at(source)):
        return None
    rows = despite_rotation(lambda: [_row(folder, entry, verify) for entry in folder.entries()])
    snapshots = despite_rotation(lambda: [_row(folder, entry, verify) for entry in folder.snapshots()[::-1]])
    set_aside = folder.set_aside_names()
    if not (rows or snapshots or set_aside):
        raise InputError(f"There is no checkpoint in {folder.store.root}.")
    return {"path": folder.store.root, "checkpoints": rows, "snapshots": snapshots, "set_aside": set_aside}


@dataclasses.dataclass(frozen=True)
class Kept:
    """A checkpoint or a snapshot that a run has kept. Either can be sampled, as `RUN:STEP`."""

    file_name: str
    step: int | None  # None if it cannot be read
    can_resume: bool


def kept_in(source: Location) -> list[Kept]:
    """List the checkpoints and snapshots of a run or a checkpoint folder, newest first, without reading any array.

    Returns [] if `source` is not a folder.
    """
    with explaining_read_errors(os.fspath(source)):
        if pinned(source) or not (folder := folder_at(source)):
            return []
        entries = dict.fromkeys(despite_rotation(folder.entries), True) | dict.fromkeys(folder.snapshots(), False)
    return [
        Kept(entry.file_name, None if entry.step == UNKNOWN_STEP else entry.step, entries[entry])
        for entry in sorted(entries, key=lambda entry: -entry.step)
    ]


def _row(folder: Folder, entry: Entry, verify: bool) -> dict[str, Any]:
    row = {"file": entry.file_name, "step": None if entry.step == UNKNOWN_STEP else entry.step}
    try:
        with folder.open(entry) as file:
            return row | {"bytes": file.size, "status": _status(file, verify), "problem": None}
    except ForeignFileError:
        return row | {"bytes": None, "status": "another program's", "problem": None}
    except (DamagedCheckpointError, NewerFormatError) as error:
        status = "damaged" if isinstance(error, DamagedCheckpointError) else "newer format"
        return row | {"bytes": None, "status": status, "problem": str(error)}


def _status(file: CheckpointFile, verify: bool) -> str:
    if verify:
        file.verify()
    return "verified" if verify else "unverified"
