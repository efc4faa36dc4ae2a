"""What the benchmarks share."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    peak_gb: float


def command(*words: object, cores: int | None = None, module: str = "psloc") -> Cost:
    """Run a whole command, start-up included, on at most `cores` cores."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", module, *map(str, words)], preexec_fn=lambda: os.sched_setaffinity(0, allowed)
    )
    # A child's peak is at least what its parent held when it started, so parents here stay small.
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        raise SystemExit(f"{words} failed")
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 1e6)
