"""Writes a run's metrics, events and report, and feeds its trackers. A failure here never ends the run."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from stylegan.config import Config
from stylegan.errors import TRY_AGAIN, FolderLostError
from stylegan.run_files import RunFiles
from stylegan.tracking.events import Events, Kind
from stylegan.tracking.health import LOGISTIC_AT_CHANCE, WINDOW_STEPS, Concern, Health
from stylegan.tracking.history import History, Row
from stylegan.tracking.privacy import without_secrets
from stylegan.tracking.report import Report, Status
from stylegan.tracking.subprocess_tracker import SubprocessTracker
from stylegan.tracking.tensorboard_tracker import TensorBoardTracker
from stylegan.tracking.throttled_worker import ThrottledWorker
from stylegan.tracking.tracker import Start, Tracker, is_sent
from stylegan.tracking.variety import Variety
from stylegan.tracking.wandb_tracker import WandbTracker, mode_of

log = logging.getLogger(__name__)

_OPENING_SECONDS = 10.0
_CLOSING_SECONDS_WHEN_STOPPED = 2.0
_CLOSING_SECONDS_WHEN_FINISHED = 10.0


class RunLogger:
    """A context manager that logs a run's metrics, events and previews during one launch of the trainer.

    `history` must already end at `step`, and `events` must be loaded.

    Args:
        run_id: The run's id, which is also its id in wandb.
        parent: The run or network that this one branched off, if it did.
    """

    def __init__(
        self,
        config: Config,
        history: History,
        events: Events,
        *,
        step: int,
        last_step: int,
        class_names: Sequence[str] | None,
        run_id: str,
        parent: dict[str, Any] | None = None,
        loss_at_chance: float = LOGISTIC_AT_CHANCE,
    ) -> None:
        self._config, self._files = config, RunFiles(Path(config.run_dir).absolute())
        self._step, self._last_step, self._is_open = step, last_step, True
        self._history, self._events = history, events
        self._parent, self._has_saved = parent, False
        self.exit_status: int | None = None  # Unless this is set, a run that is not finished counts as preempted.
        self._settings = config.model_dump(mode="json")
        best = config.eval.best or config.eval.scores[0]
        self._report = Report(self._files, self._settings, list(class_names or ()), best)
        self._worker = ThrottledWorker(self._write_report)
        self._chance, self._health = loss_at_chance, Health(config, [], {}, loss_at_chance)
        self._scored: list[Row] = []
        self._trackers: dict[str, SubprocessTracker] = {}
        self._failures: dict[str, str] = {}  # The cause, by task.
        self.run_id = run_id

    def __enter__(self) -> Self:
        parent = {"parent": self._parent} if self._parent else {}
        self._add("start", self._step, last_step=self._last_step, run_id=self.run_id, **parent)
        with self._sparing_the_run("read metrics.jsonl"):
            raised = {warning["topic"]: warning["step"] for warning in self._events.of("warning")}
            self._health = Health(self._config, self._history.last(WINDOW_STEPS), raised, self._chance)
            self._scored = self._history.scored()
        if mode_of(self._config.log.wandb) != "disabled":
            self._start_tracker("wandb", WandbTracker)
        if self._config.log.tensorboard:
            self._start_tracker("TensorBoard", TensorBoardTracker)
        with self._sparing_the_run("write report.html"):
            self._worker.start(_OPENING_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        self._is_open = False
        status = (0 if self._step >= self._last_step else TRY_AGAIN) if self.exit_status is None else self.exit_status
        self._add("stop", exit_status=status)
        patience = _CLOSING_SECONDS_WHEN_FINISHED if self._step >= self._last_step else _CLOSING_SECONDS_WHEN_STOPPED
        deadline = time.monotonic() + patience
        self._tell_trackers(lambda tracker: tracker.close(status))
        self._worker.close(patience)
        for name, tracker in self._trackers.items():
            with self._sparing_the_run(f"report to {name}"):
                if not tracker.wait(max(deadline - time.monotonic(), 0)):
                    log.info("%s is finishing in the background.", name)

    def log(self, row: Row) -> None:
        step, values = int(row["step"]), _finite(row)
        del values["step"]
        with self._sparing_the_run("write metrics.jsonl"):
            self._history.append({"step": step, **values})
        self._tell_trackers(lambda tracker: tracker.scalars(step, values))
        with self._sparing_the_run("check the run's health"):
            self._warn(step, self._health.check_row({"step": step, **values}))
        self._reach(step)

    def amend(self, step: int, scores: Row) -> None:
        """Add evaluation scores to the metrics row of `step`, the latest step. Repeating the call is harmless."""
        scores = _finite(scores)
        with self._sparing_the_run("write metrics.jsonl"):
            self._history.amend(step, scores)
        self._tell_trackers(lambda tracker: tracker.scalars(step, scores))
        known = next((row for row in self._scored[-1:] if row["step"] == step), {"step": step})
        self._scored = [*(row for row in self._scored if row["step"] < step), known | scores]
        with self._sparing_the_run("check the run's health"):
            self._warn(step, self._health.check_scores(self._scored))
        self._reach(step)

    def preview(self, step: int, path: Path) -> None:
        """Refresh the report for a new preview image, and send the image to the trackers if it is due.

        `is_sent` decides which previews are due. The run's final preview always is.
        """
        if step == self._last_step or is_sent(step // self._config.log.preview_steps):
            self._tell_trackers(lambda tracker: tracker.preview(step, str(path.absolute())))
        self._worker.request()

    def measured(self, step: int, variety: Variety, *, is_healthy: bool) -> None:
        """Record the variety of a step's preview, and warn if its samples look alike."""
        self._add("diversity", step, file=self._files.preview(step).name, healthy=is_healthy, **vars(variety))
        with self._sparing_the_run("check the run's health"):
            self._warn(step, self._health.check_previews(self._events.of("diversity")))
        self._reach(step)

    def diverged(self, step: int, **details: Any) -> None:
        """Record that the run has diverged. `Events.diverged` lists the details."""
        self._add("diverged", step, **details)
        self._reach(step)

    def changed(self, values: dict[str, tuple[Any, Any]]) -> None:
        """Record the config keys that differ from the checkpoint's, each with its old value and its new one."""
        self._add("change", values={key: {"before": old, "after": new} for key, (old, new) in values.items()})

    def sync(self, step: int) -> None:
        """Flush the metrics and events to the drive.

        Call it before saving a checkpoint, because a run resumed from that checkpoint does not log earlier steps again.
        """
        with self._sparing_the_run("write metrics.jsonl"):
            self._history.sync()
        if not self._has_saved:
            self._has_saved = True
            self._add("save", step)
        with self._sparing_the_run("write events.jsonl"):
            self._events.sync()
        self._step = step

    def saved(self) -> None:
        """Ask for the report to be refreshed, because a checkpoint has been saved."""
        self._worker.request()

    def _reach(self, step: int) -> None:
        self._step = step
        self._worker.request()

    def _warn(self, step: int, concerns: list[Concern]) -> None:
        for concern in concerns:
            log.warning("%s", concern.message)
            self._add("warning", step, topic=concern.topic, message=concern.message)

    def _add(self, kind: Kind, step: int | None = None, **details: Any) -> None:
        with self._sparing_the_run("write events.jsonl"):
            self._events.add(kind, self._step if step is None else step, **details)

    def _write_report(self) -> None:
        """Write report.html. This runs in the background worker's thread."""
        with self._sparing_the_run("write report.html"):
            self._events.check_folder()
            status = Status(self._step, self._last_step, self._is_open)
            self._report.write(status, self._history, self._scored, self._events)

    def _start_tracker(self, name: str, kind: type[Tracker]) -> None:
        with self._sparing_the_run(f"report to {name}"):
            self._trackers[name] = SubprocessTracker(
                kind, Start(str(self._files.path), self.run_id, self._step, without_secrets(self._settings))
            )

    def _tell_trackers(self, call: Callable[[SubprocessTracker], None]) -> None:
        """Apply `call` to each tracker. One that fails is closed, and stays off until the trainer is started again."""
        for name, tracker in list(self._trackers.items()):
            with self._sparing_the_run(f"report to {name}"):
                call(tracker)
            if f"report to {name}" in self._failures:
                self._trackers.pop(name).close(1)

    @contextlib.contextmanager
    def _sparing_the_run(self, task: str) -> Iterator[None]:
        """Turn any failure of the block into a warning. It warns only once for each task and each cause."""
        try:
            yield
        except FolderLostError:
            pass  # The training loop stops the run with its own message.
        except Exception as error:
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            is_news = task not in self._failures and cause not in self._failures.values()
            self._failures[task] = cause
            if is_news:
                log.warning("Could not %s for %s: %s. Training goes on.", task, self._config.run_dir, cause)


def _finite(row: Row) -> Row:
    """The row with its values as Python numbers, and without those that are NaN or infinite, which JSON cannot hold."""
    return {name: value if type(value) is int else float(value) for name, value in row.items() if math.isfinite(value)}
