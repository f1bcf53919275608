"""Stopping a run at a signal or a time limit. This imports nothing slow, so its handlers are installed at once."""

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn, Self

from stylegan.console import say_at_once
from stylegan.errors import TRY_AGAIN

INTERRUPTED = 130
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP") if hasattr(signal, name)]


class Stopped(SystemExit):
    """Raised when a run stops on request and can be resumed. `code` is the exit status: 75, or 130 after Ctrl-C."""


class Preemption:
    """Handles the signals that ask a run to stop, for as long as its `with` block lasts.

    Before `begin_training` there is no work to save, so a signal ends the run at once. Afterward the signal is only
    noted, and the loop saves and stops when it sees `reason`.

    Args:
        owns_process: Whether a signal before training exits the process. Otherwise `Stopped` is raised, which has to
            wait until the compiler returns.
    """

    def __init__(self, *, owns_process: bool = False) -> None:
        self._owns_process, self._training = owns_process, False
        self._started, self._minutes = time.monotonic(), float("inf")
        self._received: signal.Signals | None = None
        self._interrupted = False
        self.advice = "Run the same command to continue."
        self.leave_with: Callable[[int, str], NoReturn] | None = None  # exits, and makes the other hosts exit too
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
                if not under_nohup:
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        if self._owns_process:
            return  # A late signal must not replace the exit status.
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def begin_training(self, max_minutes: float | None) -> None:
        self._training, self._minutes = True, max_minutes or float("inf")

    def reason(self) -> str | None:
        """Why the run should save and stop now, if it should."""
        if self._received:
            return "Ctrl-C" if self._interrupted else self._received.name
        return "train.max_minutes" if time.monotonic() - self._started >= self._minutes * 60 else None

    @property
    def status(self) -> int:
        return INTERRUPTED if self._interrupted else TRY_AGAIN

    def stopped(self) -> Stopped:
        return Stopped(self.status)

    def _handle(self, number: int, _: object) -> None:
        insists = self._interrupted and number == signal.SIGINT
        self._received = signal.Signals(number)
        self._interrupted |= number == signal.SIGINT
        if not self._training:
            self._leave(f"Stopped by {self.reason()} before training began. {self.advice}")
        if insists:
            self._leave("Stopped without waiting. The newest checkpoint on disk is whole.")
        if number == signal.SIGINT:
            say_at_once("\nSaving after this step. Press Ctrl-C again to leave at once.")

    def _leave(self, message: str) -> NoReturn:
        if self.leave_with:
            self.leave_with(self.status, message)
        say_at_once(message)
        if self._owns_process:
            os._exit(self.status)  # Every write is atomic, so this damages nothing.
        raise self.stopped()
