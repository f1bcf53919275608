"""What a checkpoint or a folder of them holds, as plain data for `stylegan inspect`."""

from typing import Any

from stylegan.checkpoint import placement, sources, templates
from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.errors import DamagedCheckpointError, NewerFormatError
from stylegan.checkpoint.folder import UNKNOWN_STEP, Entry, Folder, despite_rotation, explaining_read_errors
from stylegan.checkpoint.index import HEADER_KEYS, records_in
from stylegan.checkpoint.trees import Selection
from stylegan.errors import InputError


def summarize(source: str, *, verify: bool) -> dict[str, Any]:
    """A folder's list of `checkpoints`, or one file's `entries`. Without `verify`, only indexes are read."""
    with explaining_read_errors(source):
        folder = sources.folder_at(source)
        if folder is None:
            return sources.read_from(source, lambda file: _of_file(file, verify))
        rows = despite_rotation(lambda: [_row(folder, entry, verify) for entry in folder.entries()])
        set_aside = folder.set_aside_names()
    if not rows and not set_aside:
        raise InputError(f"There is no checkpoint in {folder.store.root}.")
    return {"path": folder.store.root, "checkpoints": rows, "set_aside": set_aside}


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


def _of_file(file: CheckpointFile, verify: bool) -> dict[str, Any]:
    tree = file.index.tree
    selection = Selection(name for name in templates.DESCRIPTIONS if name in tree)
    descriptions = templates.rebuild_entries({}, file.read(selection), selection, placement.as_numpy)
    sizes = {
        name: [record.nbytes for _, record in records_in(entry)]
        for name, entry in tree.items()
        if name not in (*HEADER_KEYS, *descriptions)
    }
    return {
        "path": file.location,
        "step": file.step,
        "format_version": tree["format_version"],
        "bytes": file.size,
        "status": _status(file, verify),
        "entries": {name: {"arrays": len(each), "bytes": sum(each)} for name, each in sizes.items()},
        **descriptions,
    }
