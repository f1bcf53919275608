"""What a folder of checkpoints holds, as plain data for `stylegan inspect` and the report."""

from typing import Any

from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.errors import DamagedCheckpointError, NewerFormatError
from stylegan.checkpoint.folder import UNKNOWN_STEP, Entry, Folder, despite_rotation
from stylegan.checkpoint.sources import folder_at, pinned
from stylegan.errors import InputError
from stylegan.io.stores import Location, store_at


def summarize_folder(source: str, *, verify: bool) -> dict[str, Any] | None:
    """A row for each checkpoint, or None if `source` is no folder. Without `verify`, only indexes are read."""
    if pinned(source) or not (folder := folder_at(source)):
        return None
    rows = despite_rotation(lambda: [_row(folder, entry, verify) for entry in folder.entries()])
    set_aside = folder.set_aside_names()
    if not rows and not set_aside:
        raise InputError(f"There is no checkpoint in {folder.store.root}.")
    return {"path": folder.store.root, "checkpoints": rows, "set_aside": set_aside}


def steps_in(directory: Location) -> dict[str, int | None]:
    """Each checkpoint's step, if it can be read, by file name: the named ones, and then the rest from the newest."""
    entries = sorted(despite_rotation(Folder(store_at(directory)).entries), key=lambda entry: entry.name is None)
    return {entry.file_name: None if entry.step == UNKNOWN_STEP else entry.step for entry in entries}


def _row(folder: Folder, entry: Entry, verify: bool) -> dict[str, Any]:
    row = {"file": entry.file_name, "step": None if entry.step == UNKNOWN_STEP else entry.step}
    try:
        with folder.open(entry) as file:
            return row | {"bytes": file.size, "status": _status(file, verify), "problem": None}
    except (DamagedCheckpointError, NewerFormatError) as error:
        status = "damaged" if isinstance(error, DamagedCheckpointError) else "newer format"
        return row | {"bytes": None, "status": status, "problem": str(error)}


def _status(file: CheckpointFile, verify: bool) -> str:
    if verify:
        file.verify()
    return "verified" if verify else "unverified"
