"""Events that were built by number or by time, as chunks of a table: the trigger is applied, and the rows counted."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from psloc.core.columns import measured_columns
from psloc.ingest.job import ImportJob
from psloc.readout.building import Built, RowSums, triggers


def numbered_events(
    events: Iterable[tuple[RowSums, np.ndarray]],
    job: ImportJob,
    apply_trigger: bool,
    has_film: bool,
    optional: set[str],
) -> Iterator[pa.RecordBatch]:
    """From the events' sums and their times. `optional` has those known of time_ns, time_ps and pile_up."""
    for sums, clock_ps in events:
        built, extra = sums.with_z(), {"time_ps": clock_ps, "pile_up": sums.flagged}
        time_ns = built.time_ns if "time_ns" in optional else None
        columns = measured_columns(built.key, built.hits, built.film_kev, time_ns)
        chunk = pa.record_batch(columns | {name: extra[name] for name in extra if name in optional})
        if apply_trigger:
            keep = triggers(built, job.detector, has_film)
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
    for sums, built, late in events:
        keep = triggers(built, job.detector, has_film) if apply_trigger else np.ones(len(built.key), bool)
        in_windows = int(sums.rows.sum())
        rows -= in_windows
        tally.drop("in bars of which only one end fired", in_windows - built.rows.sum())
        tally.drop("in events that do not trigger", built.rows[~keep].sum())
        # A simulation's film has a row for each step, so only a digitiser's second row is a second trigger.
        pile_up = built.flagged | (built.film_rows > 1) if job.calibration else built.flagged
        shown = late if job.options.delayed else built
        columns = measured_columns(count + np.cumsum(keep) - 1, shown.hits, built.film_kev, shown.time_ns)
        yield pa.record_batch(columns | {"time_ps": built.key, "pile_up": pile_up}).filter(keep)
        count, flagged = count + int(keep.sum()), flagged + int(pile_up[keep].sum())
        random += int(np.count_nonzero(late.rows[keep]))
    tally.drop("outside every window", rows)
    tally.figures.update(events_flagged_as_pile_up=flagged, delayed_windows_with_hits=random)
    tally.figures["pile_up_rate_from_the_delayed_window"] = random / max(count, 1)  # type: ignore[assignment]
