"""Running a job again in a background thread on request, with pauses that keep it to a small share of one core."""

import threading
import time
from collections.abc import Callable

_LEAST_PAUSE_SECONDS = 20
_MOST_PAUSE_SECONDS = 300  # The pause follows the job's last cost, and its first run may be far slower than the rest.
_SHARE_OF_TIME = 0.003


class ThrottledWorker:
    def __init__(self, job: Callable[[], None]) -> None:
        self._job, self._outdated, self._closing = job, threading.Event(), threading.Event()
        self._done_once = threading.Event()
        self._thread = threading.Thread(target=self._work, name="throttled worker", daemon=True)

    def start(self, seconds: float = 0) -> None:
        """Run the job for the first time, and wait at most `seconds` for it."""
        self._outdated.set()
        self._thread.start()
        self._done_once.wait(seconds)

    def request(self) -> None:
        """Ask for the job to run again. Several requests during one pause make it run only once."""
        self._outdated.set()

    def close(self, seconds: float) -> None:
        """Run the job one last time, and wait at most `seconds` for it."""
        self._closing.set()
        self._outdated.set()
        if self._thread.is_alive():
            self._thread.join(seconds)

    def _work(self) -> None:
        is_last = False
        while not is_last:
            self._outdated.wait()
            self._outdated.clear()
            is_last, began = self._closing.is_set(), time.thread_time()
            self._job()
            self._done_once.set()
            pause = (time.thread_time() - began) / _SHARE_OF_TIME
            if self._closing.wait(min(max(pause, _LEAST_PAUSE_SECONDS), _MOST_PAUSE_SECONDS)):
                self._outdated.set()
