"""What a run tells its user as it goes: figures, the progress display and pictures."""

import contextlib
import logging
import time
from collections.abc import Iterator

from stylegan import images, parallel
from stylegan.config import Config
from stylegan.tracking.display import Display
from stylegan.training import health
from stylegan.training.previews import Previews
from stylegan.training.run_folder import RunFolder
from stylegan.training.state import State

log = logging.getLogger(__name__)


class Reporter:
    """Reads from the devices only on the steps that it reports."""

    def __init__(
        self, config: Config, folder: RunFolder, previews: Previews, state: State, last_step: int, seconds: float
    ) -> None:
        """`seconds` is how long the run had trained before this start."""
        self._config, self._folder, self._previews, self._last_step = config, folder, previews, last_step
        self._step, self._skipped = map(int, parallel.unreplicate((state.step, state.skipped_updates)))
        self._first_step, self._warned = self._step, set[str]()
        self.display = Display(self._step, last_step)
        with self._warning_of_failure("the previews"):
            images.save_png(folder.samples / "reals.png", previews.reals())
        self._seconds_before = self._seconds_at_row = seconds
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        """Time spent training, over all starts."""
        return self._seconds_before + time.monotonic() - self._started

    def after_step(self, state: State, step: int) -> None:
        self.display.advance(step)
        if step % self._config.log.every_steps == 0 or step == self._last_step:
            self._log(state, step)
        if step % self._config.log.preview_steps == 0 or step == self._last_step:
            with self._warning_of_failure("the previews"):
                images.save_png(self._folder.preview(step), self._previews.fakes(state))

    def _log(self, state: State, step: int) -> None:
        statistics, images_seen, pl_mean, skipped = parallel.unreplicate(
            (state.statistics, state.images_seen, state.pl_mean, state.skipped_updates)
        )
        seconds, batch = self.seconds, self._config.train.batch or 0
        row = {
            "step": step,
            "kimg": int(images_seen) / 1000,
            "time": round(seconds, 3),
            "images/s": round((step - self._step) * batch / (seconds - self._seconds_at_row), 3),
            **{name: float(value) for name, value in statistics.items()},
            "pl_mean": float(pl_mean),
            "skipped_updates": int(skipped),
        }
        with self._warning_of_failure("metrics.jsonl"):
            self._folder.history.append(row)
        seconds_a_step = (seconds - self._seconds_before) / (step - self._first_step)
        self.display.show(row, seconds_left=(self._last_step - step) * seconds_a_step)
        health.check(state, step)
        if skipped > self._skipped:
            log.warning("By step %d, %d update(s) were skipped for gradients that were not finite.", step, skipped)
        self._step, self._seconds_at_row, self._skipped = step, seconds, int(skipped)

    @contextlib.contextmanager
    def _warning_of_failure(self, what: str) -> Iterator[None]:
        """A report is not worth the run. Whether a full disk ends it is for the checkpoints to decide."""
        try:
            yield
        except OSError as error:
            if what not in self._warned:
                log.warning("Could not write %s in %s: %s.", what, self._folder.path, error.strerror)
            self._warned.add(what)
