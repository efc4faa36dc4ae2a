"""The errors that users see. Each message says what was wrong and what to do."""


class PslocError(Exception):
    """A problem that the user can fix. The command line prints it without a traceback."""


class InputError(PslocError, ValueError):
    """An option, description or file that can't be used."""


class OutputError(PslocError):
    """An output that can't be written, or that would replace something."""


class SetupError(PslocError):
    """An optional part that is missing or has failed."""
