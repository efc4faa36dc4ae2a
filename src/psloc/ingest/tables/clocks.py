"""Puts the times of tables of hits on one clock, in ps, on which no two runs overlap."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats.base import Block
from psloc.ingest.formats.detect import SEPARATE_RUNS
from psloc.ingest.tables.numbering import grouped
from psloc.ingest.tables.table import INCOMPLETE, Table
from psloc.ingest.tally import Tally
from psloc.readout.building import Window

# 2⁶³ ps are only 106 days, so times count from a multiple of the first, and may span the second.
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


class Stretch(NamedTuple):
    """A run's first and last time in ns, and the files that hold it."""

    run: int
    first: float
    last: float
    files: list[int]


def _follows(earlier: Stretch, later: Stretch, window_ns: float) -> bool:
    shorter = min(earlier.last - earlier.first, later.last - later.first)
    return earlier.first < later.first and earlier.last - later.first <= max(OVERLAP * shorter, min(window_ns, shorter))


class Clock:
    """`role` has the times. Files whose times overlap may be runs, or parts of one. If their rows are still to be
    grouped by time (`must_know`), the user has to say which.
    """

    def __init__(
        self, tables: Sequence[Table], role: str, window: Window, same_run: bool, must_know: bool, tally: Tally
    ) -> None:
        self.role, self.tally = role, tally
        self.origin_ns: float | None = None
        self.source = {table.index: table.index for table in tables}
        self.shifts_ps: dict[tuple[int, int], int] = {}
        if len(self.source) == 1 and not any("run" in table.roles for table in tables):
            return
        pieces = self._pieces(tables, same_run)
        may_be_one_run = must_know and not tables[0].file.separate_runs
        runs: list[Stretch] = []
        for piece in sorted(pieces):
            if runs and runs[-1].run == piece.run and _follows(runs[-1], piece, window.after / 1e3):
                runs[-1].files.extend(piece.files)
                runs[-1] = runs[-1]._replace(last=max(runs[-1].last, piece.last))
            elif runs and runs[-1].run == piece.run and may_be_one_run:
                paths = {table.index: table.file.path for table in tables}
                raise InputError(
                    f"the times in {paths[runs[-1].files[-1]]} and {paths[piece.files[0]]} overlap, and there are no "
                    f"event numbers. If these are different runs, give --layout {SEPARATE_RUNS}. If they are threads, "
                    "volumes or parts of one run, give --same-run"
                )
            else:
                runs.append(piece)
        in_time = sorted(runs, key=lambda run: run.first)
        if not all(_follows(earlier, later, window.after / 1e3) for earlier, later in pairwise(in_time)):
            self._lay_out(sorted(runs, key=lambda run: (min(run.files), run.run)), 2 * window.delay / 1e3)

    def _pieces(self, tables: Sequence[Table], same_run: bool) -> list[Stretch]:
        """Each run of each file. The files of one run's threads count as one."""
        spans: dict[tuple[int, int], tuple[float, float]] = {}
        threads: set[tuple[int, int]] = set()
        for table in tables:
            for block in table.blocks((self.role, "run", "thread"), Tally()):
                names, which = grouped(block, ("run", "thread"))
                time = np.where(block[INCOMPLETE], np.nan, table.scaled(block, self.role))
                ends = np.full((2, len(names)), np.nan)
                np.fmin.at(ends[0], which, time)
                np.fmax.at(ends[1], which, time)
                for (run, thread), (first, last) in zip(names, ends.T.tolist(), strict=True):
                    if first <= last:
                        known = spans.get((table.index, run), (first, last))
                        spans[table.index, run] = min(known[0], first), max(known[1], last)
                        threads.add((table.index, thread))
        own_threads = all("thread" in t.roles for t in tables) and len({n for _, n in threads}) == len(threads)
        first_named: dict[object, int] = {}
        for table in tables:
            path = table.file.path
            name = path.parent / _THREAD.sub("", path.stem) if _THREAD.search(path.stem) else table.index
            self.source[table.index] = first_named.setdefault(None if same_run or own_threads else name, table.index)

        def piece(key: tuple[int, int]) -> tuple[int, int]:
            return self.source[key[0]], key[1]

        found = []
        for (source, run), keys in groupby(sorted(spans, key=piece), piece):
            times = [time for key in keys for time in spans[key]]
            found.append(Stretch(run, min(times), max(times), [source]))
        return found

    def _lay_out(self, runs: Sequence[Stretch], gap_ns: float) -> None:
        end = runs[0].last
        for run in runs[1:]:
            shift = max(end + gap_ns - run.first, 0)
            self.shifts_ps |= {(file, run.run): round(1e3 * shift) for file in run.files}
            end = run.last + shift
        if end - runs[0].first > LONGEST_NS:
            raise InputError("one after the other, these runs last more than 46 days: import them apart")
        self.tally.note(f"The clocks of {len(runs):,} runs overlap, so each run was moved to follow the one before.")

    def __call__(self, table: Table, block: Block) -> np.ndarray:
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
            clock += np.array([self.shifts_ps.get((self.source[table.index], run), 0) for (run,) in runs])[which]
        return clock
