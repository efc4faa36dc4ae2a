"""The `psloc` command: its log, its errors and its exit status."""

import logging
import signal
import sys
from typing import Annotated

import typer

from psloc.cli import analyse, data, design
from psloc.core.errors import PslocError
from psloc.report.result import printable
from psloc.version import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(data.commands)
app.add_typer(analyse.commands)
app.add_typer(design.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"psloc {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find where positronium annihilated inside a segmented scintillator detector.

    To start: psloc reproduce -o results. Or by steps: simulate, digitize, locate, evaluate.
    """


class _Log(logging.Handler):
    """Looks up standard error for each line, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


def main() -> None:
    log = logging.getLogger("psloc")
    log.handlers, log.propagate = [_Log()], False
    log.setLevel(logging.INFO)
    # Being terminated cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="psloc")
    except (PslocError, OSError, MemoryError) as error:
        log.error("error: %s", "out of memory" if isinstance(error, MemoryError) else error)
        sys.exit(1)
