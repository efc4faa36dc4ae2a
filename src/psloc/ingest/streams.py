"""For each kind of file, its rows as a stream of our chunks."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa

from psloc.core.columns import measured_columns
from psloc.ingest.tally import Tally
from psloc.readout.building import Built, Sums, triggers
from psloc.setup.detector import Detector


def as_chunk(built: Built, event: np.ndarray, timed: bool, **extra: np.ndarray) -> pa.RecordBatch:
    columns = measured_columns(event, built.hits, built.film_kev, built.time_ns if timed else None)
    return pa.record_batch(columns | extra)


def numbered_events(
    events: Iterable[tuple[Sums, np.ndarray]],
    detector: Detector,
    apply_trigger: bool,
    has_film: bool,
    optional: Collection[str],
    tally: Tally,
) -> Iterator[pa.RecordBatch]:
    """From the events as built, and their times. `optional` has those known of time_ns, time_ps and pile_up."""
    for raw, clock_ps in events:
        built = raw.with_z()
        extra = {name: values for name, values in (("time_ps", clock_ps), ("pile_up", raw.flagged)) if name in optional}
        chunk = as_chunk(built, built.key, "time_ns" in optional, **extra)
        if apply_trigger:
            keep = triggers(built, detector, has_film)
            tally.drop("in events that do not trigger", raw.rows[~keep].sum())
            chunk = chunk.filter(keep)
        yield chunk


def timed_events(
    pairs: Iterable[tuple[Sums | Built, Built, Built]],
    rows: int,
    detector: Detector,
    apply_trigger: bool,
    has_film: bool,
    delayed: bool,
    tally: Tally,
    from_digitiser: bool = False,
) -> Iterator[pa.RecordBatch]:
    """From the events as built, the same in keV and mm, and their delayed windows in keV and mm. `rows` went into them.

    With `delayed`, each event has the hits of its delayed window in place of its own.
    """
    count = flagged = random = 0
    for raw, built, late in pairs:
        keep = triggers(built, detector, has_film) if apply_trigger else np.ones(len(built.key), bool)
        own, in_windows = built.rows, int(raw.rows.sum())
        rows -= in_windows
        tally.drop("in bars of which only one end fired", in_windows - own.sum())
        tally.drop("in events that do not trigger", own[~keep].sum())
        # A simulation's film has a row for each step, so only a digitiser's second row is a second trigger.
        pile_up = built.flagged | ((built.film_rows > 1) & from_digitiser)
        shown = late._replace(film_kev=built.film_kev) if delayed else built
        yield as_chunk(shown, count + np.cumsum(keep) - 1, True, time_ps=built.key, pile_up=pile_up).filter(keep)
        count, flagged = count + int(keep.sum()), flagged + int(pile_up[keep].sum())
        random += int(np.count_nonzero(late.rows[keep]))
    tally.drop("outside every window", rows)
    tally.figures.update(events_flagged_as_pile_up=flagged, delayed_windows_with_hits=random)
    tally.figures["pile_up_rate_from_the_delayed_window"] = random / max(count, 1)  # type: ignore[assignment]
