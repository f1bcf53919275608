"""From a run's state to its checkpoints. The loop says when, since every host must make the same calls."""

import dataclasses
import datetime
import logging
import time
from typing import Any

from stylegan import parallel
from stylegan.checkpoint import PROTECTED_STEPS, StorageError, check_replicas
from stylegan.training.callbacks.divergence import Divergence
from stylegan.training.callbacks.log import Log
from stylegan.training.run import Run

log = logging.getLogger(__name__)

BEST = "best"
_FRUITLESS_STARTS = 2  # One kill before a save is nothing unusual.
_HURRIED_SECONDS = 2


@dataclasses.dataclass
class Checkpoint:
    run: Run
    log: Log
    divergence: Divergence

    @parallel.first_host_only
    def hurry_if_starts_are_short(self, *, was_hurried: bool) -> None:
        """A run that is killed more often than it saves would otherwise never get anywhere."""
        run = self.run
        if (starts := run.dir.record.events.fruitless_starts(run.step)) >= _FRUITLESS_STARTS:
            log.warning(
                "The last %d starts made no progress: each was killed before it had saved. This one saves sooner. "
                "Lower checkpoint.every_minutes, and look for what kills it, such as a lack of memory.", starts,
            )  # fmt: skip
        if starts >= _FRUITLESS_STARTS or was_hurried:
            run.dir.checkpoints.hurry(_HURRIED_SECONDS)

    def save_periodic(self) -> None:
        """While the weights are in doubt this does nothing, and the save stays due."""
        self.divergence.check()
        if not self.divergence.in_doubt():
            self._save()

    def save_best(self) -> str:
        return self._save(name=BEST, required=True)

    def save_last(self) -> str:
        """Weights in doubt go to a named file, which a resume takes but which rotates no good checkpoint out."""
        self.divergence.check()
        cause = self.divergence.ends_ruined
        in_doubt = self.divergence.in_doubt() or (cause and self.run.config.train.stop_on_divergence)
        path = self._deliver(self._save(name="in-doubt" if in_doubt else None, required=True))
        if cause:
            self.divergence.give_up(cause, saved_as=path)
        return path

    def _deliver(self, path: str) -> str:
        """Wait for `checkpoint.dir` to have the last save. Returns where that is."""
        checkpoints = self.run.dir.checkpoints
        try:
            checkpoints.flush()
        except StorageError as error:
            path, advice = checkpoints.unsent(path), "The same command sends it."
            if self.run.is_finished:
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
        meta = self._meta() | {"hurried": run.dir.checkpoints.is_hurried and not options.get("required")}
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
        """What may differ between two equal runs."""
        run = self.run
        return {
            "seconds": run.clock.seconds,
            "seconds_saving": run.clock.seconds_saving,
            "run_id": run.run_id,
            "interval": run.interval.to_dict(),
            "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            "platform": run.platform,
            "parent": run.parent,
            "protection": dataclasses.asdict(run.protection),
            PROTECTED_STEPS: run.protection.steps,
        }
