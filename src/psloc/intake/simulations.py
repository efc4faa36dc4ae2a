"""The way from another program's tables of hits to deposits or events."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from psloc.errors import InputError
from psloc.intake import streams
from psloc.intake.hit_tables import HitTables
from psloc.intake.routes import Job, Route
from psloc.intake.truth import Truth
from psloc.io.dataset import Data
from psloc.io.roles import assign
from psloc.io.sorting import Sorted
from psloc.readout.building import FILM, Built, Window, by_number, by_time

COARSEST_TIME_NS = 0.1


def from_hits(job: Job, same_run: bool) -> Route:
    tables = HitTables(job.files, job.tables, job.specs, job.detector, same_run, job.tally)
    level = job.level or tables.tables[0].sheet.level
    window = Window.of(job.detector, job.window_ns, triggered=False)
    film_rows = 0

    def rows() -> Iterator[np.ndarray]:
        nonlocal film_rows
        for block in tables.rows(window):
            film_rows += int(np.count_nonzero(block["crystal"] == FILM))
            yield block

    ordered = job.stack.enter_context(closing(Sorted(rows(), job.scratch)))
    has_film = bool(film_rows) or (tables.has["trigger"] and tables.has["event"])
    unmeasured = ("z_mm",) * (not tables.has["z"]) + ("trigger_kev",) * bool(job.detector.film_half_mm and not has_film)
    options = (job.detector, level == "events", has_film)
    if not tables.has["event"]:
        pairs = ((raw.with_z(), late.with_z()) for raw, late in by_time(ordered, window))
        chunks = streams.timed_events(
            ((one, one, late) for one, late in pairs), ordered.rows, *options, job.delayed, job.tally
        )
        return Route(level, chunks, None, unmeasured)
    timed = tables.has["time"] and tables.coarsest_ns <= COARSEST_TIME_NS
    if tables.has["time"] and not timed:
        job.tally.note(
            f"The times were left out: they are so large that they come in steps of {tables.coarsest_ns:.2g} ns."
        )
    shifts = [max((s for (file, _), s in tables.shifts.items() if file == i), default=0) for i in range(len(job.files))]
    chunks = streams.numbered_events(map(Built.with_z, by_number(ordered)), *options, timed, job.tally)
    has_truth = all(assign(table.sheet, job.specs, ["true_x"], table.name) for table in tables.tables)
    return Route(level, chunks, shifts, unmeasured, has_truth)


def with_truth(route: Route, truth: list[Data], job: Job) -> Iterator[pa.RecordBatch]:
    shifts = route.shifts or [0]
    if len(truth) != len(shifts):
        if any(shifts):
            raise InputError("the files' event numbers collide, so give one --truth for each file, in the same order")
        shifts = [0] * len(truth)
    return map(
        Truth(truth, job.specs, "time" if route.shifts is None else "event", shifts, job.tally).added_to, route.chunks
    )
