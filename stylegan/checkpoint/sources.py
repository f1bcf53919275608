"""What the name of a checkpoint or a network means: a run, a folder, a file or a URL. No lock is taken."""

import io
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml

from stylegan.checkpoint import placement, templates
from stylegan.checkpoint.decoding import CheckpointFile
from stylegan.checkpoint.folder import DEFAULT_PREFIX, FILE_NAME, NAME, UNSENT, Folder, explaining_read_errors
from stylegan.errors import InputError
from stylegan.io import stores
from stylegan.io.download import is_download, use_download, without_query
from stylegan.io.stores import Location, Store
from stylegan.io.trees import Selection
from stylegan.locations import expand_home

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
        template: Objects by entry name, to check those entries against and rebuild them as.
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
) -> T:
    """Apply `read` to what a name means. In a folder that is the newest checkpoint in which it finds no damage.

    Args:
        source: A folder, `FOLDER:STEP`, `FOLDER:NAME`, a file, a URL or an `hf://` address.
        read: Takes a `CheckpointFile`, or for a single file what `identify` gave.
        identify: Takes a single file and its location, and gives something with the method `verify`.
        advice: What to add if there is no such file.
    """
    name = os.fspath(source)
    if is_download(name):

        def read_copy(path: Path, reader: Callable[[Any], Any] = read) -> Any:
            with explaining_read_errors(str(path)), path.open("rb") as file:
                return reader(identify(file, without_query(name)))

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
        search = folder.newest(read)
    if search.found is None:
        raise InputError(f"There is no checkpoint in {folder.store.root}.")
    search.warn_of_damage()
    return search.found[1]


def pinned(source: Location) -> tuple[Folder, int | str] | None:
    """The folder and the step or name in `RUN:1500` or `RUN:best`. None if a file or folder is itself so called."""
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
    if "config.yaml" in names and (configured := _configured_store(store, names)):
        store = configured
    elif "checkpoints" in names:
        store = stores.store_at(store.locate("checkpoints"))

    prefixes = {match["prefix"] for match in map(FILE_NAME.fullmatch, store.names()) if match}
    if DEFAULT_PREFIX in prefixes or not prefixes:
        return Folder(store)
    if len(prefixes) > 1:
        raise InputError(f"{store.root} has checkpoints of {' and '.join(sorted(prefixes))}. Name one of the files.")
    return Folder(store, prefixes.pop())


def _configured_store(run: Store, names: list[str]) -> Store | None:
    """The place that a run's config names for its checkpoints, if it names one and that holds anything."""
    with run.open("config.yaml") as file:
        text = file.read()
    try:
        directory = yaml.safe_load(text)["checkpoint"]["dir"]
    except (yaml.YAMLError, TypeError, KeyError, RecursionError):
        return None
    if not isinstance(directory, str):
        return None
    try:
        store = stores.store_at(directory)
        if UNSENT in names:
            store = stores.OverlaidStore(stores.store_at(run.locate(UNSENT)), store)
        return store if store.names() else None
    except InputError:
        if "checkpoints" in names:  # The checkpoints have been fetched from a bucket that is gone.
            return None
        raise
