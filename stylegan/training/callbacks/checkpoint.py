"""From a run's state to its checkpoints. The loop says when, since every host must make the same calls."""

import dataclasses
import datetime
import time
from typing import Any

from stylegan import parallel
from stylegan.checkpoint import StorageError, check_replicas
from stylegan.training.callbacks.divergence import Divergence
from stylegan.training.callbacks.log import Log
from stylegan.training.run import Run

BEST = "best"


@dataclasses.dataclass
class Checkpoint:
    run: Run
    log: Log
    divergence: Divergence

    def save_periodic(self) -> None:
        """While the weights are in doubt this does nothing, and the save stays due."""
        if not self.divergence.in_doubt():
            self._save()

    def save_best(self) -> str:
        return self._save(name=BEST, required=True)

    def save_last(self) -> str:
        """Weights in doubt go to a named file, which a resume takes but which rotates no good checkpoint out."""
        self.divergence.check()
        return self._save(name="in-doubt" if self.divergence.in_doubt() else None, required=True)

    def _save(self, **options: Any) -> str:
        run, started = self.run, time.monotonic()
        check_replicas(run.state.entries(), run.step, between_hosts=True)
        if parallel.is_main_process():
            self.log.sync()
        entries = run.state.entries() | self._descriptions()
        path = run.dir.checkpoints.save(run.step, entries, meta=self._meta(), **options)
        run.clock.seconds_saving += time.monotonic() - started
        if run.dir.saves_in_background or self._is_stored():
            run.emit("on_save", path)
        return path

    def _is_stored(self) -> bool:
        try:
            self.run.dir.checkpoints.wait()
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
        label_sample = run.dataset.info.label_sample
        return {
            "config": run.config.model_dump(),
            "architecture": dataclasses.asdict(run.step_config.architecture),
            "dataset": run.dataset.info.to_dict(),
            **({} if label_sample is None else {"label_sample": label_sample}),
            **{name: value for name, value in optional.items() if value},
        }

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
        }
