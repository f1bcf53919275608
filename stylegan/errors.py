"""The failures that a user can act on. The command line shows each as one message, with no traceback."""

import errno

TRY_AGAIN = 75  # EX_TEMPFAIL
# Transient errors, from a network or a busy server. s3fs reports a 503 as EBUSY, and a 500 as EREMOTEIO.
_PASSING = "EBUSY", "EREMOTEIO", "ESTALE", "EHOSTUNREACH", "EHOSTDOWN", "ENETUNREACH", "ENETDOWN", "ENOTCONN"


class StyleGANError(Exception):
    """A failure whose message names the cause and what would work."""

    exit_status = 1


class InputError(StyleGANError):
    """A bad config, flag or file. Nothing has been changed."""

    exit_status = 2


class DamagedFileError(InputError):
    """A file is truncated or corrupt, or is not of the expected kind."""


class BusyError(InputError):
    """Another process is using the folder. The same command may work later."""

    exit_status = TRY_AGAIN


class StorageError(StyleGANError):
    """A disk, an object store or a web server failed."""


class UnavailableError(StorageError):
    """A store or a web server does not answer, or is overloaded. The same command may work later."""

    exit_status = TRY_AGAIN


class FolderLostError(StyleGANError):
    """A live run's folder has been deleted, moved or unmounted. Whatever is at its path now must not be written to."""


def storage_error(action: str, error: OSError) -> StorageError:
    """Wrap an OSError from `action`, such as "Cannot read x", in a StorageError, or UnavailableError if transient."""
    return (UnavailableError if may_pass(error) else StorageError)(f"{action}: {cause_of(error).rstrip('.')}.")


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def may_pass(error: OSError) -> bool:
    return isinstance(error, ConnectionError | TimeoutError) or errno.errorcode.get(error.errno or 0) in _PASSING


def cause_of(error: Exception) -> str:
    """The operating system's message for an error, such as "No space left on device"."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
