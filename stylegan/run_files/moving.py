"""Correcting the paths that still name a run folder's old location, after the folder has been moved or copied."""

import contextlib
import os
from pathlib import Path

from stylegan.io import stores
from stylegan.run_files import names
from stylegan.run_files.identity import Identity


def relocated(directory: str, folder: Path, identity: Identity | None) -> str:
    """The current path of `directory`, a `checkpoint.dir`. It changes only if it moved along with the run folder."""
    if identity and not stores.is_remote(directory):
        path = Path(os.path.abspath(directory))  # noqa: PTH100 - `resolve` would wait for a mount that hangs.
        if path.is_relative_to(here := folder.absolute()):
            return directory
        for former in identity.folders:
            if path.is_relative_to(former) and (moved := here / path.relative_to(former)).is_dir():
                return str(moved)
    return directory


def run_dir_meant(config_file: Path, run_dir: str) -> str:
    """The run folder to use for a config file. It is `run_dir`, unless the file is in a moved or copied run folder.

    In that case it is the file's own folder, since the `run_dir` in that `config.yaml` still names the original.
    """
    with contextlib.suppress(OSError, ValueError):  # What is wrong with `run_dir` is reported when it is used.
        if config_file.name == names.CONFIG and _has_come_from(config_file.parent, Path(run_dir)):
            return str(config_file.parent)
    return run_dir


def _has_come_from(folder: Path, original: Path) -> bool:
    """Whether the run folder `folder` was moved or copied from `original`.

    False if the user has only edited the config to name another folder, for a new run with the same settings.
    """
    if is_same_folder(folder, original) or not (ours := Identity.in_folder(stores.DiskStore(folder))):
        return False
    # A folder of an earlier release has revision 0, and knows its path only from that same config.
    if ours.revision and any(Path(each).parts[-len(original.parts) :] == original.parts for each in ours.folders):
        return True
    theirs = Identity.in_folder(stores.DiskStore(original))
    return theirs is not None and theirs.id == ours.id


def is_same_folder(one: str | Path, other: str | Path) -> bool:
    return Path(one).resolve() == Path(other).resolve()
