"""The ways in which saving and restoring fail."""

from stylegan.errors import InputError, StyleGANError


class DamagedCheckpointError(InputError):
    """A file is cut short, altered or no checkpoint at all, or a folder holds only such files."""


class NewerFormatError(InputError):
    """A file was written in a later version of the format than this package reads."""


class TemplateError(InputError):
    """A checkpoint does not fit the template or the registered objects."""


class NonFiniteError(StyleGANError):
    """The state holds a NaN or an infinity, so it was not saved."""


class StorageError(StyleGANError):
    """A disk, an object store or a web server failed."""


def cause_of(error: Exception) -> str:
    """The system's words for a failure, such as "No space left on device"."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
