"""What the benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    peak_gb: float


def command(*words: object, cores: int | None = None, module: str = "psloc", quiet: bool = False) -> Cost:
    """Run a whole command, start-up included, on at most `cores` cores."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    with tempfile.TemporaryFile("w+") as log:
        started, output = time.perf_counter(), log if quiet else None
        process = subprocess.Popen(
            [sys.executable, "-m", module, *map(str, words)],
            stdout=output,
            stderr=output,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        # A child's peak is at least what its parent held when it started, so parents here stay small.
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{words} failed. {log.read()}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 1e6)


def run_parts(*parts: Callable[[Path], None], usual: int | None = None) -> None:
    """Run those of `parts` that the command line names, or else the first `usual`, each with a scratch folder."""
    named = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or list(named)[:usual]:
        with tempfile.TemporaryDirectory() as scratch:
            named[name](Path(scratch))
