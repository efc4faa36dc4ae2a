"""The way from another program's tables of hits to deposits or events."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa

from psloc.core.errors import InputError
from psloc.data.dataset import Data
from psloc.data.sorting import Sorted
from psloc.ingest import streams
from psloc.ingest.formats.base import Block
from psloc.ingest.formats.detect import open_files
from psloc.ingest.routes import Job, Route
from psloc.ingest.tables import restarts
from psloc.ingest.tables.hit_tables import HitTables
from psloc.ingest.tables.numbering import Numbering
from psloc.ingest.tables.table import TRUTH
from psloc.ingest.tables.truth import FILES_COLLIDE, Truth, in_mm, renumbered, truth_blocks
from psloc.ingest.tally import Tally
from psloc.readout.building import by_number, by_time

COARSEST_TIME_NS = 0.1


@dataclass(kw_only=True)
class HitRoute(Route):
    """A truth table needs to know what became of the hits' numbers and clocks."""

    tables: HitTables


def _optional_columns(tables: HitTables) -> set[str]:
    """Those of time_ns, time_ps and pile_up that numbered events get."""
    found = {"pile_up"} if tables.has["pile_up"] else set()
    if tables.has["event_time"]:
        found.add("time_ps")
    if not tables.has["time"]:
        return found
    has_no_zero = tables.detector.film_half_mm and not (tables.film_rows or tables.all_relative)
    if tables.coarsest_ns > COARSEST_TIME_NS:
        tables.tally.note(
            f"The times were left out: they are so large that they come in steps of {tables.coarsest_ns:.2g} ns."
        )
    elif has_no_zero and tables.has["trigger"]:
        tables.tally.note(
            "The times were left out: they are on the run's clock, and nothing gives the film's time to count them "
            "from. Give the film a row in each event, as crystal −1."
        )
    else:
        found |= {"time_ns", "time_ps"} if tables.clock else {"time_ns"}
        if has_no_zero:
            tables.tally.note("With no rows from the film, times count from each event's first hit.")
    return found


def _own_truth(tables: HitTables, numbering: Numbering) -> Iterator[Block]:
    for table in tables.tables:
        for block in numbering.blocks(table, ("energy", *TRUTH) if table.row_is_event else TRUTH, Tally()):
            numbered = restarts.has_event(block)
            yield in_mm({role: values[numbered] for role, values in block.items()}, table.roles)


def from_hits(job: Job, same_run: bool) -> Route:
    tables = HitTables(job, same_run)
    level = job.level or tables.tables[0].sheet.level
    ordered = job.stack.enter_context(closing(Sorted(tables.rows(), job.scratch)))
    has_film = bool(tables.film_rows) or (tables.has["trigger"] and tables.has["event"])
    lacking = {"z_mm": not tables.has["z"], "trigger_kev": job.detector.film_half_mm and not has_film}
    options = (job.detector, level == "events", has_film)
    shifts = None
    if numbering := tables.numbering:
        shifts = [0] * len(job.files)
        for group, shift in numbering.shifts.items():
            file = min(group.file, len(shifts) - 1)
            shifts[file] = max(shifts[file], shift)
        chunks = streams.numbered_events(by_number(ordered), *options, _optional_columns(tables), job.tally)
        if all(tables.has[axis] for axis in TRUTH[:3]):
            chunks = map(Truth(_own_truth(tables, numbering), False, job.tally).added_to, chunks)
    else:
        pairs = ((raw.with_z(), late.with_z()) for raw, late in by_time(ordered, tables.window, from_film=True))
        chunks = streams.timed_events(
            ((one, one, late) for one, late in pairs), ordered.rows, *options, job.delayed, job.tally
        )
    unmeasured = tuple(name for name, lacks in lacking.items() if lacks)
    clocks_moved = bool(tables.clock and tables.clock.shifts_ps)
    return HitRoute(level, chunks, shifts, unmeasured, clocks_moved, tables=tables)


def with_truth(route: Route, truth: list[Data], job: Job) -> Iterator[pa.RecordBatch]:
    hits = route.tables if isinstance(route, HitRoute) else None
    by_time, clock = route.shifts is None, hits.clock if hits else None
    if hits and hits.tables[0].is_paired:
        raise InputError("a coincidence may be of two decays, so --truth can't be joined to it: import the singles")
    if by_time and clock and clock.shifts_ps:
        raise InputError("the truth is joined by time, and these runs' clocks overlap: import them one at a time")
    origin_ns = (clock and clock.origin_ns) or 0
    tables = [truth_blocks(file, job.specs, "time" if by_time else "event", origin_ns) for file in open_files(truth)]
    if hits and hits.numbering:
        known = [role for role in ("run", "thread") if hits.has[role] and not hits.tables[0].row_is_event]
        blocks = renumbered(tables, hits.numbering, len(job.files), known)
    else:
        shifts = route.shifts or [0]
        if len(tables) != len(shifts):
            if any(shifts):
                raise InputError(FILES_COLLIDE)
            shifts = [0] * len(tables)
        moved = zip(tables, shifts, strict=True)
        blocks = (block | {"key": block["key"] + shift} for table, shift in moved for block in table)
    return map(Truth(blocks, by_time, job.tally).added_to, route.chunks)
