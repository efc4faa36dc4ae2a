"""The record that a table keeps of each run in it: its event numbers, its clock, and how many events it had.

The record is made when the events are, and is carried on unchanged. Set against the rows that a table has now, it
shows what a selection removed.
"""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from psloc.core.columns import Hits, hit_xy, numbers, without_pile_up
from psloc.core.description import Description
from psloc.core.errors import InputError
from psloc.setup.detector import Detector

# A silence this many times the median wait between events is a pause in the run.
PAUSE = 300
# The median is taken of about this many waits.
_SAMPLED_WAITS = 2000
# A run is recorded in this many stretches of equal counts. Within each, the rate is taken as constant.
STRETCHES = 32
# These bound the size of a table's metadata. Of more than MOST_PAUSES, only the longest are recorded.
MOST_STRETCHES_IN_TABLE, MOST_PAUSES = 4096, 1000
# The columns of an array of stretches: when each began and ended, the longest silence in it that is no pause, the run's
# own numbers of its first and last event, and how many it had.
START, END, LONGEST_WAIT, FIRST, LAST, EVENTS = range(6)

# The nth extra event after decay d, such as one that lutetium opened, has the number d − n × this.
EXTRA_STEP = 10**13
_MOST_EXTRA = 2**63 // EXTRA_STEP

Int64 = Annotated[int, Field(gt=-(2**63), lt=2**63)]


class Run(Description):
    """One acquisition or simulation. In the table, its events' own numbers have `shift` added.

    The first and last event, here and in the stretches, are `decay_numbers`.

    `stretches` says when it took data, in `time_ps` or, with no such column, by its own event numbers. Without them it
    has not been counted. `sums` are the totals of `summed_values`.
    """

    origin: str
    # Its table's other `Provenance.origins`, which a joined table could no longer work out.
    aliases: tuple[str, ...] = Field((), exclude_if=lambda aliases: not aliases)
    name: str = ""
    first_event: Int64 = 0
    last_event: Int64 = 0
    shift: Int64 = 0
    clock: Literal["time_ps", "event"] = "event"
    stretches: tuple[tuple[Int64, Int64, Int64, Int64, Int64, Annotated[Int64, Field(gt=0)]], ...] = ()
    sums: dict[str, float] = Field(default_factory=dict)

    @property
    def events(self) -> int:
        return sum(stretch[EVENTS] for stretch in self.stretches)

    @property
    def live_s(self) -> float | None:
        """The time during which it took data, pauses left out."""
        if self.clock != "time_ps":
            return None
        spans = merged(np.array(self.stretches))
        return float((spans[:, END] - spans[:, START]).sum() / 1e12)

    def moved(self, by: int) -> "Run":
        return self.model_copy(update={key: getattr(self, key) + by for key in ("first_event", "last_event", "shift")})

    def uncounted(self) -> "Run":
        return self.model_copy(update={"clock": "event", "stretches": (), "sums": {}})


def extra_numbers(decay: np.ndarray, is_extra: np.ndarray) -> np.ndarray:
    """The numbers of events that are named after these decays. Those of one decay must be together, its own first."""
    if not is_extra.any():
        return decay
    if decay.min() < 0 or decay.max() >= EXTRA_STEP // 2:
        raise InputError(
            f"beside an isomer's or lutetium's events, decays must be numbered from 0 to {EXTRA_STEP // 2:,}"
        )
    count = np.cumsum(is_extra)
    before = np.maximum.accumulate(np.where(np.diff(decay, prepend=-1) != 0, count - is_extra, 0))
    if (count - before).max() > _MOST_EXTRA:
        raise InputError(f"over {_MOST_EXTRA:,} of lutetium's events follow one decay: raise the source's activity")
    return decay - EXTRA_STEP * (count - before)


def decay_numbers(event: np.ndarray) -> np.ndarray:
    """The decays that events are named after. Unlike the events' own numbers, these rise with time."""
    return event if event.min(initial=0) >= 0 else np.where(event < -EXTRA_STEP // 2, event % EXTRA_STEP, event)


def stretches(keys: np.ndarray, event: np.ndarray | None = None) -> np.ndarray:
    """A chunk's times or event numbers, cut at its pauses and into `STRETCHES` equal shares.

    `event` has the numbers that go with times.
    """
    if not len(keys):
        return np.empty((0, 6), np.int64)
    event, waits = keys if event is None else event, np.diff(keys)
    if waits.min(initial=0) < 0:
        order = np.argsort(keys, kind="stable")
        keys, event, waits = keys[order], event[order], np.diff(keys[order])
    sampled = waits[:: len(waits) // _SAMPLED_WAITS | 1]
    longest = min(PAUSE * max(int(np.median(sampled)), 1), 2**62) if len(waits) else 0
    firsts = np.union1d(np.flatnonzero(waits > longest) + 1, np.arange(STRETCHES) * len(keys) // STRETCHES)
    stops = np.append(firsts[1:], len(keys))
    numbered = np.minimum.reduceat(event, firsts), np.maximum.reduceat(event, firsts)
    return np.column_stack([keys[firsts], keys[stops - 1], np.full(len(firsts), longest), *numbered, stops - firsts])


def stretches_of(events: pa.RecordBatch, shift: int) -> np.ndarray:
    """By time if all the events have one, and otherwise by their own numbers."""
    own = decay_numbers(numbers(events["event"])) - shift
    return stretches(numbers(events["time_ps"]), own) if _is_timed(events) else stretches(own)


def _is_timed(events: pa.RecordBatch) -> bool:
    return "time_ps" in events.schema.names and not events["time_ps"].null_count


def merged(rows: np.ndarray, shares: int = 1, most_pauses: int | None = None) -> np.ndarray:
    """Stretches in order and joined, but still cut at the pauses and into about so many equal `shares`."""
    rows = rows[np.argsort(rows[:, START], kind="stable")]
    longest, events = rows[:, LONGEST_WAIT], rows[:, EVENTS]
    gaps = rows[1:, START] - np.maximum.accumulate(rows[:-1, END])
    pauses = np.flatnonzero(gaps > np.maximum(longest[1:], longest[:-1]))
    pauses = pauses[np.argsort(-gaps[pauses])[:most_pauses]]
    share = (np.cumsum(events) - events) * shares // events.sum()
    firsts = np.union1d(pauses + 1, np.flatnonzero(np.diff(share, prepend=-1)))
    joins = (np.minimum, np.maximum, np.maximum, np.minimum, np.maximum, np.add)
    return np.column_stack([join.reduceat(column, firsts) for join, column in zip(joins, rows.T, strict=True)])


def summed_values(
    events: pa.RecordBatch, detector: Detector
) -> tuple[Hits, dict[str, np.ndarray], dict[str, np.ndarray]]:
    """What a cut on the events would change the mean of: the hits, values for each hit, and values for each event.

    Pile-up is left out, since the analyses skip it whether or not it was removed.
    """
    hits = Hits.of(clean := without_pile_up(events))
    of_hits = {"energy": hits.energy_kev, "z": hits.z_mm, "z squared": hits.z_mm**2}
    xy_mm = hit_xy(clean) if detector.measures_xy else None
    if xy_mm is None:
        xy_mm = detector.geometry.centre_mm.take(hits.crystal, axis=0)[:, :2].astype(np.float32)
    of_hits["x"], of_hits["y"] = xy_mm.T
    if "time_ns" in events.schema.names:
        of_hits["delay"] = numbers(clean["time_ns"].flatten())
    counts = np.diff(hits.offsets)
    is_lit = counts > 0
    film = numbers(events["trigger_kev"]) * is_lit
    return hits, of_hits, {"events with hits": is_lit, "number of hits": counts, "film energy": film}


def by_run(chunk: pa.RecordBatch, first_events: np.ndarray) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The rows of each run, given the runs' first event numbers in order."""
    if len(first_events) == 1 or not len(chunk):
        yield 0, chunk
        return
    index = (np.searchsorted(first_events, decay_numbers(numbers(chunk["event"])), "right") - 1).clip(0)
    order = np.argsort(index, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(index[order])) + 1):
        yield int(index[rows[0]]), chunk if len(rows) == len(chunk) else chunk.take(rows)


def added(pieces: Sequence[Run], shares: int = STRETCHES) -> Run:
    """One record from the counted pieces of a run."""
    rows = merged(np.array([row for piece in pieces for row in piece.stretches]), shares, MOST_PAUSES)
    return pieces[0].model_copy(
        update={
            "first_event": min(piece.first_event for piece in pieces),
            "last_event": max(piece.last_event for piece in pieces),
            "stretches": tuple(map(tuple, rows.tolist())),
            "sums": {name: sum(piece.sums.get(name, 0) for piece in pieces) for name in pieces[0].sums},
        }
    )


def shares_for(runs: int) -> int:
    return max(min(STRETCHES, MOST_STRETCHES_IN_TABLE // runs), 1)


class Census:
    """Counts those of a table's runs that have not been counted, chunk by chunk."""

    # Chunks are added up now and then, so that memory stays bounded.
    _MOST_WAITING = 256

    def __init__(self, runs: Sequence[Run], detector: Detector) -> None:
        self.detector = detector
        self.runs, self.first_events = runs, np.array([run.first_event for run in runs])
        self.pieces: list[list[Run]] = [[] for _ in runs]
        self.is_needed = not all(run.stretches for run in runs)

    def add(self, chunk: pa.RecordBatch) -> None:
        for index, rows in by_run(chunk, self.first_events) if self.is_needed else ():
            run, pieces = self.runs[index], self.pieces[index]
            if len(rows) and not run.stretches:
                pieces.append(_counted(run, rows, self.detector))
            if len(pieces) > self._MOST_WAITING:
                pieces[:] = [added(pieces, 16 * STRETCHES)]

    def counted(self) -> tuple[Run, ...]:
        """Without the runs of which no event is left."""
        shares = shares_for(len(self.runs))
        pairs = zip(self.runs, self.pieces, strict=True)
        return tuple(added(pieces, shares) if pieces else run for run, pieces in pairs if pieces or run.stretches)


def _counted(run: Run, events: pa.RecordBatch, detector: Detector) -> Run:
    event = decay_numbers(numbers(events["event"]))
    _, of_hits, of_events = summed_values(events, detector)
    return run.model_copy(
        update={
            "first_event": int(event.min()),
            "last_event": int(event.max()),
            "clock": "time_ps" if _is_timed(events) else "event",
            "stretches": stretches_of(events, run.shift).tolist(),
            "sums": {name: float(values.sum()) for name, values in (of_hits | of_events).items()},
        }
    )
