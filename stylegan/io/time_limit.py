"""Time limits for calls that may never return, such as those to a bucket or a mount that has stopped answering."""

import errno
import io
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class TimeLimit:
    """Calls a function on a new thread, and raises TimeoutError if it has not returned after `seconds`.

    A call that timed out may still take effect. Until it ends, later calls fail at once, so that calls stay in order.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._overdue: Future[Any] | None = None

    def __call__(self, function: Callable[..., T], /, *arguments: Any, **named: Any) -> T:
        return self.extended(lambda: function(*arguments, **named), by=lambda: 0)

    def extended(self, function: Callable[[], T], by: Callable[[], float]) -> T:
        """Call `function` with the time limit extended by `by()` seconds, which may grow as the call progresses."""
        if self._overdue is None or self._overdue.done():
            outcome: Future[T] = Future()

            def call() -> None:
                try:
                    outcome.set_result(function())
                except BaseException as error:
                    outcome.set_exception(error)

            thread, began = threading.Thread(target=call, name="store call", daemon=True), time.monotonic()
            thread.start()
            while thread.is_alive() and (left := began + self._seconds + by() - time.monotonic()) > 0:
                thread.join(left)
            if outcome.done():
                return outcome.result()
            self._overdue = outcome
        raise TimeoutError(errno.ETIMEDOUT, f"it has not answered in {self._seconds:g} s")


class LimitedReader(io.RawIOBase):
    """A file wrapper with a time limit on each read.

    A read returns at most `block_size` bytes, so that one limit suits files of any size.
    """

    def __init__(self, file: io.BufferedIOBase, limit: TimeLimit, block_size: int) -> None:
        self._file, self._limit, self._block_size = file, limit, block_size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        # A read that comes too late must not write into the caller's memory.
        content = self._limit(self._file.read, min(len(buffer), self._block_size))
        buffer[: len(content)] = content
        return len(content)
