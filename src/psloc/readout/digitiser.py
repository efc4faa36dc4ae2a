"""The digitiser: true deposits to triggered, smeared events."""

from typing import Any

import numpy as np
import pyarrow as pa

from psloc.core.columns import numbers
from psloc.data.provenance import Provenance, Step
from psloc.data.runs import extra_numbers
from psloc.engines.decays import CODES, LATE_NS
from psloc.readout.building import Built
from psloc.readout.intrinsic import has_intrinsic
from psloc.readout.logic import logic_of, read_out
from psloc.readout.sensors import Sensors, true_hits
from psloc.readout.timeline import Activity, Timeline
from psloc.setup.detector import Detector
from psloc.setup.source import Source


class Digitiser:
    """A function from a chunk of deposits to a chunk of events. The seed also draws each crystal's gain.

    With an `activity`, the decays are laid out in time, and a chunk must hold whole blocks of them. The crystals' own
    decays join them, unless they are the `source`. If it is not `triggered`, it gives every decay with each crystal's
    measured hits, before any sum or window, and with their times since the decay. Unless the data `has_film`, every
    decay is taken to have fired it.
    """

    def __init__(
        self,
        detector: Detector,
        seed: int,
        triggered: bool = True,
        activity: Activity | None = None,
        window_ns: float | None = None,
        *,
        source: Source | None = None,
        has_film: bool = True,
    ) -> None:
        self.detector, self.sensors = detector, Sensors(detector, seed)
        self.triggered, self.has_film = triggered, has_film
        self.timeline = activity and Timeline(detector, activity, seed, window_ns, has_intrinsic(detector, source))

    def chunk_decays(self, wanted: int) -> int:
        """How many decays to give it at a time, in place of `wanted`, which is a power of two."""
        return self.timeline.chunk_decays(wanted) if self.timeline else wanted

    def __call__(self, deposits: pa.RecordBatch) -> pa.RecordBatch:
        true, event = true_hits(deposits, self.detector), numbers(deposits["event"])
        timed = "time_ns" in deposits.schema.names
        if not (self.triggered or self.timeline):
            return _events(deposits, true.key, self.sensors(true, event, timed).columns(timed))

        cut, stages = self.has_film and not self.timeline, ("digitize", "digitize late")
        groups = [
            self.sensors(one, event, timed, stage, cut) for one, stage in zip(_by_step(true), stages, strict=False)
        ]
        if self.timeline:
            laid = self.timeline(event, *map(logic_of(self.detector).sums, groups))
            return _events(deposits, laid.decay_row, laid.events.columns(timed) | laid.columns)

        events, *late = (self._triggered(group) for group in groups)
        if not late:
            return _events(deposits, events.key, events.columns(timed))
        events = Built.joined([events, *late])
        events = events.take(np.argsort(events.key, kind="stable"))
        number = extra_numbers(event[events.key], np.diff(events.key, prepend=-1) == 0)
        return _events(deposits, events.key, events.columns(timed) | {"event": number})

    def _triggered(self, measured: Built) -> Built:
        events, keep = read_out(measured, self.detector, self.has_film)
        events = events if keep.all() else events.take(np.flatnonzero(keep))
        # Nothing but a film tells a detector when the decay happened.
        return events.from_first_hit() if self.detector.arrays and not self.detector.film_half_mm else events


def _by_step(true: Built) -> list[Built]:
    """The decays with their prompt hits and then, if any have late ones, those with just an isomer's hits."""
    if true.time_ns.max(initial=0) <= LATE_NS:
        return [true]
    late = true.where(is_late := true.time_ns > LATE_NS)
    late = late.take(np.flatnonzero(np.diff(late.hits.offsets))).from_first_hit()
    return [true.where(~is_late), late._replace(film_kev=np.zeros_like(late.film_kev))]


def _events(deposits: pa.RecordBatch, rows: np.ndarray, measured: dict[str, Any]) -> pa.RecordBatch:
    """The `measured` columns, and the others from the deposits' `rows`, where −1 stands for an intrinsic decay."""
    index, columns = pa.array(rows, mask=rows < 0) if rows.min(initial=0) < 0 else pa.array(rows), {}
    for field in deposits.schema:
        if field.name in measured:
            columns[field.name] = measured[field.name]
        # Other lists would no longer line up with the hits.
        elif not field.type.num_fields:
            taken = deposits[field.name].take(index)
            columns[field.name] = taken.fill_null(0) if field.name in CODES and index.null_count else taken
    return pa.record_batch(columns | measured)


def digitised(deposits: Provenance, seed: int, activity: Activity | None, *inputs: str) -> Provenance:
    """The events' provenance. Their runs are the deposits', and are counted anew."""
    steady = bool(activity and activity.half_life_s is None)
    settings = {"activity_bq": activity.bq, "steady": steady} if activity else {}
    intrinsic = bool(activity) and has_intrinsic(deposits.detector, deposits.source)
    events = deposits.then("events", Step(command="digitize", seed=seed, settings=settings, inputs=inputs))
    runs = tuple(run.uncounted() for run in deposits.conditions.runs)
    return events.under(steady=steady, intrinsic=intrinsic, runs=runs)
