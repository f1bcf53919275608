"""Saving a run's state as checkpoints. The training loop decides when, since every host must make the same calls."""

import dataclasses
import datetime
import itertools
import logging
import shlex
import time
from pathlib import Path, PurePath
from typing import Any

from stylegan import parallel
from stylegan.checkpoint import PROTECTED_STEPS, Checkpointer, StorageError, check_replicas
from stylegan.errors import StyleGANError
from stylegan.run_files import RunFiles, names
from stylegan.training.callbacks.log import Log
from stylegan.training.divergence import Divergence
from stylegan.training.run import Run

log = logging.getLogger(__name__)

BEST = "best"
_FRUITLESS_STARTS = 2  # One kill before a save is nothing unusual.
_SOONER_SECONDS = 2


@dataclasses.dataclass
class Checkpoint:
    run: Run
    log: Log
    divergence: Divergence

    @parallel.first_host_only
    def save_sooner_if_starts_are_short(self, *, did_save_sooner: bool) -> None:
        """Save sooner than configured if the run's last few launches were each killed before they could save."""
        run = self.run
        if (starts := run.dir.record.events.fruitless_starts(run.step)) >= _FRUITLESS_STARTS:
            log.warning(
                "The last %d starts made no progress: each was killed before it had saved. This one saves sooner. "
                "Lower checkpoint.every_minutes, and look for what kills it, such as a lack of memory.", starts,
            )  # fmt: skip
        if starts >= _FRUITLESS_STARTS or did_save_sooner:
            run.dir.checkpoints.save_sooner(_SOONER_SECONDS)

    def save_periodic(self) -> None:
        """Save a periodic checkpoint, unless the run may be starting to diverge.

        That is so when a loss has blown up or an update was just skipped. The save then stays due until training is
        normal again.
        """
        self.divergence.check()
        if not self.divergence.in_doubt():
            self._save()

    def save_best(self) -> str:
        return self._save(name=BEST, required=True)

    def save_last(self) -> str:
        """Save when the run stops or finishes, and return the path.

        A state that may be diverging is saved as `ckpt_in-doubt`, so that it displaces no good checkpoint.
        """
        self.divergence.check()
        cause = self.divergence.ends_ruined
        in_doubt = self.divergence.in_doubt() or (cause and self.run.config.train.stop_on_divergence)
        path = self._deliver(self._save(name="in-doubt" if in_doubt else None, required=True))
        if cause:
            self.divergence.give_up(cause, saved_as=path)
        return path

    def rescue(self) -> str:
        """Save the state to a new folder, because the run folder has vanished and its checkpoints may be lost.

        Returns a message that tells the user how to continue.
        """
        run = self.run
        places = (Path(names.RESCUED.format(run.dir.path.absolute(), number)) for number in itertools.count(1))
        folder = next(place for place in places if not place.exists())
        try:
            with Checkpointer(RunFiles(folder).checkpoints, replicated=True) as checkpoints:
                entries = run.state.entries() | self._descriptions()
                path = checkpoints.save(run.step, entries, meta=self._meta(), required=True)
        except StyleGANError as error:
            return f"Its state could not be saved elsewhere: {error}"
        flags = shlex.join(["--run_dir", str(folder), *["--checkpoint.dir", "null"] * bool(run.config.checkpoint.dir)])
        return (
            f"Its state is saved as {path}. Move that file to the run's checkpoints if they still exist, or continue "
            f"where it is by adding {flags}."
        )

    def _deliver(self, path: str) -> str:
        """Wait for the last save to reach `checkpoint.dir`. Returns its path there, or locally if sending failed."""
        checkpoints = self.run.dir.checkpoints
        try:
            checkpoints.flush()
        except StorageError as error:
            path, advice = str(self.run.dir.files.unsent / PurePath(path).name), "The same command sends it."
            if self.run.is_finished and not self.divergence.ends_ruined:
                raise type(error)(f"{error} The run is finished, and saved as {path}. {advice}") from error
            log.warning("%s The last save waits in the run folder. %s", error, advice)
        return path

    def _save(self, **options: Any) -> str:
        run, started = self.run, time.monotonic()
        check_replicas(run.state.entries(), run.step, between_hosts=True)
        if parallel.is_main_process():
            self.log.sync()
            if not (options.get("name") or self.divergence.is_troubled):
                run.protection.saving(run.step)
        entries = run.state.entries() | self._descriptions()
        meta = self._meta() | {"hurried": run.dir.checkpoints.saves_sooner and not options.get("required")}
        path = run.dir.checkpoints.save(run.step, entries, meta=meta, **options)
        run.clock.seconds_saving += time.monotonic() - started
        if run.dir.saves_in_background or self._is_stored():
            run.emit("on_save", path)
        return path

    def _is_stored(self) -> bool:
        try:
            self.run.dir.checkpoints.flush()
        except StorageError:  # It has been warned of, and will be tried again.
            return False
        return True

    def _descriptions(self) -> dict[str, Any]:
        run = self.run
        optional = {
            "evaluation": run.evaluation,
            "custom_loss": run.custom_loss,
            "backbone_hash": run.step_config.backbone_hash,
        }
        return run.descriptions() | {name: value for name, value in optional.items() if value}

    def _meta(self) -> dict[str, Any]:
        """A checkpoint's `meta`: what may differ between two runs with equal weights, such as dates and ids."""
        run = self.run
        return {
            "seconds": run.clock.seconds,
            "seconds_saving": run.clock.seconds_saving,
            "run_id": run.run_id,
            "interval": run.interval.to_dict(),
            "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "platform": run.platform,
            "parent": run.parent,
            "unhealthy": self.divergence.ruin(),
            "protection": dataclasses.asdict(run.protection),
            PROTECTED_STEPS: run.protection.steps,
        }
