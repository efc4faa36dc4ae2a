"""Progress of long work: a bar on a terminal, and otherwise a line in the log now and then."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_EVERY_S = 10.0
_showing = threading.Lock()


@contextmanager
def progress(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes how much of `total` is done. Work within other work shows nothing."""
    if not _showing.acquire(blocking=False):
        yield lambda _: None
        return
    try:
        yield from _display(label, max(total, 1e-9))
    finally:
        _showing.release()


def _display(label: str, total: float) -> Iterator[Callable[[float], None]]:
    if sys.stderr.isatty() or "ipykernel" in sys.modules:
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
            task = bar.add_task(label, total=total)
            yield lambda done: bar.update(task, completed=done)
        return

    last = time.monotonic()

    def log(done: float) -> None:
        nonlocal last
        if time.monotonic() - last > LOG_EVERY_S:
            last = time.monotonic()
            logging.getLogger("psloc").info("%s: %.0f%%", label, 100 * done / total)

    yield log
