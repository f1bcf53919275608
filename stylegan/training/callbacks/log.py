"""Reading a run's metrics from the devices, and passing all that happens on to the trackers and the console."""

import contextlib
import logging
from pathlib import Path

import numpy as np

from stylegan import parallel
from stylegan.gan.adversarial import loss_at_chance
from stylegan.tracking.display import Display
from stylegan.tracking.run_logger import RunLogger, check_trackers
from stylegan.training.callbacks import Callback, Outcome
from stylegan.training.estimate import RecentPace
from stylegan.training.run import Run

log = logging.getLogger(__name__)


class Log(Callback):
    """It waits for the devices only on the steps that it logs. `reals` are what previews are compared with."""

    def __init__(self, run: Run, reals: np.ndarray) -> None:
        self.run, self._reals, self._open = run, reals, contextlib.ExitStack()
        self._display = Display(run.step, run.last_step)
        if parallel.is_main_process():
            check_trackers(run.config)

    def on_start(self, step: int) -> None:
        run = self.run
        self._logger = RunLogger(
            run.config,
            run.dir.record.history,
            run.dir.record.events,
            step=step,
            last_step=run.last_step,
            class_names=run.dataset.info.class_names,
            run_id=run.run_id,
            parent=run.parent,
            loss_at_chance=loss_at_chance(run.step_config.loss),
        )
        run.run_id = self._open.enter_context(self._logger).run_id
        self._open.callback(lambda: setattr(self._logger, "exit_status", run.exit_status))
        if run.changes:
            self._logger.changed(run.changes)
        run.dir.checkpoints.send_record()  # The next machine can then tell that this start came to nothing.
        run.interval.begin(run.state.statistics)
        self._at_start = self._at_last_row = step, run.clock.seconds
        self._pace = RecentPace(*self._at_start)

    def on_step(self, step: int) -> None:
        run = self.run
        if step == self._at_start[0] + 1:  # Until now the compiler's bar has had the terminal.
            self._open.enter_context(self._display)
        self._display.advance(step)
        run.interval.add(run.state.statistics)
        if step % run.config.log.every_steps == 0 or step == run.last_step or run.evaluation_is_due:
            run.emit("on_log", self._metrics())
        if step % run.config.log.every_steps == 0:  # Not at the other rows, which a longer run would not have.
            run.interval.reset()

    def on_log(self, step: int, metrics: dict[str, float]) -> None:
        self._logger.log(metrics)
        self._pace.add(step, self.run.clock.seconds)
        self._display.show(metrics, seconds_left=self._pace.seconds_for(self.run.last_step - step))

    def on_preview(self, step: int, images: np.ndarray, path: Path) -> None:
        self._logger.preview(step, path, images, self._reals)

    def on_evaluation(self, step: int, scores: dict[str, float]) -> None:
        log.info("Step %d: %s", step, "  ".join(f"{name} {value:.4g}" for name, value in scores.items()))
        self._logger.amend(step, scores)

    def on_save(self, step: int, path: str) -> None:
        self._logger.saved()

    def on_end(self, step: int, outcome: Outcome) -> None:
        self._open.close()

    def sync(self) -> None:
        """Call this before a save, since a resume does not write the rows up to its checkpoint again."""
        self.run.dir.record.write_waiting_pictures()
        self._logger.sync(self.run.step)

    def note(self, topic: str, message: str) -> None:
        self._logger.note(self.run.step, topic, message)

    def _metrics(self) -> dict[str, float]:
        run, state = self.run, self.run.state
        statistics = run.interval.means()
        p, images_seen, pl_mean, skipped = parallel.unreplicate(
            (state.augment["p"], state.images_seen, state.pl_mean, state.skipped_updates)
        )
        if not run.config.adapt.enabled:
            del statistics["loss/consistency"]
        if not run.config.feature_d.enabled:
            del statistics["loss/heads"]
        if not run.step_config.reconstructs:
            del statistics["loss/reconstruction"]
        (step_before, seconds_before), seconds = self._at_last_row, run.clock.seconds
        self._at_last_row = run.step, seconds
        return {
            "step": run.step,
            "kimg": int(images_seen) / 1000,
            "time": round(seconds, 3),
            "time/saving": round(run.clock.seconds_saving, 3),
            "images/s": round((run.step - step_before) * run.step_config.batch / (seconds - seconds_before), 3),
            **statistics,
            **({"augment/p": float(p)} if run.step_config.augment_groups else {}),
            "pl_mean": float(pl_mean),
            "skipped_updates": int(skipped),
        }
