"""A run's folder: its lock, whose checkpoints it may take, and going back. Only host 0 touches the files."""

import contextlib
import itertools
import logging
import shutil
from collections.abc import Iterator
from pathlib import Path

import yaml

from stylegan import parallel
from stylegan.checkpoint import Checkpointer
from stylegan.config import Config
from stylegan.config.loading import to_yaml
from stylegan.errors import InputError, StyleGANError
from stylegan.io.atomic import remove_partials, write_atomically
from stylegan.io.locks import locked
from stylegan.tracking.history import History
from stylegan.training.resume import Progress

log = logging.getLogger(__name__)

_HEADER = b"# The resolved config of this run. It is written again at each start.\n"
_OF_THE_WHOLE_RUN = "events.jsonl", "report.html", "tensorboard", "wandb"


class RunDir:
    def __init__(self, config: Config, *, waits_for_saves: bool = False) -> None:
        self.path = Path(config.run_dir)
        self.samples, self.report = self.path / "samples", self.path / "report.html"
        self._config_file, self._metrics_file = self.path / "config.yaml", self.path / "metrics.jsonl"
        self.history = History(self._metrics_file)
        settings = config.checkpoint
        self.saves_in_background = settings.background and not waits_for_saves
        self.checkpoints = Checkpointer(
            settings.dir or self.path / "checkpoints",
            replicated=True,
            background=self.saves_in_background,
            **settings.model_dump(exclude={"dir", "resume_from", "background"}),
        )
        self._checkpoint_dir = settings.dir

    def preview(self, step: int) -> Path:
        return self.samples / f"step{step:07d}.png"

    @parallel.first_host_only
    def check_checkpoints_are_its_own(self, so_far: Progress | None) -> None:
        """Refuse a `checkpoint.dir` that is behind where the run kept its checkpoints before, or is another run's."""
        step = so_far.step if so_far else 0
        try:
            before = yaml.safe_load(self._config_file.read_bytes())["checkpoint"]["dir"]
        except (OSError, yaml.YAMLError, TypeError, KeyError):
            if so_far and self._checkpoint_dir and Path(owner := so_far.config["run_dir"]) != self.path:
                raise InputError(
                    f"checkpoint.dir, {self._checkpoint_dir}, holds the run of {owner}, not of {self.path}. Give each "
                    f"run a checkpoint.dir of its own, or pass --go-back-to {step} once to continue that run here."
                ) from None
            return
        place = str(before or self.path / "checkpoints")
        if before != self._checkpoint_dir and (there := Checkpointer(place).peek(["step"])) and there["step"] > step:
            raise InputError(
                f"The run in {self.path} has reached step {there['step']} in {place}, but checkpoint.dir now names a "
                f"place at step {step}. Put the key back, copy the checkpoints over, or pass --go-back-to {step}."
            )

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Be the folder's only trainer."""
        refusal = f"Another trainer is running in {self.path}. Stop it first, or choose another run_dir."
        with contextlib.ExitStack() as held:
            if parallel.is_main_process():
                with self._explaining_write_errors(InputError):
                    self.samples.mkdir(parents=True, exist_ok=True)
                    held.enter_context(locked(self.path / ".lock", refusal=refusal))
            held.enter_context(self.checkpoints)
            yield

    @parallel.first_host_only
    def begin(self, config: Config, step: int) -> None:
        """Record the config, and clear away what a killed run wrote after its checkpoint at `step`."""
        with self._explaining_write_errors(StyleGANError):
            if step == 0 and (archive := self._new_archive()):
                self._archive_after(0, archive)
                log.warning("This run has trained before, but has no checkpoint. Its metrics are now in %s.", archive)
            if self._config_file.exists() and not self._config_file.read_bytes().startswith(_HEADER):
                copy = shutil.copy(self._config_file, self._unused("config-{}.yaml"))
                log.info("Your own config.yaml is kept as %s.", copy)
            write_atomically(self._config_file, _HEADER + to_yaml(_with_absolute_checkpoints(config)).encode())
            self.history.continue_from(step)
            remove_partials(self.path)
            remove_partials(self.samples)

    @parallel.first_host_only
    def go_back(self, step: int) -> None:
        """Make `step` the run's newest, or with 0 start it afresh. All that is later moves to subfolders."""
        # The copy comes first: once the checkpoints have moved, any start cuts the metrics short.
        with self._explaining_write_errors(StyleGANError):
            archive = self._new_archive()
        if step:
            self.checkpoints.rewind(step)
        else:
            self.checkpoints.start_over()
        if archive:
            with self._explaining_write_errors(StyleGANError):
                self._archive_after(step, archive)

    def _new_archive(self) -> Path | None:
        """A new subfolder with a copy of the config and the metrics, if the run has logged anything."""
        if not (self._metrics_file.exists() and self._metrics_file.stat().st_size):
            return None
        archive = self._unused("superseded-{}")
        archive.mkdir()
        for path in filter(Path.exists, (self._config_file, self._metrics_file)):
            shutil.copy(path, archive)
        return archive

    def _archive_after(self, step: int, archive: Path) -> None:
        self.history.continue_from(step)
        for path in self.samples.glob("step*.png"):
            if path.name > self.preview(step).name:
                path.rename(archive / path.name)
        if step == 0:
            for path in filter(Path.exists, (self.path / name for name in _OF_THE_WHOLE_RUN)):
                path.rename(archive / path.name)

    @contextlib.contextmanager
    def _explaining_write_errors(self, kind: type[StyleGANError]) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise kind(f"Cannot write to the run folder {self.path}: {error.strerror}.") from None

    def _unused(self, pattern: str) -> Path:
        return next(path for n in itertools.count(1) if not (path := self.path / pattern.format(n)).exists())


def _with_absolute_checkpoints(config: Config) -> Config:
    """`generate` finds the checkpoints through this file, from any working directory."""
    directory = config.checkpoint.dir
    if directory is None or "://" in directory:
        return config
    checkpoint = config.checkpoint.model_copy(update={"dir": str(Path(directory).absolute())})
    return config.model_copy(update={"checkpoint": checkpoint})
