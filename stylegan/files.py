"""Writing and locking files so that a kill leaves nothing in the way."""

import contextlib
import errno
import logging
from collections.abc import Iterator
from pathlib import Path

import filelock

from stylegan.errors import InputError

log = logging.getLogger(__name__)

PARTIAL = ".*.partial"


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(PARTIAL.replace("*", path.name))
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise


@contextlib.contextmanager
def sole_writer(lock_file: Path, refusal: str) -> Iterator[None]:
    """Hold a lock that the kernel drops when its holder dies, or raise InputError with `refusal`."""
    # The fallback is a marker file, which a job killed on another host would leave in the way for ever.
    lock = filelock.FileLock(lock_file, blocking=False, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(refusal) from None
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP):
            raise
        log.warning("The file system of %s has no locks. Make sure that only one run writes there.", lock_file.parent)
    try:
        yield
    finally:
        lock.release()
