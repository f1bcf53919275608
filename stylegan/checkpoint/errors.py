"""The ways in which saving and restoring fail."""

from stylegan.errors import DamagedFileError, InputError, StyleGANError


class DamagedCheckpointError(DamagedFileError):
    """A file is cut short, altered or no checkpoint at all, or a folder holds only such files."""


class ForeignFileError(DamagedCheckpointError):
    """A file is named like a checkpoint, but is a whole pickle or zip that another program wrote."""


class NewerFormatError(InputError):
    """A file was written in a later version of the format than this package reads."""


class TemplateError(InputError):
    """A checkpoint does not fit the template or the registered objects."""


class NonFiniteError(StyleGANError):
    """The state holds a NaN or an infinity, so it was not saved."""
