"""File locks that the kernel releases when their holder dies, so that a killed process leaves no stale lock."""

import contextlib
import errno
import logging
import os
import socket
from collections.abc import Iterator
from pathlib import Path

import filelock

from stylegan.errors import BusyError

log = logging.getLogger(__name__)

NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, 524  # The last is Linux's own ENOTSUPP, as Cray's DVS gives it.
SECONDS_FOR_THIS_HOST = 10.0  # Enough for a trainer that is saving on its way out.
SECONDS_FOR_ANOTHER_HOST = 180.0  # NFS keeps a dead machine's lock for its lease, which is 90 s by default.


@contextlib.contextmanager
def locked(lock_file: Path, *, refusal: str | None = None) -> Iterator[None]:
    """Hold a file lock for the length of a `with` block, waiting for it if necessary.

    If `refusal` is given, the wait has a time limit, after which BusyError is raised with `refusal` as its message.
    """
    # filelock's fallback is a marker file, which a job killed on another host would leave behind for ever.
    lock = filelock.FileLock(lock_file, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire(timeout=0 if refusal else 1)
    except filelock.Timeout:
        _wait_for(lock, lock_file, refusal)
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
        log.warning("The file system of %s has no locks. Make sure that only one run writes there.", lock_file.parent)
    try:
        with contextlib.suppress(OSError):
            lock_file.write_text(this_process(), "utf-8")
        yield
    finally:
        lock.release()


def this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def _wait_for(lock: filelock.BaseFileLock, lock_file: Path, refusal: str | None) -> None:
    holder = "another process"
    with contextlib.suppress(OSError):
        holder = lock_file.read_text("utf-8", "replace") or holder
    is_here = holder.endswith(f" on {socket.gethostname()}")
    seconds = SECONDS_FOR_THIS_HOST if is_here else SECONDS_FOR_ANOTHER_HOST
    log.info("Waiting%s for %s, which holds %s.", f" up to {seconds:g} s" if refusal else "", holder, lock_file)
    try:
        lock.acquire(timeout=seconds if refusal else -1)
    except filelock.Timeout:
        raise BusyError(f"{refusal} The lock, {lock_file}, is held by {holder}.") from None
