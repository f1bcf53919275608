"""Calls that may never return, such as those to a store that has stopped answering."""

import errno
import io
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class TimeLimit:
    """Makes each call on a thread of its own, and gives up on it after `seconds`.

    A call that was given up may yet take effect. So until it has ended all others fail at once, and none overtakes it.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._overdue: Future[Any] | None = None

    def __call__(self, function: Callable[..., T], /, *arguments: Any, **named: Any) -> T:
        if self._overdue is None or self._overdue.done():
            outcome: Future[T] = Future()

            def call() -> None:
                try:
                    outcome.set_result(function(*arguments, **named))
                except BaseException as error:
                    outcome.set_exception(error)

            thread = threading.Thread(target=call, name="store call", daemon=True)
            thread.start()
            thread.join(self._seconds)
            if outcome.done():
                return outcome.result()
            self._overdue = outcome
        raise TimeoutError(errno.ETIMEDOUT, f"it has not answered in {self._seconds:g} s")


class LimitedReader(io.RawIOBase):
    """A file whose reads have a time limit. Each takes at most `block_size` bytes, so that the limit suits any size."""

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
