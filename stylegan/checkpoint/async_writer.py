"""Running one save at a time, in the background or not, and reporting every failure."""

import atexit
import logging
import threading
from collections.abc import Callable

from stylegan.errors import storage_error

logger = logging.getLogger(__name__)

MAX_FAILURES_IN_A_ROW = 3


class AsyncWriter:
    """Runs one save at a time, and reports its failure.

    A storage failure is only a warning until the third in a row, unless the save is required. Any other failure is
    raised at the next call.
    """

    def __init__(self, on_storage_failure: Callable[[], None]) -> None:
        self._on_storage_failure = on_storage_failure
        self._thread: threading.Thread | None = None
        self._failures_in_a_row = 0
        self._error: Exception | None = None  # of the last save, until it has been raised
        self._error_is_fatal = False

    def run(self, job: Callable[[], None], location: str, *, required: bool) -> None:
        """Run the save `job` on this thread. Any error is kept, for `poll`, `join` or `wait` to raise."""
        try:
            job()
        except OSError as error:
            self._failures_in_a_row += 1
            failure = storage_error(f"Could not save {location}", error)
            message = f"{failure} Earlier checkpoints are untouched."
            self._error_is_fatal = required or self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW
            if not self._error_is_fatal:
                logger.warning("%s Will try again.", message)
            elif self._failures_in_a_row > 1:
                message += f" That is {self._failures_in_a_row} failures in a row."
            self._on_storage_failure()
            self._error = type(failure)(message)
        except Exception as error:
            self._error_is_fatal, self._error = True, error
        else:
            self._failures_in_a_row, self._error = 0, None

    def start(self, job: Callable[[], None], location: str) -> None:
        self._thread = threading.Thread(
            target=self.run, args=(job, location), kwargs={"required": False}, name="checkpoint writer"
        )
        self._thread.start()
        # A program that ends without waiting still hears of a failure.
        atexit.register(self.wait)

    def poll(self) -> None:
        """If the last save has ended with a fatal error, raise that error. This does not wait for a running save."""
        if not (self._thread and self._thread.is_alive()):
            self.join()

    def join(self) -> None:
        """Wait for the running save to end, and raise its failure if that is fatal."""
        if self._thread:
            self._thread.join()
            self._thread = None
            atexit.unregister(self.wait)
        if self._error_is_fatal:
            self._raise_error()

    def wait(self) -> None:
        """Wait for the running save to end, and raise its failure even if that is not fatal."""
        self.join()
        self._raise_error()

    def _raise_error(self) -> None:
        error, self._error, self._error_is_fatal = self._error, None, False
        if error:
            raise error
