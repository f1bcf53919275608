"""Failures that are the user's to mend. The command line shows them as one message, with no traceback."""


class StyleGANError(Exception):
    """A failure whose message names the cause and what would work."""

    exit_status = 1


class InputError(StyleGANError):
    """A bad config, flag or file. Nothing has been changed."""

    exit_status = 2
