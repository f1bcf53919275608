"""All that a run writes down about itself. Nothing here ends the run, or keeps it waiting for long."""

import contextlib
import logging
import math
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from stylegan.config import Config
from stylegan.errors import TRY_AGAIN, InputError
from stylegan.tracking.events import Events, Kind
from stylegan.tracking.health import LOGISTIC_AT_CHANCE, WINDOW_STEPS, Concern, Health, diversity, spread
from stylegan.tracking.history import History, Row
from stylegan.tracking.report import Report, Status
from stylegan.tracking.subprocess_tracker import SubprocessTracker
from stylegan.tracking.tensorboard_tracker import TensorBoardTracker
from stylegan.tracking.throttled_worker import ThrottledWorker
from stylegan.tracking.tracker import Start, Tracker
from stylegan.tracking.wandb_tracker import WandbTracker, is_logged_in, mode_of

log = logging.getLogger(__name__)

_EVENTS_FORMAT = 2
_OPENING_SECONDS = 10.0
_CLOSING_SECONDS_WHEN_STOPPED = 2.0
_CLOSING_SECONDS_WHEN_FINISHED = 10.0


def check_trackers(config: Config) -> None:
    """Raise InputError for a tracker that could not start. This writes nothing, asks nothing and stays offline."""
    if mode_of(config.log.wandb) == "online" and not is_logged_in():
        raise InputError(
            "log.wandb is online, but nobody is logged in to wandb. Run `wandb login`, set WANDB_API_KEY, or set "
            "log.wandb to offline."
        )


class RunLogger:
    """One start of a run, as a context manager. The history must already end at `step`, and the events be loaded.

    Args:
        run_id: The one in the checkpoint, if there is one. Otherwise that of the folder's last start, or a new one.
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
        run_id: str | None,
        parent: dict[str, Any] | None = None,
        loss_at_chance: float = LOGISTIC_AT_CHANCE,
    ) -> None:
        self._config, self._folder = config, Path(config.run_dir).absolute()
        self._step, self._last_step, self._is_open = step, last_step, True
        self._history, self._events = history, events
        self._parent, self._has_saved = parent, False
        self.exit_status: int | None = None  # Unless this is set, a run that is not finished counts as preempted.
        self._settings = config.model_dump(mode="json")
        self._report = Report(self._folder, self._settings, list(class_names or ()))
        self._worker = ThrottledWorker(self._write_report)
        self._chance, self._health = loss_at_chance, Health(config, [], {}, loss_at_chance)
        self._scored: list[Row] = []
        self._trackers: dict[str, SubprocessTracker] = {}
        self._failures: dict[str, str] = {}  # The cause, by task.
        self.run_id: str = run_id or events.run_id() or secrets.token_hex(6)

    def __enter__(self) -> Self:
        parent = {"parent": self._parent} if self._parent else {}
        self._add("start", self._step, last_step=self._last_step, run_id=self.run_id, format=_EVENTS_FORMAT, **parent)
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
        """Add evaluation scores to the row of `step`, which is the last one. Doing so twice changes nothing."""
        scores = _finite(scores)
        with self._sparing_the_run("write metrics.jsonl"):
            self._history.amend(step, scores)
        self._tell_trackers(lambda tracker: tracker.scalars(step, scores))
        known = next((row for row in self._scored[-1:] if row["step"] == step), {"step": step})
        self._scored = [*(row for row in self._scored if row["step"] < step), known | scores]
        with self._sparing_the_run("check the run's health"):
            self._warn(step, self._health.check_scores(self._scored))
        self._reach(step)

    def preview(self, step: int, path: Path, fakes: np.ndarray, reals: np.ndarray) -> None:
        """`path` is the grid of `fakes`, if it fitted. They and `reals` are uint8 [N, H, W, C]."""
        if path.exists():
            self._tell_trackers(lambda tracker: tracker.preview(step, str(path.absolute())))
        with self._sparing_the_run("check the run's health"):
            if (ratio := diversity(fakes, reals)) is not None:
                self._add("diversity", step, ratio=round(ratio, 4), spread=round(spread(fakes, reals), 4))
                ratios = {event["step"]: event["ratio"] for event in self._events.of("diversity")}
                self._warn(step, self._health.check_diversity(ratios))
        self._reach(step)

    def changed(self, values: dict[str, tuple[Any, Any]]) -> None:
        """This start goes on with other values than its checkpoint's: each key's old one and its new one."""
        self._add("change", values={key: {"before": old, "after": new} for key, (old, new) in values.items()})

    def note(self, step: int, topic: str, message: str) -> None:
        """Keep a warning for the report."""
        self._add("warning", step, topic=topic, message=message)
        self._reach(step)

    def sync(self, step: int) -> None:
        """Call this before a save, since a resume does not write the rows up to its checkpoint again."""
        with self._sparing_the_run("write metrics.jsonl"):
            self._history.sync()
        if not self._has_saved:
            self._has_saved = True
            self._add("save", step)
        with self._sparing_the_run("write events.jsonl"):
            self._events.sync()
        self._step = step

    def saved(self) -> None:
        """A checkpoint was saved."""
        self._worker.request()

    def _reach(self, step: int) -> None:
        self._step = step
        self._worker.request()

    def _warn(self, step: int, concerns: list[Concern]) -> None:
        for concern in concerns:
            log.warning("%s", concern.message)
            self.note(step, concern.topic, concern.message)

    def _add(self, kind: Kind, step: int | None = None, **details: Any) -> None:
        with self._sparing_the_run("write events.jsonl"):
            self._events.add(kind, self._step if step is None else step, **details)

    def _write_report(self) -> None:
        """This runs in the worker's thread."""
        with self._sparing_the_run("write report.html"):
            status = Status(self._step, self._last_step, self._is_open)
            self._report.write(status, self._history, self._scored, self._events)

    def _start_tracker(self, name: str, kind: type[Tracker]) -> None:
        with self._sparing_the_run(f"report to {name}"):
            self._trackers[name] = SubprocessTracker(
                kind, Start(str(self._folder), self.run_id, self._step, self._settings)
            )

    def _tell_trackers(self, call: Callable[[SubprocessTracker], None]) -> None:
        """A tracker that fails is left out until the next start."""
        for name, tracker in list(self._trackers.items()):
            with self._sparing_the_run(f"report to {name}"):
                call(tracker)
            if f"report to {name}" in self._failures:
                self._trackers.pop(name).close(1)

    @contextlib.contextmanager
    def _sparing_the_run(self, task: str) -> Iterator[None]:
        """Warn once for a task, and once for a cause. Whether a full disk ends the run is up to the checkpoints."""
        try:
            yield
        except Exception as error:
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            is_news = task not in self._failures and cause not in self._failures.values()
            self._failures[task] = cause
            if is_news:
                log.warning("Could not %s for %s: %s. Training goes on.", task, self._config.run_dir, cause)


def _finite(row: Row) -> Row:
    """JSON has no NaN, and knows only Python's own numbers."""
    return {name: value if type(value) is int else float(value) for name, value in row.items() if math.isfinite(value)}
