"""Reading a run's metrics from the devices, and sending them and its events to the trackers and the console."""

import contextlib
import logging
from pathlib import Path

import numpy as np

from stylegan import parallel
from stylegan.config.metrics import ERROR, format_score
from stylegan.gan.adversarial import loss_at_chance
from stylegan.tracking.display import Display
from stylegan.tracking.run_logger import RunLogger
from stylegan.training.callbacks import Callback, Outcome
from stylegan.training.estimate import RecentPace, ordinary_steps
from stylegan.training.preview import Preview
from stylegan.training.run import Run

log = logging.getLogger(__name__)


class Log(Callback):
    """Logs a row every `log.every_steps` steps. It waits for the devices only on the steps that it logs."""

    def __init__(self, run: Run, preview: Preview) -> None:
        self.run, self._preview, self._open = run, preview, contextlib.ExitStack()
        self._display = Display(run.step, run.last_step)

    def on_start(self, step: int) -> None:
        run = self.run
        assert run.run_id
        self.logger = RunLogger(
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
        self._open.enter_context(self.logger)
        self._open.callback(lambda: setattr(self.logger, "exit_status", run.exit_status))
        if run.changes:
            self.logger.changed(run.changes)
        run.dir.checkpoints.send_record()  # If this start is killed before it saves, the next machine can tell.
        self._skipped: float = int(parallel.unreplicate(run.state.skipped_updates))
        run.interval.begin(run.state.statistics)
        self._at_start = self._at_last_row = step, run.clock.seconds
        self._images_at_start = int(parallel.unreplicate(run.state.images_seen))
        self._pace = RecentPace(0, run.clock.seconds)

    def on_step(self, step: int) -> None:
        run = self.run
        if step == self._at_start[0] + 1:  # Until now the compiler's bar has had the terminal.
            self._open.enter_context(self._display)
        self._display.advance(step)
        run.interval.add(run.state.statistics)
        if step % run.config.log.every_steps == 0 or step == run.last_step or run.evaluation_is_due:
            run.emit("on_log", self._metrics())
        if step % run.config.log.every_steps == 0:  # Extra rows must not change the means of the regular ones.
            run.interval.reset()

    def on_log(self, step: int, metrics: dict[str, float]) -> None:
        self.logger.log(metrics)
        if (skipped := metrics["skipped_updates"]) > self._skipped:
            log.warning("By step %d, %d update(s) were skipped for gradients that were not finite.", step, skipped)
        self._skipped = skipped
        done, whole = (
            ordinary_steps(self.run.step_config, end - self._at_start[0], self._images_at_start)
            for end in (step, self.run.last_step)
        )
        self._pace.add(done, self.run.clock.seconds)
        self._display.show(metrics, seconds_left=self._pace.seconds_for(whole - done))

    def on_preview(self, step: int, images: np.ndarray, path: Path) -> None:
        self.logger.preview(step, path)

    def on_evaluation(self, step: int, scores: dict[str, float]) -> None:
        shown = (f"{name} {format_score(scores, name)}" for name in scores if not name.endswith(ERROR))
        log.info("Step %d: %s", step, "  ".join(shown))
        self.logger.amend(step, scores)

    def on_save(self, step: int, path: str) -> None:
        self.logger.saved()

    def on_end(self, step: int, outcome: Outcome) -> None:
        self._open.close()

    def sync(self) -> None:
        """Flush all metrics and previews to the disk. Call this before a save, since a resume will not rewrite them."""
        self._preview.flush()
        self.run.dir.record.write_waiting_pictures()
        self.logger.sync(self.run.step)

    def _metrics(self) -> dict[str, float]:
        run, state = self.run, self.run.state
        statistics = run.interval.means()
        p, images_seen, pl_mean, skipped = parallel.unreplicate(
            (state.augment["p"], state.images_seen, state.pl_mean, state.skipped_updates)
        )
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
