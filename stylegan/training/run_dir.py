"""A run's folder: its lock, its record and checkpoints, and going back. Only host 0 touches the files."""

import contextlib
import itertools
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stylegan import parallel
from stylegan.checkpoint import RunCheckpointer, explaining_read_errors
from stylegan.config import Config
from stylegan.config.loading import to_yaml
from stylegan.errors import InputError, StorageError, cause_of, is_full
from stylegan.io.atomic import remove_partials, write_atomically
from stylegan.io.download import retrying
from stylegan.io.locks import locked
from stylegan.training.record import Record

log = logging.getLogger(__name__)

_HEADER = b"# The resolved config of this run. It is written again at each start.\n"
_OF_THE_WHOLE_RUN = "events.jsonl", "report.html", "tensorboard", "wandb"


class RunDir:
    def __init__(self, config: Config, *, waits_for_saves: bool = False) -> None:
        self.path = Path(config.run_dir)
        self.record = Record(self.path)
        self.samples, self.report = self.record.samples, self.path / "report.html"
        self.config_file = self.path / "config.yaml"
        self.saves_in_background = config.checkpoint.background and not waits_for_saves
        settings = config.checkpoint.model_copy(update={"background": self.saves_in_background})
        self.checkpoints = RunCheckpointer(self.path, settings, self.record.send)
        self._load_events()

    def preview(self, step: int) -> Path:
        return self.samples / f"step{step:07d}.png"

    def stored(self) -> dict[str, Any] | None:
        """What the newest checkpoint that has reached its place says of itself."""
        return retrying(self.checkpoints.newest_stored)

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Be the run's only trainer, with the folder and `checkpoint.dir` brought level."""
        refusal = f"Another trainer is running in {self.path}. Stop it first, or choose another run_dir."
        with contextlib.ExitStack() as held:
            if parallel.is_main_process():
                with self._explaining_write_errors(InputError):
                    self.samples.mkdir(parents=True, exist_ok=True)
                    held.enter_context(locked(self.path / ".lock", refusal=refusal))
                self._load_events()  # The trainer that had the lock may have added to them.
            retrying(lambda: held.enter_context(self.checkpoints))
            if parallel.is_main_process() and self.checkpoints.is_elsewhere:
                retrying(self._level_with_store)
            else:
                self.checkpoints.catch_up()
            yield

    def is_on_a_new_machine(self) -> bool:
        """Whether the run's record has yet to be fetched. Every host must ask."""
        return parallel.on_first_host(lambda: self.checkpoints.is_elsewhere and not self.config_file.exists())

    @parallel.first_host_only
    def send_what_is_left(self) -> None:
        """A run may have finished while `checkpoint.dir` was down."""
        if self.checkpoints.has_unsent():
            with self.claim():
                pass

    @parallel.first_host_only
    def begin(self, config: Config, step: int) -> None:
        """Record the config, and clear away what a killed run wrote after its checkpoint at `step`."""
        content = _HEADER + to_yaml(_with_absolute_checkpoints(config)).encode()
        with self._explaining_write_errors():
            before = self.config_file.read_bytes() if self.config_file.exists() else None
            is_another_try = before == content and self.record.events.has_never_saved()
            if step == 0 and not is_another_try and (archive := self._new_archive()):
                self._archive_after(0, archive)
                self.checkpoints.supersede_snapshots_after(0)
                log.warning("This run has trained before, but has no checkpoint. Its metrics are now in %s.", archive)
            self.record.history.continue_from(step)
            remove_partials(self.path)
            remove_partials(self.samples)
        with self._explaining_write_errors(may_be_full=True):
            if before is not None and not before.startswith(_HEADER):
                copy = shutil.copy(self.config_file, self._unused("config-{}.yaml"))
                log.info("Your own config.yaml is kept as %s.", copy)
            if before != content:
                write_atomically(self.config_file, content)
        if self.checkpoints.is_elsewhere:
            self.record.trust_store_up_to(step)
            self.record.fetch_previews(self.checkpoints.store, step)

    @parallel.first_host_only
    def go_back(self, step: int) -> None:
        """Make `step` the run's newest, or with 0 start it afresh. All that is later moves to subfolders."""
        # The copy comes first: once the checkpoints have moved, any start cuts the metrics short.
        with self._explaining_write_errors():
            archive = self._new_archive()
        if step:
            self.checkpoints.rewind(step)
        else:
            self.checkpoints.start_over()
        if archive:
            with self._explaining_write_errors():
                self._archive_after(step, archive)

    def _level_with_store(self) -> None:
        stored = self.checkpoints.newest_stored()
        self.record.trust_store_up_to(stored["step"] if stored else 0)
        self.checkpoints.catch_up()
        with explaining_read_errors(self.checkpoints.store.root):
            if stored:
                self.record.fetch_lines(self.checkpoints.store)
            else:
                self.record.fetch_fruitless_starts(self.checkpoints.store)

    @parallel.first_host_only
    def _load_events(self) -> None:
        with contextlib.suppress(OSError):  # What is wrong with the folder shows when it is claimed.
            self.record.events.load()

    def _new_archive(self) -> Path | None:
        """A new subfolder with a copy of the config and the metrics, if the run has logged anything."""
        if not (metrics := self.record.history.content()):
            return None
        archive = self._unused("superseded-{}")
        archive.mkdir()
        (archive / self.record.history.path.name).write_bytes(metrics)
        if self.config_file.exists():
            shutil.copy(self.config_file, archive)
        return archive

    def _archive_after(self, step: int, archive: Path) -> None:
        self.record.history.continue_from(step)
        for path in self.samples.glob("step*.png"):
            if path.name > self.preview(step).name:
                path.rename(archive / path.name)
        if step == 0:
            self.record.events.sync()
            for path in filter(Path.exists, (self.path / name for name in _OF_THE_WHOLE_RUN)):
                path.rename(archive / path.name)
            self.record.events.load()

    @contextlib.contextmanager
    def _explaining_write_errors(
        self, kind: type[InputError | StorageError] = StorageError, *, may_be_full: bool = False
    ) -> Iterator[None]:
        """A full disk is never bad input. Where it `may_be_full`, the checkpoints decide whether the run can go on."""
        try:
            yield
        except OSError as error:
            message = f"Cannot write to the run folder {self.path}: {cause_of(error)}."
            if not (may_be_full and is_full(error)):
                raise (StorageError if is_full(error) else kind)(message) from None
            log.warning("%s Training goes on.", message)

    def _unused(self, pattern: str) -> Path:
        return next(path for n in itertools.count(1) if not (path := self.path / pattern.format(n)).exists())


def _with_absolute_checkpoints(config: Config) -> Config:
    """`generate` finds the checkpoints through this file, from any working directory."""
    directory = config.checkpoint.dir
    if directory is None or "://" in directory:
        return config
    checkpoint = config.checkpoint.model_copy(update={"dir": str(Path(directory).absolute())})
    return config.model_copy(update={"checkpoint": checkpoint})
