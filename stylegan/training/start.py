"""Deciding whether a command starts, resumes or rewinds a run, or is refused. Refusals come before any write."""

import contextlib
import dataclasses
import functools
import logging
import os
from typing import Any, Self

from stylegan import parallel
from stylegan.checkpoint import DamagedCheckpointError
from stylegan.config import Config
from stylegan.data import Dataset
from stylegan.errors import InputError, StyleGANError
from stylegan.run_files import Identity
from stylegan.training import ownership, remembered_keys, repeats
from stylegan.training.command import Command
from stylegan.training.extensions import Extensions
from stylegan.training.host_sync import check_same_data
from stylegan.training.resolved_config import changes, hyperparameters, inherit, last_step, open_data, resolve
from stylegan.training.resume import Progress, ResumeSource
from stylegan.training.run import evaluation_is_due
from stylegan.training.run_dir import RunDir

log = logging.getLogger(__name__)

_OF_THE_METHOD = "seed", "train.", "augment."
_OF_THE_MACHINE = "train.precision", "train.micro_batch", "train.remat", "train.formulation", "train.deterministic"


@dataclasses.dataclass(frozen=True)
class Request:
    """A command to train, as the user gave it."""

    config: Config
    go_back_to: int | None = None
    extensions: Extensions = dataclasses.field(default_factory=Extensions)
    command: Command = dataclasses.field(default_factory=Command)
    is_dry_run: bool = False

    @property
    def flags(self) -> list[str] | None:
        """The keys that were given as flags. None for a call from Python."""
        return list(self.command.flags) if self.command.program else None

    @property
    def digest(self) -> str | None:
        """A hash of this `--go-back-to` command, so that repeating it does not go back twice. None without it."""
        step = self.go_back_to
        return None if step is None else repeats.request_of(self.config, step, self.extensions.loss_name)


class Start:
    """The plan for one launch of the trainer: where its state comes from, and the checks that it may proceed.

    Every host must call the same methods in the same order.

    Attributes:
        go_back_to: The step that this start goes back to. None if an earlier start of its command has done that.
        values: The config's values, with unset keys filled in from the checkpoint or `init.source`.
    """

    def __init__(self, request: Request, run_dir: RunDir, go_back_to: int | None) -> None:
        self.request, self.run_dir, self.go_back_to = request, run_dir, go_back_to
        self.source = ResumeSource.find(run_dir.config, run_dir.checkpoints, go_back_to)
        self.source.check_loss(request.extensions.loss_name)
        self.own = None if self.source.is_imported else self.source.progress  # of the run's own checkpoint
        if go_back_to is None:
            ownership.check_nothing_is_missing(run_dir, self.own, is_repeat=request.go_back_to is not None)
        self.values = inherit(run_dir.config, self.source)
        if request.go_back_to is None or go_back_to == 0:
            ownership.check_adoption(run_dir, self.values, self.own, starts_over=go_back_to == 0)
        ownership.check_not_shared(run_dir)
        if self.own:
            ownership.check_origin(run_dir, self.own)

    @classmethod
    def plan(cls, request: Request) -> Self:
        run_dir = RunDir(request.config, request.flags, waits_for_saves=request.extensions.watch_saves)
        ownership.check_id(run_dir)
        if parallel.on_first_host(lambda: request.digest in run_dir.identity.current_request):
            # It is a new request after all if it has other data or another origin, or ends before the run's step.
            with contextlib.suppress(ownership.AnotherRunError, DamagedCheckpointError):
                start = cls(request, run_dir, None)
                if not start.own or (start.own.step <= last_step(start.values, start.own) and start.resolved):
                    flag = f"--go-back-to {request.go_back_to}" if request.go_back_to else "--start-over"
                    log.info("The run has already carried out %s with these values, so it continues.", flag)
                    return start
        return cls(request, run_dir, request.go_back_to)

    @functools.cached_property
    def resolved(self) -> tuple[Config, Dataset]:
        """The config with every default filled in, and the opened dataset."""
        request, identity = self.request, self.run_dir.identity
        config, dataset = resolve(
            self.values,
            self.source.progress,
            request.extensions.data,
            write_cache=not request.is_dry_run,
            check_data=self._check_data,
        )
        # A new request to go back may try any values. An old one is only a command that has been repeated.
        if parallel.is_main_process() and request.digest in (None, *identity.past_requests):
            repeats.check_no_diverged_values(identity, config, self.run_dir.checkpoints.steps)
        return config, dataset

    @parallel.first_host_only
    def check_health(self) -> None:
        """Refuse to resume a diverged run, unless the command rewinds it or `train.stop_on_divergence` is false."""
        diverged, must_stop = self.run_dir.identity.diverged, self.values["train.stop_on_divergence"]
        if diverged and must_stop and self.go_back_to is None and self.own and self.own.step > diverged.healthy_step:
            raise StyleGANError(diverged.message)

    def is_finished(self) -> bool:
        """Whether the run has nothing left to do. Raises if it finished with other data or hyperparameters than now."""
        own, values, run_dir = self.own, self.values, self.run_dir
        if not own or self.go_back_to is not None or own.step < (end := last_step(values, own)):
            return False
        self._check_finished_data(own)
        lines = [
            line
            for key, line in changes(own.config, values).items()
            if key in hyperparameters(values) and key.startswith(_OF_THE_METHOD) and key not in _OF_THE_MACHINE
        ]
        if own.custom_loss != (loss := self.request.extensions.loss_name):
            lines.append(f"the loss: {own.custom_loss or 'train.loss'} in the checkpoint, {loss} now")
        if lines:
            raise InputError(
                "\n  ".join([f"The run in {run_dir.path} ended at step {own.step}, but with other values:", *lines])
                + "\nRaise train.steps or train.kimg to go on with the new ones, or choose a new run_dir."
            )
        return not (
            evaluation_is_due(values["eval.every_steps"], values["eval.copy_check"], own.evaluation, own.step, end)
            or (own.unhealthy and values["train.stop_on_divergence"])
            or parallel.on_first_host(self._has_new_place)
        )

    @parallel.first_host_only
    def tidy_finished(self) -> None:
        """For a finished run, send any unsent checkpoints to `checkpoint.dir`, and record new retention settings."""
        run_dir = self.run_dir
        if run_dir.has_unsent() or remembered_keys.has_changed(run_dir.config, run_dir.identity):
            with run_dir.claim():
                self._remember()
                run_dir.checkpoints.send_record()

    @parallel.first_host_only
    def carry_out(self) -> None:
        """Rewind the run if the command asks for that, and update its identity file. The folder must be locked."""
        run_dir, request, (config, dataset) = self.run_dir, self.request, self.resolved
        identity = run_dir.identity
        fields = repeats.to_remember(identity, request.config, config, self.go_back_to, request.extensions.loss_name)
        if self.go_back_to is not None:
            run_dir.go_back(self.go_back_to)
        if self.go_back_to == 0:
            fields["id"] = Identity().id
        self._remember(**fields, data=dataset.info.fingerprint, has_saved=self.own is not None)

    def _remember(self, **fields: Any) -> None:
        """Write the run's identity file, with these fields, the retention keys and the run folder's path."""
        run_dir, here = self.run_dir, str(self.run_dir.path.resolve())
        # An old path is needed only while commands still name a `checkpoint.dir` inside it.
        has_moved = run_dir.config.checkpoint.dir != self.request.config.checkpoint.dir
        folders = [*(folder for folder in run_dir.identity.folders if has_moved and folder != here), here]
        retention = remembered_keys.to_remember(run_dir.config, self.request.flags, run_dir.identity)
        run_dir.remember(**fields, **retention, folders=folders)

    def _has_new_place(self) -> bool:
        """Whether the run is on a new machine or has a new checkpoint store since its last start.

        If so, the trainer still has to fetch the metrics and write `config.yaml`, even for a finished run.
        """
        before = self.run_dir.found.place_before
        return before != self.run_dir.store.root if before else self.run_dir.is_elsewhere

    def _check_data(self, dataset: Dataset) -> None:
        check_same_data(dataset.info)
        if so_far := self.source.progress:
            ownership.check_data(
                self.run_dir,
                dataset,
                so_far,
                self.request.command,
                is_imported=self.own is None,
                is_confirmed=bool(self.request.go_back_to),
            )

    def _check_finished_data(self, own: Progress) -> None:
        """Check that the data matches a finished run's. Deleted data is no error if `data.path` is unchanged."""
        path, data = self.values["data.path"], self.request.extensions.data
        try:
            dataset = open_data(self.values, data)[1]
        except InputError:
            if data is not None or path != own.config["data.path"] or os.path.lexists(path):
                raise
            dataset = None
        if all(parallel.on_every_host(dataset is not None)) and dataset is not None:
            self._check_data(dataset)
