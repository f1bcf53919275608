"""The files of a run, other than its checkpoints."""

import contextlib
import itertools
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock
import yaml

from stylegan.checkpoint import Checkpointer
from stylegan.config import Config
from stylegan.config.loading import to_yaml
from stylegan.errors import InputError, StyleGANError
from stylegan.files import PARTIAL, write_atomically
from stylegan.tracking.history import History

log = logging.getLogger(__name__)

_HEADER = b"# The resolved config of this run. It is written again at each start.\n"


class RunFolder:
    def __init__(self, config: Config) -> None:
        self.path = Path(config.run_dir)
        self.samples = self.path / "samples"
        self._config_file, self._metrics_file = self.path / "config.yaml", self.path / "metrics.jsonl"
        self.history = History(self._metrics_file)
        settings = config.checkpoint
        self.checkpoints = Checkpointer(
            settings.dir or self.path / "checkpoints", replicated=True, **settings.model_dump(exclude={"dir"})
        )
        self._checkpoint_dir = settings.dir

    def preview(self, step: int) -> Path:
        return self.samples / f"step{step:07d}.png"

    def check_no_work_elsewhere(self) -> None:
        """Before a start from step 0: refuse it if the run has checkpoints where it used to keep them."""
        try:
            before = yaml.safe_load(self._config_file.read_bytes())["checkpoint"]["dir"]
        except (OSError, yaml.YAMLError, TypeError, KeyError):
            return
        place = str(before or self.path / "checkpoints")
        if before != self._checkpoint_dir and Checkpointer(place).peek(only=["step"]):
            raise InputError(
                f"The run in {self.path} has checkpoints in {place}, but checkpoint.dir now names a place with none. "
                "Put the key back, copy the checkpoints over, or pass --start-over."
            )

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Be the folder's only trainer. The kernel drops the lock when its holder dies."""
        with contextlib.ExitStack() as held:
            try:
                self.samples.mkdir(parents=True, exist_ok=True)
                held.enter_context(filelock.FileLock(self.path / ".lock", blocking=False))
            except filelock.Timeout:
                raise InputError(
                    f"Another trainer is running in {self.path}. Stop it first, or choose another run_dir."
                ) from None
            except OSError as error:
                raise InputError(f"Cannot write to the run folder {self.path}: {error.strerror}.") from None
            held.enter_context(self.checkpoints)
            yield

    def begin(self, config: Config, step: int) -> None:
        """Record the config, and clear away what a killed run wrote after its checkpoint at `step`."""
        try:
            if self._config_file.exists() and not self._config_file.read_bytes().startswith(_HEADER):
                log.info(
                    "Your own config.yaml is kept as %s.",
                    shutil.copy(self._config_file, self._unused("config-{}.yaml")),
                )
            write_atomically(self._config_file, _HEADER + to_yaml(_with_absolute_checkpoints(config)).encode())
            self.history.continue_from(step)
            for partial in (*self.path.glob(PARTIAL), *self.samples.glob(PARTIAL)):
                partial.unlink()
        except OSError as error:
            raise StyleGANError(f"Cannot write to the run folder {self.path}: {error.strerror}.") from None

    def go_back(self, step: int) -> None:
        """Make `step` the run's newest, or with 0 start it afresh. All that is later moves to subfolders."""
        later = [path for path in self.samples.glob("step*.png") if path.name > self.preview(step).name]
        if self._metrics_file.exists():
            archive = self._unused("superseded-{}")
            archive.mkdir()
            for path in filter(Path.exists, (self._config_file, self._metrics_file)):
                shutil.copy(path, archive)
            for path in later:
                path.rename(archive / path.name)
        if step:
            self.checkpoints.rewind(step)
        else:
            self.checkpoints.start_over()

    def _unused(self, pattern: str) -> Path:
        return next(path for n in itertools.count(1) if not (path := self.path / pattern.format(n)).exists())


def _with_absolute_checkpoints(config: Config) -> Config:
    """`generate` finds the checkpoints through this file, from any working directory."""
    directory = config.checkpoint.dir
    if directory is None or "://" in directory:
        return config
    checkpoint = config.checkpoint.model_copy(update={"dir": str(Path(directory).absolute())})
    return config.model_copy(update={"checkpoint": checkpoint})
