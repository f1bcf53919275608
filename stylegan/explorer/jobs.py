"""Running the explorer's slow jobs on a background thread, one at a time. Any browser tab can watch or cancel a job."""

import contextlib
import dataclasses
import logging
import secrets
import threading
from collections.abc import Callable
from typing import NamedTuple

from stylegan.errors import InputError, StyleGANError
from stylegan.inference.steps import OnProgress

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """How a job ended, and what it made for the page to show."""

    message: str
    failed: bool = False
    photo: str | None = None
    direction: str | None = None


class _CancelledError(Exception):
    pass


@dataclasses.dataclass
class Job:
    id: str = dataclasses.field(default_factory=lambda: secrets.token_hex(8))
    title: str = "Starting"
    share: float | None = None  # None until the first step is done, which takes longest since it compiles
    is_cancelled: bool = False
    outcome: Outcome | None = None

    def stage(self, title: str) -> OnProgress:
        """Begin a named stage of the job, and return its progress callback, which raises if the job is cancelled."""

        def on_progress(share: float | None) -> None:
            if self.is_cancelled:
                raise _CancelledError
            self.title, self.share = title, share

        on_progress(None)
        return on_progress


Work = Callable[[Job], Outcome]


class Jobs:
    def __init__(self) -> None:
        self.latest: Job | None = None
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def start(self, work: Work) -> Job:
        """Run `work` as a job on a new thread. Raises InputError if another job is running."""
        with self._lock:
            if self.latest and not self.latest.outcome:
                raise InputError(f"Another job is running: {self.latest.title}. Wait for it, or cancel it.")
            self.latest = job = Job()
            self._thread = threading.Thread(target=_run, args=(work, job), name="explorer job")
            self._thread.start()
        return job

    def end(self, job_id: str) -> None:
        """Cancel the job `job_id` if it is running. If it has finished, clear it, so that its outcome is not shown."""
        with self._lock:
            if (job := self.latest) and job.id == job_id:
                job.is_cancelled = True
                self.latest = None if job.outcome else job

    def close(self) -> None:
        """Cancel any job, and wait for it to stop."""
        if self.latest:
            self.end(self.latest.id)
        if self._thread:
            with contextlib.suppress(KeyboardInterrupt):
                self._thread.join()


def _run(work: Work, job: Job) -> None:
    try:
        job.outcome = work(job)
    except _CancelledError:
        job.outcome = Outcome(f"Cancelled: {job.title}.")
    except StyleGANError as error:
        job.outcome = Outcome(str(error), failed=True)
    except Exception as error:  # such as running out of memory. Without an outcome, no later job could start.
        log.exception("%s failed: %s", job.title, error)
        job.outcome = Outcome(f"{job.title} failed: {str(error).partition(chr(10))[0]}", failed=True)
