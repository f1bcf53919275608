"""Redoing a job in the background whenever it is out of date, within a small share of one core."""

import threading
import time
from collections.abc import Callable

_LEAST_PAUSE_SECONDS = 20
_MOST_PAUSE_SECONDS = 300  # The first time may be far slower than the rest, with nothing cached.
_SHARE_OF_TIME = 0.003


class ThrottledWorker:
    def __init__(self, job: Callable[[], None]) -> None:
        self._job, self._outdated, self._closing = job, threading.Event(), threading.Event()
        self._done_once = threading.Event()
        self._thread = threading.Thread(target=self._work, name="throttled worker", daemon=True)

    def start(self, seconds: float = 0) -> None:
        """Have the job done a first time, and wait at most this long for it."""
        self._outdated.set()
        self._thread.start()
        self._done_once.wait(seconds)

    def request(self) -> None:
        self._outdated.set()

    def close(self, seconds: float) -> None:
        """Have the job done once more, and wait at most this long for it."""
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
