"""What a run tells its user as it goes: figures, the progress display and pictures. Only host 0 reports."""

import contextlib
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from stylegan import images, parallel
from stylegan.gan.state import State
from stylegan.tracking.display import Display
from stylegan.tracking.history import Row
from stylegan.tracking.run_logger import RunLogger
from stylegan.training import health

if TYPE_CHECKING:
    from stylegan.training.launch import Launch

log = logging.getLogger(__name__)


class Reporter:
    """A context manager. It reads from the devices only on the steps that it reports."""

    def __init__(self, run: "Launch") -> None:
        self._run, self._config, self._open = run, run.plan.config, contextlib.ExitStack()
        self._step, self._skipped = run.step, int(parallel.unreplicate(run.state.skipped_updates))
        self._display, self._could_not_draw = Display(run.step, run.end), False
        self._seconds_before = self._seconds_at_row = run.meta.get("seconds", 0)
        self._seconds_saving, self._started = run.meta.get("seconds_saving", 0), time.monotonic()

    def __enter__(self) -> Self:
        if parallel.is_main_process():
            run, names = self._run, self._run.plan.dataset.info.class_names
            self._draw(run.folder.samples / "reals.png", run.previews.reals)
            run_id = run.meta.get("run_id")
            self._logger = RunLogger(self._config, step=run.step, last_step=run.end, class_names=names, run_id=run_id)
            self._open.enter_context(self._logger)
            self._open.enter_context(self._display)
        self._started = time.monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def meta(self) -> dict[str, Any]:
        """What the next start needs in order to go on with the same report."""
        if not parallel.is_main_process():
            return {}
        return {"seconds": self._seconds(), "seconds_saving": self._seconds_saving, "run_id": self._logger.run_id}

    @parallel.first_host_only
    def after_step(self, state: State, step: int, *, must_log: bool) -> None:
        self._display.advance(step)
        if must_log or step % self._config.log.every_steps == 0 or step == self._run.end:
            self._log(state, step)
        if step % self._config.log.preview_steps == 0 or step == self._run.end:
            self._preview(state, step)

    @parallel.first_host_only
    def before_save(self) -> None:
        self._logger.sync()

    @parallel.first_host_only
    def after_save(self, seconds_waited: float) -> None:
        self._seconds_saving += seconds_waited
        self._logger.saved()

    @parallel.first_host_only
    def after_evaluation(self, step: int, scores: Row) -> None:
        log.info("Step %d: %s", step, "  ".join(f"{name} {value:.4g}" for name, value in scores.items()))
        self._logger.amend(step, scores)

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Time spent in this does not count as training."""
        started = time.monotonic()
        try:
            yield
        finally:
            self._started += time.monotonic() - started

    def _seconds(self) -> float:
        """Time spent training, over all starts."""
        return self._seconds_before + time.monotonic() - self._started

    def _log(self, state: State, step: int) -> None:
        statistics, p, images_seen, pl_mean, skipped = parallel.unreplicate(
            (state.statistics, state.augment["p"], state.images_seen, state.pl_mean, state.skipped_updates)
        )
        if not self._config.adapt.enabled:
            del statistics["loss/consistency"]
        seconds, batch = self._seconds(), self._run.plan.recipe.batch
        row = {
            "step": step,
            "kimg": int(images_seen) / 1000,
            "time": round(seconds, 3),
            "time/saving": round(self._seconds_saving, 3),
            "images/s": round((step - self._step) * batch / (seconds - self._seconds_at_row), 3),
            **{name: float(value) for name, value in statistics.items()},
            **({"augment/p": float(p)} if self._run.previews.augments else {}),
            "pl_mean": float(pl_mean),
            "skipped_updates": int(skipped),
        }
        self._logger.log(row)
        seconds_a_step = (seconds - self._seconds_before) / (step - self._run.step)
        self._display.show(row, seconds_left=(self._run.end - step) * seconds_a_step)
        health.check(state, step)
        if skipped > self._skipped:
            log.warning("By step %d, %d update(s) were skipped for gradients that were not finite.", step, skipped)
        self._step, self._seconds_at_row, self._skipped = step, seconds, int(skipped)

    def _preview(self, state: State, step: int) -> None:
        previews, folder = self._run.previews, self._run.folder
        if previews.augments:
            self._draw(folder.samples / "augmented.png", previews.augmented(state))
        if self._draw(folder.preview(step), fakes := previews.fakes(state)):
            self._logger.preview(step, folder.preview(step), fakes, previews.reals)

    def _draw(self, path: Path, cells: np.ndarray) -> bool:
        """A picture is not worth the run. Whether a full disk ends it is for the checkpoints to decide."""
        try:
            images.save_png(path, self._run.previews.grid(cells))
        except OSError as error:
            if not self._could_not_draw:
                log.warning("Could not write the previews in %s: %s.", path.parent, error.strerror)
            self._could_not_draw = True
            return False
        return True
