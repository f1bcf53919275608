"""Failures that are the user's to mend. The command line shows them as one message, with no traceback."""


class StyleGANError(Exception):
    """A failure whose message names the cause and what would work."""

    exit_status = 1


class InputError(StyleGANError):
    """A bad config, flag or file. Nothing has been changed."""

    exit_status = 2


class DamagedFileError(InputError):
    """A file is cut short or altered, or is not what it should be."""


class StorageError(StyleGANError):
    """A disk, an object store or a web server failed."""


def cause_of(error: Exception) -> str:
    """The system's words for a failure, such as "No space left on device"."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
