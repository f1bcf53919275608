"""Managing a run's folder and its checkpoint store for the trainer. Only host 0 touches the files."""

import contextlib
import itertools
import logging
import shutil
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from stylegan import parallel
from stylegan.checkpoint import RunCheckpointer, explaining_read_errors
from stylegan.config import Config
from stylegan.config.loading import to_yaml
from stylegan.errors import BusyError, FolderLostError, InputError, StorageError, cause_of, is_full
from stylegan.io.atomic import remove_partials, write_atomically
from stylegan.io.download import retrying
from stylegan.io.locks import locked
from stylegan.io.stores import DiskStore, Store
from stylegan.run_files import RunFiles, names
from stylegan.run_files.guard import GuardedStore, Mark
from stylegan.training.found import Found, place_of
from stylegan.training.record import Record
from stylegan.training.remembered_keys import with_remembered_keys, with_value

log = logging.getLogger(__name__)

_HEADER = b"# The resolved config of this run. It is written again at each start.\n"
_OF_THE_WHOLE_RUN = names.EVENTS, names.REPORT, names.TENSORBOARD, names.WANDB


class RunDir:
    """A run's folder and its checkpoint store, with their locks, the identity file and the checkpointer.

    The constructor reads both, and writes nothing. Every host must call it.

    Attributes:
        config: The given config, with the run's remembered retention keys and the current path of `checkpoint.dir`.
        found: What the folder and the store held before this start.
        identity: The run's identity, as last written.
    """

    def __init__(self, config: Config, flags: Collection[str] | None = None, *, waits_for_saves: bool = False) -> None:
        self.path = Path(config.run_dir)
        self.files, self._mark = RunFiles(self.path), Mark(self.path.absolute())
        self.record = Record(self.files, self.check)
        self._folder = GuardedStore(DiskStore(self.path), self.check)
        self._unsent = GuardedStore(DiskStore(self.files.unsent), self.check)
        place = place_of(config, self.check)
        self.store, self.is_elsewhere = place.store, place.is_elsewhere
        self.found = self._look()
        self.identity, self._identity_lock = self.found.identity, threading.RLock()
        self.config = with_remembered_keys(with_value(config, "checkpoint.dir", place.directory), flags, self.identity)

        self.saves_in_background = config.checkpoint.background and not waits_for_saves
        self.checkpoints = RunCheckpointer.of(
            self.config.checkpoint.model_copy(update={"background": self.saves_in_background}),
            self.store,
            # Saves may also be left over from a `checkpoint.dir` that has since been unset.
            self._unsent if self.is_elsewhere or self.has_unsent() else None,
            self._send_record,
            self._note_saved,
        )

    def check(self) -> None:
        """Raise FolderLostError if the run folder has been deleted, moved or unmounted since `claim` locked it."""
        if self._mark.is_gone:
            raise FolderLostError(f"The run folder {self.path} has been deleted, moved or unmounted during training.")

    def has_unsent(self) -> bool:
        return self.files.unsent.is_dir() and RunCheckpointer.has_files(self._unsent)

    @contextlib.contextmanager
    def claim(self, going_back_to: int | None = None) -> Iterator[None]:
        """Lock the run folder and the checkpoint store for a `with` block, and bring each up to date from the other."""
        refusal = f"Another trainer is running in {self.path}. Stop it first, or choose another run_dir."
        with contextlib.ExitStack() as held:
            if parallel.is_main_process():
                with self._explaining_write_errors(InputError):
                    self.files.samples.mkdir(parents=True, exist_ok=True)
                    held.enter_context(locked(self.path / names.LOCK, refusal=refusal))
                    held.enter_context(self._mark.placed())
                    self.record.events.load()
            retrying(lambda: held.enter_context(self.checkpoints))
            if self._look() != self.found:
                raise BusyError(f"Another trainer wrote to {self.path} while this one started. Run it again.")
            if parallel.is_main_process() and self.is_elsewhere:
                retrying(lambda: self._level_with_store(going_back_to))
            else:
                self.checkpoints.catch_up(going_back_to)
            yield

    @parallel.first_host_only
    def remember(self, **fields: Any) -> None:
        """Update fields of the run's identity, and write `stylegan-run.json`. A full disk is only a warning.

        `checkpoint.dir` gets the file the next time that the metrics are sent there.
        """
        with self._identity_lock:
            self.identity = self.identity.changed(revision=self.identity.revision + 1, **fields)
            for place in (self._folder,) if self.is_elsewhere else (self._folder, self.store):
                with self._explaining_write_errors(may_be_full=True):
                    place.write(names.IDENTITY, [self.identity.to_bytes()])

    @parallel.first_host_only
    def begin(self, config: Config, step: int, *, has_other_data: bool) -> None:
        """Write `config.yaml`, and clear away what an earlier, killed launch wrote after the checkpoint of `step`."""
        content, config_file = _HEADER + to_yaml(_with_absolute_checkpoints(config)).encode(), self.files.config
        with self._explaining_write_errors():
            before = config_file.read_bytes() if config_file.exists() else None
            if step == 0 and (before != content or has_other_data):
                self.checkpoints.supersede_snapshots_after(0)
                if archive := self._new_archive():
                    self._archive_after(0, archive)
                    log.warning("An earlier start here never came to save. Its metrics are now in %s.", archive)
            self.record.history.continue_from(step)
            remove_partials(self.path)
            remove_partials(self.files.samples)
        with self._explaining_write_errors(may_be_full=True):
            if before is not None and not before.startswith(_HEADER):
                copy = shutil.copy(config_file, self._unused(names.USERS_CONFIG))
                log.info("Your own config.yaml is kept as %s.", copy)
            if before != content:
                write_atomically(config_file, content)
        if self.is_elsewhere:
            self.record.trust_store_up_to(step)
            self.record.fetch_previews(self.store, step)

    @parallel.first_host_only
    def go_back(self, step: int) -> None:
        """Rewind the run to `step`, or with 0 start it over. Later checkpoints, metrics and previews are archived."""
        # The copy comes first: once the checkpoints have moved, any start cuts the metrics short.
        with self._explaining_write_errors():
            archive = self._new_archive()
        if step:
            self.checkpoints.rewind(step)
        else:
            self.checkpoints.start_over()
        with self._explaining_write_errors():
            if archive:
                self._archive_after(step, archive)
            if self.is_elsewhere and step:
                self.record.set_aside(self.store, self.record.history)

    def _look(self) -> Found:
        if not parallel.is_main_process():
            return Found()
        return retrying(lambda: Found.read(self._folder, self.store))

    def _note_saved(self) -> None:
        # Write the rows and previews that a full disk refused before this save. A resume would not write them again.
        self.record.write_what_waits()
        if not self.identity.has_saved:
            self.remember(has_saved=True)

    def _send_record(self, store: Store) -> Iterator[None]:
        if self.is_elsewhere:
            store.write(names.IDENTITY, [self.identity.to_bytes()])
            yield from self.record.send(store)

    def _level_with_store(self, going_back_to: int | None) -> None:
        stored = self.found.checkpoint
        self.record.trust_store_up_to(stored.step if stored else 0)
        self.checkpoints.catch_up(going_back_to)
        with explaining_read_errors(self.store.root):
            if stored:
                self.record.fetch_lines(self.store)
            else:
                self.record.fetch_fruitless_starts(self.store)

    def _new_archive(self) -> Path | None:
        """Copy the config and metrics to a new `superseded-N` subfolder, and return it. None if nothing was logged."""
        if not (metrics := self.record.history.content()):
            return None
        archive = RunFiles(self._unused(names.SUPERSEDED))
        archive.path.mkdir()
        archive.metrics.write_bytes(metrics)
        if self.files.config.exists():
            shutil.copy(self.files.config, archive.config)
        return archive.path

    def _archive_after(self, step: int, archive: Path) -> None:
        self.record.history.continue_from(step)
        later = [path for each, path in self.files.previews().items() if each > step]
        if step == 0:
            self.record.events.sync()
            later += filter(Path.exists, (self.path / name for name in _OF_THE_WHOLE_RUN))
        for path in later:
            path.rename(archive / path.name)
        if step == 0:
            self.record.events.load()

    @contextlib.contextmanager
    def _explaining_write_errors(
        self, kind: type[InputError | StorageError] = StorageError, *, may_be_full: bool = False
    ) -> Iterator[None]:
        """Turn an OSError in the `with` block into an error for the user, of the class `kind`.

        A full disk raises StorageError instead, or only logs a warning if `may_be_full` is true.
        """
        try:
            self.check()
            yield
        except OSError as error:
            message = f"Cannot write to the run folder {self.path}: {cause_of(error)}."
            if not (may_be_full and is_full(error)):
                raise (StorageError if is_full(error) else kind)(message) from None
            log.warning("%s Training goes on.", message)

    def _unused(self, pattern: str) -> Path:
        return next(path for n in itertools.count(1) if not (path := self.path / pattern.format(n)).exists())


def _with_absolute_checkpoints(config: Config) -> Config:
    """Make a local `checkpoint.dir` absolute, so that `generate` finds the checkpoints from any working directory."""
    directory = config.checkpoint.dir
    if directory is None or "://" in directory:
        return config
    return with_value(config, "checkpoint.dir", str(Path(directory).absolute()))
