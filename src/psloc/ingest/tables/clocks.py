"""Puts the times of tables of hits on one clock, in ps, on which no two runs overlap."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats.base import Block
from psloc.ingest.formats.detect import SEPARATE_RUNS
from psloc.ingest.job import ImportJob
from psloc.ingest.tables.numbering import grouped, rows_of_groups
from psloc.ingest.tables.table import INCOMPLETE, HitTable
from psloc.ingest.tally import Tally
from psloc.readout.building import Window

# 2⁶³ ps are only 106 days, so times count from a multiple of ORIGIN_STEP_NS, and may span LONGEST_NS: 46 days.
ORIGIN_STEP_NS, LONGEST_NS = 1e15, 4e15
# Rows are written only roughly in the order of time, so a file may begin this share of its length before the last ends.
OVERLAP = 0.01
# Geant4 gives each thread's file this ending.
_THREAD = re.compile(r"_t\d+$")


def picoseconds(time: np.ndarray, to_ns: float, origin_ns: float = 0) -> np.ndarray:
    """Whole numbers stay exact."""
    if time.dtype.kind in "iu":
        return (time.astype(np.int64) - round(origin_ns / to_ns)) * round(1e3 * to_ns)
    return np.rint((time.astype(float) - origin_ns / to_ns) * (1e3 * to_ns)).astype(np.int64)


class _RunSpan(NamedTuple):
    """A run's first and last time in ns, and the files that hold it."""

    run: int
    first: float
    last: float
    files: list[int]


def _follows(earlier: _RunSpan, later: _RunSpan, window_ns: float) -> bool:
    shorter = min(earlier.last - earlier.first, later.last - later.first)
    return earlier.first < later.first and earlier.last - later.first <= max(OVERLAP * shorter, min(window_ns, shorter))


class Clock:
    """`role` has the times. Files whose times overlap may be runs, or parts of one. If their rows are still to be
    grouped by time, the user has to say which.
    """

    def __init__(self, tables: Sequence[HitTable], role: str, window: Window, job: ImportJob) -> None:
        self.role, self.tally = role, job.tally
        self.origin_ns: float | None = None
        # For each file, the first of those that count as one with it.
        self.first_file = {table.file_index: table.file_index for table in tables}
        # By that file and the run.
        self.shifts_ps: dict[tuple[int, int], int] = {}
        if len(self.first_file) == 1 and not any("run" in table.roles for table in tables):
            return
        may_be_one_run = not (job.options.separate_runs or all("event" in table.roles for table in tables))
        runs: list[_RunSpan] = []
        for piece in sorted(self._pieces(tables, job.options.same_run)):
            if runs and runs[-1].run == piece.run and _follows(runs[-1], piece, window.after / 1e3):
                runs[-1] = runs[-1]._replace(last=max(runs[-1].last, piece.last), files=runs[-1].files + piece.files)
            elif runs and runs[-1].run == piece.run and may_be_one_run:
                raise InputError(
                    f"the times in {job.files[runs[-1].files[-1]].path} and {job.files[piece.files[0]].path} overlap, "
                    f"and there are no event numbers. If these are different runs, give --layout {SEPARATE_RUNS}. If "
                    "they are threads, volumes or parts of one run, give --same-run"
                )
            else:
                runs.append(piece)
        in_time = sorted(runs, key=lambda run: run.first)
        if not all(_follows(earlier, later, window.after / 1e3) for earlier, later in pairwise(in_time)):
            self._lay_out(sorted(runs, key=lambda run: (min(run.files), run.run)), 2 * window.delay / 1e3)

    def _pieces(self, tables: Sequence[HitTable], same_run: bool) -> list[_RunSpan]:
        """Each run of each file. The files of one run's threads count as one."""
        ends: dict[tuple[int, int], list[float]] = defaultdict(list)
        threads: set[tuple[int, int]] = set()
        for table in tables:
            for block in table.blocks((self.role, "run", "thread"), Tally()):
                time = table.scaled(block, self.role)
                for (run, thread), rows in rows_of_groups(*grouped(block, ("run", "thread"))):
                    if len(known := time[rows[~block[INCOMPLETE][rows]]]):
                        ends[table.file_index, run] += [float(known.min()), float(known.max())]
                        threads.add((table.file_index, thread))
        own_threads = all("thread" in t.roles for t in tables) and len({n for _, n in threads}) == len(threads)
        first_named: dict[object, int] = {}
        for table in tables:
            path, index = table.file.path, table.file_index
            name = path.parent / _THREAD.sub("", path.stem) if _THREAD.search(path.stem) else index
            self.first_file[index] = first_named.setdefault(None if same_run or own_threads else name, index)
        joined: dict[tuple[int, int], list[float]] = defaultdict(list)
        for (index, run), times in ends.items():
            joined[self.first_file[index], run] += times
        return [_RunSpan(run, min(times), max(times), [file]) for (file, run), times in joined.items()]

    def _lay_out(self, runs: Sequence[_RunSpan], gap_ns: float) -> None:
        end = runs[0].last
        for run in runs[1:]:
            shift = max(end + gap_ns - run.first, 0)
            self.shifts_ps |= {(file, run.run): round(1e3 * shift) for file in run.files}
            end = run.last + shift
        if end - runs[0].first > LONGEST_NS:
            raise InputError("one after the other, these runs last more than 46 days: import them apart")
        self.tally.note(f"The clocks of {len(runs):,} runs overlap, so each run was moved to follow the one before.")

    def __call__(self, table: HitTable, block: Block) -> np.ndarray:
        time, to_ns = block[self.role], table.roles[self.role].factor
        low, high = float(time.min()) * to_ns, float(time.max()) * to_ns
        if self.origin_ns is None:
            self.origin_ns = max(low // ORIGIN_STEP_NS, 0) * ORIGIN_STEP_NS
            if self.origin_ns:
                self.tally.note(f"Times are counted from {self.origin_ns / 1e9:.0f} s.")
        if max(high - self.origin_ns, self.origin_ns - low) > LONGEST_NS:
            raise InputError(f"{table.name}: its times span more than 46 days")
        clock = picoseconds(time, to_ns, self.origin_ns)
        if self.shifts_ps:
            runs, which = grouped(block, ("run",))
            file = self.first_file[table.file_index]
            clock += np.array([self.shifts_ps.get((file, run), 0) for (run,) in runs])[which]
        return clock
