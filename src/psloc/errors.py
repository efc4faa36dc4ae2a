"""The errors that users see. Each message says what was wrong and what to do."""

import importlib.util


class PslocError(Exception):
    """A problem that the user can fix. The command line prints it without a traceback."""


class InputError(PslocError, ValueError):
    """An option, description or file that can't be used."""


class OutputError(PslocError):
    """An output that can't be written, or that would replace something."""


class SetupError(PslocError):
    """An optional part that is missing or has failed."""


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if not importlib.util.find_spec(module)]:
        raise SetupError(f'{missing[0]} is not installed: in the psloc folder, run pip install ".[{extra}]"')
