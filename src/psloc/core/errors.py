"""The errors that users see. Each message says what was wrong and what to do."""

import importlib.util
from typing import Any


class PslocError(Exception):
    """A problem that the user can fix. The command line prints it without a traceback."""


class InputError(PslocError, ValueError):
    """An option, description or file that can't be used."""


class OutputError(PslocError):
    """An output that can't be written, or that would replace something."""


class SetupError(PslocError):
    """An optional part that is missing or has failed."""


class FitError(InputError):
    """A fit that does not describe the data. `results` has what it came to, to look at and not to quote."""

    def __init__(self, message: str, results: Any = None) -> None:
        super().__init__(message)
        self.results = results


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if not importlib.util.find_spec(module)]:
        raise SetupError(f'{missing[0]} is not installed: in the psloc folder, run pip install ".[{extra}]"')
