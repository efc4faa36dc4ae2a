"""The way from another program's tables of hits to deposits or events."""

from contextlib import closing

from psloc.core.errors import InputError
from psloc.data.sorting import Sorted
from psloc.ingest.built_events import numbered_events, timed_events
from psloc.ingest.job import Converted, ImportJob
from psloc.ingest.tables.hit_tables import HitTables
from psloc.ingest.tables.truth import with_truth_of_hits
from psloc.readout.building import by_number, by_time

# Times that are stored in coarser steps are left out. It is well under the default time resolution of 2 ns.
COARSEST_TIME_NS = 0.1


def _optional_columns(hits: HitTables, job: ImportJob) -> set[str]:
    """Those of time_ns, time_ps and pile_up that numbered events get."""
    found = {column for role, column in (("pile_up", "pile_up"), ("event_time", "time_ps")) if role in hits.roles}
    if "time" not in hits.roles:
        return found
    lacks_film_time = job.detector.film_half_mm and not (hits.film_rows or hits.all_relative)
    if hits.coarsest_ns > COARSEST_TIME_NS:
        job.tally.note(
            f"The times were left out: they are so large that they come in steps of {hits.coarsest_ns:.2g} ns."
        )
    elif lacks_film_time and "trigger" in hits.roles:
        job.tally.note(
            "The times were left out: they are on the run's clock, and nothing gives the film's time to count them "
            "from. Give the film a row in each event, as crystal −1."
        )
    else:
        found |= {"time_ns", "time_ps"} if hits.clock else {"time_ns"}
        if lacks_film_time:
            job.tally.note("With no rows from the film, times count from each event's first hit.")
    return found


def from_hits(job: ImportJob) -> Converted:
    hits = HitTables(job)
    level, numbering = job.level or hits.tables[0].sheet.level, hits.numbering
    ordered = job.stack.enter_context(closing(Sorted(hits.rows(), job.scratch)))
    if job.stored and job.stored.history and (not numbering or numbering.is_renumbered):
        raise InputError("--like needs the events' own numbers, each only once")
    has_film, apply_trigger = bool(hits.film_rows) or {"trigger", "event"} <= hits.roles, level == "events"
    if numbering:
        chunks = numbered_events(by_number(ordered), job, apply_trigger, has_film, _optional_columns(hits, job))
    else:
        pairs = ((raw.with_z(), late.with_z()) for raw, late in by_time(ordered, hits.window, from_film=True))
        chunks = timed_events(((one, one, late) for one, late in pairs), ordered.rows, job, apply_trigger, has_film)
    lacks = {"z_mm": "z" not in hits.roles, "trigger_kev": job.detector.film_half_mm and not has_film}
    return Converted(
        level,
        with_truth_of_hits(chunks, job, hits),
        is_numbered=bool(numbering),
        unmeasured=tuple(filter(lacks.get, lacks)),
        clocks_moved=bool(hits.clock and hits.clock.shifts_ps),
    )
