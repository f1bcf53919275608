"""Finding the checkpoint file that a user means by a run, a folder, a path or a URL. No lock is taken."""

import contextlib
import io
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from stylegan.checkpoint import placement, templates
from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.errors import DamagedCheckpointError, NewerFormatError
from stylegan.checkpoint.folder import (
    DEFAULT_PREFIX,
    FILE_NAME,
    NAME,
    Folder,
    despite_rotation,
    explaining_read_errors,
    run_id_of,
)
from stylegan.errors import InputError
from stylegan.io import stores
from stylegan.io.download import is_download, public_url, use_download
from stylegan.io.stores import Location, Store
from stylegan.io.trees import Selection
from stylegan.locations import expand_home
from stylegan.run_files import Diverged, Identity
from stylegan.run_files.identity import checkpoint_dir_in, saved_config
from stylegan.run_files.moving import relocated
from stylegan.run_files.names import CHECKPOINTS, CONFIG, UNSENT

logger = logging.getLogger(__name__)

T = TypeVar("T")

_PINNED = re.compile(rf"(?P<run>.+):(?:(?P<step>[0-9]{{1,18}})|(?P<name>{NAME.pattern}))")


def read_checkpoint(
    source: Location,
    *,
    only: Iterable[str] | None = None,
    ignore: Iterable[str] | None = None,
    template: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Read a checkpoint as NumPy trees. This changes nothing, and is safe while a trainer is writing.

    Args:
        source: A file, a folder of checkpoints or a run folder, on a disk or in an object store; or a URL.
            A folder gives its newest good checkpoint, and `FOLDER:1500` or `FOLDER:best` gives that one.
        only: The entries or paths to read, such as `["params_ema_G", "state_D/params"]`. No other array is touched.
        ignore: Entries or paths to leave out.
        template: Example objects by entry name. Each entry is checked against its example, and given the same type.
    """
    selection = Selection(only, ignore)
    location, saved = resolve(source, lambda file: (file.location, file.read(selection)))
    templates.check(template or {}, saved, selection, location)
    return templates.rebuild_entries(template or {}, saved, selection, placement.as_numpy)


def resolve(
    source: Location,
    read: Callable[[Any], T],
    identify: Callable[[io.BufferedIOBase, str], Any] = CheckpointFile,
    advice: str = "",
    *,
    healthy: bool = False,
) -> T:
    """Open the file that `source` names, and return `read(file)`. A folder gives its newest undamaged checkpoint.

    Args:
        source: A folder, `FOLDER:STEP`, `FOLDER:NAME`, a file, a URL or an `hf://` address.
        read: Reads the opened file: a `CheckpointFile`, or the result of `identify` if `source` is a single file.
        identify: Called with a single open file and its location. Returns a reader that has a `verify` method.
        advice: Text to add to the error if there is no such file.
        healthy: Set this for sampling. A folder then gives its last healthy state if the run has diverged, and its
            newest snapshot if it has no checkpoint yet.
    """
    name = os.fspath(source)
    if is_download(name):

        def read_copy(path: Path, reader: Callable[[Any], Any] = read) -> Any:
            with explaining_read_errors(str(path)), path.open("rb") as file:
                return reader(identify(file, public_url(name)))

        return use_download(name, read_copy, check=lambda path: read_copy(path, lambda found: found.verify()))
    with explaining_read_errors(name, advice):
        if pin := pinned(name):
            run, which = pin
            return run.at_step(which, read, or_snapshot=True) if isinstance(which, int) else run.named(which, read)
        folder = folder_at(name)
        if folder is None:
            store, file_name = stores.split(name)
            with store.open(file_name) as file:
                return read(identify(file, store.locate(file_name)))
        if healthy and (found := despite_rotation(lambda: _healthy_instead(name, folder, read))):
            return found[0]
        search = folder.newest(read)
    if search.found is None:
        raise InputError(f"There is no checkpoint in {folder.store.root}.")
    search.warn_of_damage()
    return search.found[1]


def pinned(source: Location) -> tuple[Folder, int | str] | None:
    """Split `RUN:1500` or `RUN:best` into the run's checkpoint folder and the step or name.

    Returns None if `source` does not have that form, if `RUN` is not a folder, or if a file has that very name.
    """
    match = _PINNED.fullmatch(os.fspath(source))
    if not match or not (folder := folder_at(match["run"])):
        return None
    if not re.fullmatch(r"\w+://[^/]+", match["run"]):  # No bucket has a colon in its name.
        parent, name = stores.split(source)
        if name in parent.names():
            return None
    return folder, match["name"] or int(match["step"])


def folder_at(source: Location) -> Folder | None:
    """The checkpoints of a run folder or a checkpoints folder. None if `source` is no folder."""
    if is_download(source) or not (stores.is_remote(source) or Path(expand_home(source)).is_dir()):
        return None
    store = stores.store_at(source)
    names = store.names()
    if stores.is_remote(source) and not names:
        return None
    if CONFIG in names and (configured := _configured_store(store, names)):
        store = configured
    elif CHECKPOINTS in names:
        store = stores.store_at(store.locate(CHECKPOINTS))

    prefixes = {match["prefix"] for match in map(FILE_NAME.fullmatch, store.names()) if match}
    if DEFAULT_PREFIX in prefixes or not prefixes:
        return Folder(store)
    if len(prefixes) > 1:
        raise InputError(f"{store.root} has checkpoints of {' and '.join(sorted(prefixes))}. Name one of the files.")
    return Folder(store, prefixes.pop())


def _configured_store(run: Store, names: list[str]) -> Store | None:
    """Open the `checkpoint.dir` that a run folder's config names. Returns None if it is unset or empty."""
    if not (directory := checkpoint_dir_in(saved_config(run))):
        return None
    identity = Identity.in_folder(run)
    try:
        store = stores.store_at(relocated(directory, Path(run.root), identity))
        if UNSENT in names:
            store = stores.OverlaidStore(stores.store_at(run.locate(UNSENT)), store)
        if not store.names():
            return None
    except InputError:
        if CHECKPOINTS in names:  # The checkpoints have been fetched from a bucket that is gone.
            return None
        raise
    with contextlib.suppress(NewerFormatError):
        newest = Folder(store).search(lambda file: run_id_of(file.tree)).found
        if identity and identity.id and newest and newest[1] not in (identity.id, None):
            raise InputError(
                f"{store.root} no longer holds the run of {run.root}, {identity.id}, but another, {newest[1]}. To open "
                f"that one, name {store.root}."
            )
    return store


def _healthy_instead(name: str, folder: Folder, read: Callable[[CheckpointFile], T]) -> tuple[T] | None:
    """Read the newest healthy checkpoint or snapshot, and return the result of `read` in a tuple of one.

    Returns None if the newest checkpoint is healthy, so that the caller reads it as usual.
    """
    diverged, checkpoints = _divergence_of(name, folder), folder.entries()
    problem = None
    candidates = sorted([*checkpoints, *folder.snapshots()], key=lambda entry: -entry.step)
    for entry in candidates:
        if entry not in checkpoints and checkpoints and not problem:
            continue
        with contextlib.suppress(DamagedCheckpointError), folder.open(entry) as file:
            if diverged and file.step > diverged.healthy_step:
                problem = f"The run in {name} had diverged by step {diverged.step}."
            elif cause := file.tree["meta"].get("unhealthy"):
                problem = problem or f"At step {file.step} of the run in {name}, {cause}."
            elif not problem and (checkpoints or folder.set_aside_names()):
                return None
            else:
                found = read(file)
                if problem:
                    advice = f"To take another, name it, as in {name}:{candidates[0].step}."
                    logger.warning("%s Taking its last healthy state, of step %d. %s", problem, file.step, advice)
                else:
                    logger.info("%s has no checkpoint yet. Taking its snapshot of step %d.", name, file.step)
                return (found,)
    if problem:
        raise InputError(
            f"{problem} It has no healthy state. To take one anyway, name it: {name}:{candidates[0].step}."
        )
    return None


def _divergence_of(name: str, folder: Folder) -> Diverged | None:
    """The divergence recorded for the run at the path `name`, or None. `folder` holds that run's checkpoints."""
    named, stored = stores.store_at(name), Identity.in_store(folder.store)
    ours = Identity.in_folder(named) if CONFIG in named.names() else None
    identity = ours.updated_by(stored) if ours else stored
    return identity.diverged if identity else None
