"""Events that were built by number or by time, as chunks of a table: the trigger is applied, and the rows counted."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from psloc.core.columns import measured_columns
from psloc.ingest.job import ImportJob
from psloc.readout.building import Built, RowSums
from psloc.readout.logic import logic_of, read_out

_OUTSIDE_WINDOWS = "hits_outside_the_energy_or_coincidence_window"


def begins_a_sum(event: np.ndarray, sum_of: np.ndarray) -> np.ndarray:
    """Whether each hit is the first in its sum, from its event's row and its sum's number."""
    return np.diff(event << 32 | sum_of, prepend=-1) != 0


def _read_out(built: Built, job: ImportJob, has_film: bool) -> tuple[Built, np.ndarray]:
    """As `read_out`, with a count of the sums that the events which trigger have lost."""
    logic = logic_of(job.detector)
    passed, keep = read_out(built, job.detector, has_film)
    if logic.has_windows or logic.has_coincidence:
        sums = built.hits.sum(begins_a_sum(built.hits.row, logic.sum_of[built.hits.crystal]))
        job.tally.figures[_OUTSIDE_WINDOWS] += int((sums - np.diff(passed.hits.offsets))[keep].sum())
    return passed, keep


def _as_sorted(built: Built, job: ImportJob) -> tuple[Built, np.ndarray]:
    """Another program's coincidences have met its own windows, so they keep both their hits."""
    has_both = np.diff(built.hits.offsets) == 2
    if outside := np.count_nonzero(has_both & (np.diff(read_out(built, job.detector)[0].hits.offsets) < 2)):
        job.tally.figures["coincidences_kept_that_the_detector_would_reject"] += int(outside)
    return built, has_both


def numbered_events(
    events: Iterable[tuple[RowSums, np.ndarray]],
    job: ImportJob,
    apply_trigger: bool,
    has_film: bool,
    optional: set[str],
    are_pairs: bool,
) -> Iterator[pa.RecordBatch]:
    """From the events' sums and their times. `optional` has those known of time_ns, time_ps and pile_up."""
    for sums, clock_ps in events:
        built, extra, keep = sums.with_z(), {"time_ps": clock_ps, "pile_up": sums.flagged}, None
        if "time_ns" not in optional:
            built = built._replace(time_ns=np.zeros_like(built.time_ns))
        if apply_trigger and are_pairs and not job.detector.film_half_mm:
            built, keep = _as_sorted(built, job)
        elif apply_trigger:
            built, keep = _read_out(built, job, has_film)
        time_ns = built.time_ns if "time_ns" in optional else None
        columns = measured_columns(built.key, built.hits, built.film_kev, time_ns, built.xy_mm)
        chunk = pa.record_batch(columns | {name: extra[name] for name in extra if name in optional})
        if keep is not None:
            job.tally.drop("in events that do not trigger", sums.rows[~keep].sum())
            chunk = chunk.filter(keep)
        yield chunk


def timed_events(
    events: Iterable[tuple[RowSums | Built, Built, Built]],
    rows: int,
    job: ImportJob,
    apply_trigger: bool = True,
    has_film: bool = True,
) -> Iterator[pa.RecordBatch]:
    """From the events' sums, the same in keV and mm, and their delayed windows. `rows` went into building them.

    With the option `delayed`, each event has the hits of its delayed window in place of its own.
    """
    tally, count, flagged, random = job.tally, 0, 0, 0
    logic = logic_of(job.detector)
    for sums, built, late in events:
        built, keep = _read_out(built, job, has_film) if apply_trigger else (built, np.ones(len(built.key), bool))
        if apply_trigger:
            late = logic.in_window(logic.sums(late))
        in_windows = int(sums.rows.sum())
        rows -= in_windows
        tally.drop("in bars of which only one end fired", in_windows - built.rows.sum())
        tally.drop("in events that do not trigger", built.rows[~keep].sum())
        # A simulation's film has a row for each step, so only a digitiser's second row is a second trigger.
        pile_up = built.flagged | (built.film_rows > 1) if job.calibration else built.flagged
        shown = late if job.options.delayed else built
        columns = measured_columns(count + np.cumsum(keep) - 1, shown.hits, built.film_kev, shown.time_ns, shown.xy_mm)
        yield pa.record_batch(columns | {"time_ps": built.key, "pile_up": pile_up}).filter(keep)
        count, flagged = count + int(keep.sum()), flagged + int(pile_up[keep].sum())
        random += int(np.count_nonzero((np.diff(late.hits.offsets) + late.film_rows)[keep]))
    tally.drop("outside every window", rows)
    tally.figures.update(events_flagged_as_pile_up=flagged, delayed_windows_with_hits=random)
    tally.figures["pile_up_rate_from_the_delayed_window"] = random / max(count, 1)  # type: ignore[assignment]
