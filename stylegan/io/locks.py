"""Locks that the kernel drops when their holder dies, so that a kill leaves nothing in the way."""

import contextlib
import errno
import logging
from collections.abc import Iterator
from pathlib import Path

import filelock

from stylegan.errors import InputError

log = logging.getLogger(__name__)

_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP


@contextlib.contextmanager
def locked(lock_file: Path, *, refusal: str | None = None) -> Iterator[None]:
    """Hold the lock. If another has it, raise InputError with `refusal`, or without one wait for it."""
    # The fallback is a marker file, which a job killed on another host would leave in the way for ever.
    lock = filelock.FileLock(lock_file, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire(timeout=0 if refusal else 1)
    except filelock.Timeout:
        if refusal:
            raise InputError(refusal) from None
        log.info("Waiting for another process, which holds %s.", lock_file)
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        log.warning("The file system of %s has no locks. Make sure that only one run writes there.", lock_file.parent)
    try:
        yield
    finally:
        lock.release()
