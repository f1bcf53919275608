"""Reading what the run folder and the checkpoint store already hold, before the trainer writes anything."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from stylegan import parallel
from stylegan.checkpoint import RunCheckpointer, explaining_read_errors
from stylegan.config import Config
from stylegan.io import stores
from stylegan.io.download import retrying
from stylegan.io.mounts import DriveStore, LimitedStore
from stylegan.io.stores import DiskStore, Store
from stylegan.io.time_limit import TimeLimit
from stylegan.run_files import Identity, RunFiles, names
from stylegan.run_files.guard import GuardedStore, MarkedStore
from stylegan.run_files.identity import checkpoint_dir_in, retention_in, saved_config
from stylegan.run_files.moving import is_same_folder, relocated

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a run keeps its checkpoints."""

    directory: str | None  # the value of checkpoint.dir
    store: Store
    is_elsewhere: bool  # False for `checkpoints/` in the run folder


def place_of(config: Config, check_folder: Callable[[], None]) -> Place:
    """Open the checkpoint store that `config` names. Every host must call this.

    If the store is `checkpoints/` in the run folder, each use first calls `check_folder`, which raises if that folder
    has gone. Any other store gets a timeout on its operations.
    """
    folder, directory, seconds = Path(config.run_dir), config.checkpoint.dir, config.checkpoint.timeout_seconds

    def look() -> tuple[str | None, bool]:
        if not directory or stores.is_remote(directory):
            return directory, bool(directory)
        with explaining_read_errors(directory):
            moved = relocated(directory, folder, Identity.in_folder(DiskStore(folder)))
            if moved != directory:
                log.info("checkpoint.dir lay inside the run folder, and has moved with it to %s.", moved)
            return moved, not TimeLimit(seconds)(is_same_folder, moved, RunFiles(folder).checkpoints)

    moved, is_elsewhere = parallel.on_first_host(lambda: retrying(look))
    if moved and stores.is_remote(moved):
        return Place(moved, stores.store_at(moved, seconds), is_elsewhere=True)
    path = Path(moved or RunFiles(folder).checkpoints)
    disk = (DriveStore if DriveStore.holds(str(path.absolute())) else DiskStore)(path)
    store = LimitedStore(MarkedStore(disk), seconds) if is_elsewhere else GuardedStore(disk, check_folder)
    return Place(moved, store, is_elsewhere)


@dataclasses.dataclass(frozen=True)
class Stored:
    """The step, run id and config of a store's newest checkpoint."""

    step: int
    run_id: str | None
    config: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Found:
    """What the run folder and the checkpoint store hold when the trainer starts. It is empty except on host 0.

    The trainer reads this before and after taking the locks. If the two readings differ, another trainer has started or
    saved meanwhile.
    """

    in_folder: Identity | None = None
    checkpoint: Stored | None = None
    in_store: Identity | None = None  # Only if it is that of the checkpoint's run.
    place_before: str | None = None  # where the folder's last start kept its checkpoints
    store_is_empty: bool = dataclasses.field(default=True, compare=False)  # even of locks, as a bare mount point is

    @classmethod
    def read(cls, folder: Store, store: Store) -> Self:
        with explaining_read_errors(folder.root):
            in_folder, config = Identity.in_folder(folder), saved_config(folder)
        place_before = None
        if "checkpoint" in config:
            place_before = checkpoint_dir_in(config) or folder.locate(names.CHECKPOINTS)
            place_before = relocated(place_before, Path(folder.root), in_folder).rstrip("/")
        if not (tree := RunCheckpointer.newest_in(store)):
            with explaining_read_errors(store.root):
                return cls(in_folder, None, None, place_before, not store.names())
        checkpoint = Stored(tree["step"], tree["meta"].get("run_id"), tree.get("config", {}))
        with explaining_read_errors(store.root):
            in_store = Identity.in_store(store)
        in_store = in_store if in_store and in_store.id == checkpoint.run_id else None
        return cls(in_folder, checkpoint, in_store, place_before, store_is_empty=False)

    @property
    def is_own(self) -> bool:
        """Whether the store's checkpoints belong to the same run as the run folder.

        The first release wrote some checkpoints without a run id. Those count as this run's if it has ever saved.
        """
        ours, theirs = self.in_folder, self.checkpoint
        if not (ours and theirs):
            return False
        return ours.id == theirs.run_id if ours.id and theirs.run_id else ours.has_saved

    @property
    def identity(self) -> Identity:
        """The `Identity` to use: that of the run in the checkpoint store, else the run folder's, else a new one."""
        ours, stored = self.in_folder, self.checkpoint
        if not stored:
            identity = ours or Identity()
        elif ours and self.is_own:
            identity = ours.updated_by(self.in_store).changed(id=stored.run_id or ours.id, has_saved=True)
        else:
            identity = (self.in_store or Identity(id=stored.run_id or "")).changed(folders=[], has_saved=True)
        retention = identity.retention or retention_in(stored.config if stored else {})
        return identity.changed(id=identity.id or Identity().id, retention=retention)
