"""Event building: rows in the order of their time or event number become events, with one hit for each crystal.

`logic.read_out` then makes the readout's sums of those hits, and applies its windows and the trigger.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits
from psloc.core.errors import InputError
from psloc.engines.decays import LATE_NS
from psloc.kernels.jit import kernel
from psloc.setup.detector import Detector

# `key` is a time in ps, or an event number. `first` and `second` are any two numbers to be summed for each crystal of
# an event. `RowSums.with_z` reads them as an energy and its moment, and a raw run's `Amplitudes` as a bar's two ends.
ROW = np.dtype(
    [("key", np.int64), ("first", np.float32), ("second", np.float32), ("crystal", np.int32), ("flagged", bool)],
    align=True,
)
# `film` is for a table that repeats the event's film energy in each row, and `clock_ps` for one that has its time.
# `relative` says that `time_ns` already counts from the event's start.
NUMBERED_ROW = np.dtype(
    [
        *((name, ROW[name]) for name in ROW.names or ()),
        ("relative", bool),
        ("film", np.float32),
        ("time_ns", np.float64),
        ("clock_ps", np.int64),
    ],
    align=True,
)
FILM = -1


def with_xy(row: np.dtype) -> np.dtype:
    """Either kind of row with the field `xy`, two more numbers to be summed. `with_z` reads them as E·x and E·y."""
    return np.dtype([*((name, row[name]) for name in row.names or ()), ("xy", np.float32, 2)], align=True)


# All assumed. A window opens this early, since time resolution and cable delays can put a hit before its trigger.
EARLY_NS = 50.0
# By default it holds seven lifetimes of ortho-positronium after a film's trigger, and only prompt hits with no film.
FILM_WINDOW_NS, PROMPT_WINDOW_NS = 1000.0, 50.0
LONGEST_WINDOW_NS = 1e6
# The delayed window lies this far behind, or so many windows if that is further, so that the decay is long over.
DELAY_NS, DELAY_WINDOWS = 10_000.0, 10
_LATE_NS = np.float32(LATE_NS)
_END_OF_TIME = np.iinfo(np.int64).max


class Window(NamedTuple):
    """In ps, around a trigger, or from the first hit if there is no `triggered`. `delay` is the delayed window's.

    Each hit prolongs a `chained` window, up to `delay`, so that any two hits that coincide are in one event.
    """

    before: int
    after: int
    delay: int
    triggered: bool
    chained: bool = False

    @classmethod
    def of(cls, detector: Detector, window_ns: float | None, triggered: bool) -> "Window":
        stated = [readout.coincidence_ns for readout in detector.readouts]
        widest_ns = max(ns / 2 if ns else PROMPT_WINDOW_NS for ns in stated)
        default_ns = FILM_WINDOW_NS if detector.film_half_mm else widest_ns
        chained = window_ns is None and any(stated) and not detector.film_half_mm
        after = default_ns if window_ns is None else window_ns
        if not 0 < after <= LONGEST_WINDOW_NS:
            raise InputError(f"the window must be above 0 and at most {LONGEST_WINDOW_NS:,.0f} ns, not {after}")
        before, delay = EARLY_NS if triggered else 0, max(DELAY_NS, DELAY_WINDOWS * after)
        return cls(round(1e3 * before), round(1e3 * after), round(1e3 * delay), triggered, chained)


class Built(NamedTuple):
    """Events in keV and mm, with their hits in the order of their crystals.

    Each hit has its `time_ns`, and perhaps a row of `xy_mm`. `rows` counts all that an event was built from.
    """

    key: np.ndarray
    hits: Hits
    time_ns: np.ndarray
    film_kev: np.ndarray
    film_rows: np.ndarray
    rows: np.ndarray
    flagged: np.ndarray
    xy_mm: np.ndarray | None = None

    @classmethod
    def of(
        cls, key: np.ndarray, hits: Hits, time_ns: np.ndarray, film_kev: np.ndarray, xy_mm: np.ndarray | None
    ) -> "Built":
        """Events that were not built from rows."""
        no_rows = np.zeros(len(key), np.int32)
        return cls(key, hits, time_ns, film_kev, no_rows, no_rows, np.zeros(len(key), bool), xy_mm)

    @classmethod
    def joined(cls, parts: Sequence["Built"]) -> "Built":
        counts = np.concatenate([np.diff(part.hits.offsets) for part in parts])
        offsets = np.cumulative_sum(counts, dtype=np.int32, include_initial=True)
        hits = Hits(offsets, *map(np.concatenate, zip(*(part.hits[1:] for part in parts), strict=True)))
        names = [name for name, value in parts[0]._asdict().items() if isinstance(value, np.ndarray)]
        return parts[0]._replace(
            hits=hits, **{name: np.concatenate([getattr(one, name) for one in parts]) for name in names}
        )

    def _with_hits(self, offsets: np.ndarray, chosen: np.ndarray) -> "Built":
        hits = Hits(offsets, *(values.take(chosen) for values in self.hits[1:]))
        xy_mm = None if self.xy_mm is None else self.xy_mm.take(chosen, axis=0)
        return self._replace(hits=hits, time_ns=self.time_ns.take(chosen), xy_mm=xy_mm)

    def where(self, keep: np.ndarray) -> "Built":
        """The same events, with only the hits that are True in `keep`."""
        offsets = np.cumulative_sum(keep, dtype=np.int32, include_initial=True)[self.hits.offsets]
        return self._with_hits(offsets, np.flatnonzero(keep))

    def take(self, events: np.ndarray) -> "Built":
        """The events with these row numbers."""
        firsts = self.hits.offsets[events]
        counts = self.hits.offsets[events + 1] - firsts
        offsets = np.cumulative_sum(counts, dtype=np.int32, include_initial=True)
        taken = self._with_hits(offsets, np.repeat(firsts - offsets[:-1], counts) + np.arange(offsets[-1]))
        of_events = ("key", "film_kev", "film_rows", "rows", "flagged")
        return taken._replace(**{name: getattr(self, name)[events] for name in of_events})

    def first_ns(self) -> np.ndarray:
        """The time of each event's earliest hit, or 0 if it has none."""
        first_ns, lit = np.zeros(self.hits.rows, np.float32), np.flatnonzero(np.diff(self.hits.offsets))
        first_ns[lit] = np.minimum.reduceat(self.time_ns, self.hits.offsets[lit])
        return first_ns

    def from_first_hit(self) -> "Built":
        return self._replace(time_ns=self.time_ns - np.repeat(self.first_ns(), np.diff(self.hits.offsets)))

    def columns(self, timed: bool) -> dict[str, pa.Array | np.ndarray]:
        """The hits' lists, and the film's energy."""
        return self.hits.columns(self.time_ns if timed else None, self.xy_mm) | {"trigger_kev": self.film_kev}


class RowSums(NamedTuple):
    """Events as sums of their rows. Event i has the hits from offsets[i] up to offsets[i + 1]."""

    key: np.ndarray
    film: np.ndarray
    film_rows: np.ndarray
    flagged: np.ndarray
    offsets: np.ndarray
    # For each hit: its sums, its earliest time after the event's, and how many rows it has.
    crystal: np.ndarray
    first: np.ndarray
    second: np.ndarray
    time_ns: np.ndarray
    hit_rows: np.ndarray
    # It has no columns unless the rows are `with_xy`.
    xy: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        return np.diff(np.cumulative_sum(self.hit_rows, include_initial=True)[self.offsets]) + self.film_rows

    def for_each_hit(self, of_events: np.ndarray) -> np.ndarray:
        return np.repeat(of_events, np.diff(self.offsets))

    def _with_hits(self, offsets: np.ndarray, chosen: np.ndarray | slice) -> "RowSums":
        of_hits = (self.crystal, self.first, self.second, self.time_ns, self.hit_rows, self.xy)
        return RowSums(self.key, self.film, self.film_rows, self.flagged, offsets, *(one[chosen] for one in of_hits))

    def where(self, keep: np.ndarray) -> "RowSums":
        """The same events, with only the hits that are True in `keep`."""
        offsets = np.cumulative_sum(keep, dtype=np.int32, include_initial=True)[self.offsets]
        return self._with_hits(offsets, np.flatnonzero(keep))

    def built(
        self,
        energy_kev: np.ndarray,
        z_mm: np.ndarray,
        time_ns: np.ndarray,
        film_kev: np.ndarray,
        xy_mm: np.ndarray | None = None,
    ) -> Built:
        hits = Hits(self.offsets, self.crystal, energy_kev, z_mm)
        return Built(self.key, hits, time_ns, film_kev, self.film_rows, self.rows, self.flagged, xy_mm)

    def with_z(self) -> Built:
        """For rows of an energy E and its moments: the hits that have energy, each at z = ΣE·z / ΣE, and so x and y."""
        lit = self.where(self.first > 0)
        xy_mm = lit.xy / lit.first[:, None] if lit.xy.shape[1] else None
        return lit.built(lit.first, lit.second / lit.first, lit.time_ns, lit.film, xy_mm)


@kernel
def _open_windows(rows: np.ndarray, window: Window, horizon: int, opener: np.ndarray, spans: np.ndarray) -> int:
    """A trigger before `horizon` opens a window, unless it falls in one. Fills its row, and its rows as a span."""
    count = stop = place = 0
    while place < len(rows) and rows[place].key < horizon:
        if window.triggered and rows[place].crystal != FILM:
            place += 1
            continue
        time, start = rows[place].key, place
        while start > stop and rows[start - 1].key >= time - window.before:
            start -= 1
        stop, end = place, time + window.after
        while stop < len(rows) and rows[stop].key <= end:
            if window.chained:
                end = min(rows[stop].key + window.after, time + window.delay)
            stop += 1
        opener[count], spans[0, count], spans[1, count] = place, start, stop
        count, place = count + 1, stop
    return count


@kernel
def _sum_spans(rows: np.ndarray, xy: np.ndarray, time_ns: np.ndarray, spans: np.ndarray, out: RowSums) -> None:
    """Hits come out in the order of their crystals. Without `time_ns`, a row's key is its time.

    An isomer's late rows make a hit of their own, after their crystal's prompt one.
    """
    free = 0
    for event in range(len(out.key)):
        start = free
        for index in range(spans[0, event], spans[1, event]):
            row = rows[index]
            out.flagged[event] |= row.flagged
            if row.crystal == FILM:
                out.film[event] += row.first
                out.film_rows[event] += 1
                continue
            time = time_ns[index] if len(time_ns) else np.float32(row.key - out.key[event]) * 1e-3
            place, is_late = start, time > _LATE_NS
            for other in range(start, free):
                place += out.crystal[other] < row.crystal
            if is_late and place < free and out.crystal[place] == row.crystal and out.time_ns[place] <= _LATE_NS:
                place += 1
            if place == free or out.crystal[place] != row.crystal or (out.time_ns[place] > _LATE_NS) != is_late:
                for other in range(free, place, -1):
                    out.crystal[other], out.hit_rows[other] = out.crystal[other - 1], out.hit_rows[other - 1]
                    out.first[other], out.second[other] = out.first[other - 1], out.second[other - 1]
                    out.time_ns[other] = out.time_ns[other - 1]
                    for axis in range(xy.shape[1]):
                        out.xy[other, axis] = out.xy[other - 1, axis]
                out.crystal[place], out.first[place], out.second[place] = row.crystal, 0.0, 0.0
                out.time_ns[place], out.hit_rows[place] = time, 0
                for axis in range(xy.shape[1]):
                    out.xy[place, axis] = 0.0
                free += 1
            out.first[place] += row.first
            out.second[place] += row.second
            for axis in range(xy.shape[1]):
                out.xy[place, axis] += xy[index, axis]
            out.time_ns[place] = min(out.time_ns[place], time)
            out.hit_rows[place] += 1
        out.offsets[event + 1] = free


def xy_of(rows: np.ndarray) -> np.ndarray:
    """A copy of the field `xy`, for a kernel. It has no columns if the rows lack it."""
    return rows["xy"].copy() if "xy" in (rows.dtype.names or ()) else np.empty((len(rows), 0), np.float32)


def _summed(rows: np.ndarray, key: np.ndarray, spans: np.ndarray, time_ns: np.ndarray | None = None) -> RowSums:
    room, count, xy = int((spans[1] - spans[0]).sum()), len(key), xy_of(rows)
    film, film_rows, flagged = (np.zeros(count, kind) for kind in (np.float32, np.int32, bool))
    (crystal, hit_rows), (first, second, time) = np.empty((2, room), np.int32), np.empty((3, room), np.float32)
    offsets, summed_xy = np.zeros(count + 1, np.int32), np.empty((room, xy.shape[1]), np.float32)
    out = RowSums(np.array(key), film, film_rows, flagged, offsets, crystal, first, second, time, hit_rows, summed_xy)
    _sum_spans(rows, xy, np.empty(0, np.float32) if time_ns is None else time_ns, np.array(spans), out)
    return out._with_hits(out.offsets, slice(out.offsets[-1]))


def triggers(built: Built, detector: Detector, has_film: bool) -> np.ndarray:
    """The last step of `logic.read_out`. With no film in the data, every event is taken to have fired it."""
    if detector.trigger.kind != "film":
        return np.diff(built.hits.offsets) >= (2 if detector.trigger.kind == "coincidence" else 1)
    return built.film_kev > detector.trigger.threshold_kev if has_film else np.ones(len(built.key), bool)


def by_number(slabs: Iterable[np.ndarray]) -> Iterator[tuple[RowSums, np.ndarray]]:
    """Rows of one number are one event. Gives the events, and their `clock_ps`.

    Times count from the film's first deposit. Without one they stay as they are if `relative`, and otherwise count
    from the earliest row.
    """
    for rows in slabs:
        starts = np.flatnonzero(np.diff(rows["key"], prepend=rows["key"][0] - 1))
        stops, time = np.append(starts[1:], len(rows)), np.ascontiguousarray(rows["time_ns"])
        in_film = np.minimum.reduceat(np.where((rows["crystal"] == FILM) & (rows["first"] > 0), time, np.inf), starts)
        otherwise = np.where(rows["relative"][starts], 0, np.minimum.reduceat(time, starts))
        time = time - np.repeat(np.where(np.isfinite(in_film), in_film, otherwise), stops - starts)
        time = time.clip(np.finfo(np.float32).min, np.finfo(np.float32).max).astype(np.float32)
        sums = _summed(rows, rows["key"][starts], np.array([starts, stops]), time)
        film = np.maximum(sums.film, np.maximum.reduceat(rows["film"], starts))
        yield sums._replace(film=film), np.minimum.reduceat(rows["clock_ps"], starts)


def _film_or_first(rows: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Each span's first row in the film, or its first row if it has none there."""
    films = np.append(np.flatnonzero(rows["crystal"] == FILM), len(rows))
    following = films[np.searchsorted(films, spans[0])]
    return np.where(following < spans[1], following, spans[0])


def _windows(rows: np.ndarray, window: Window, horizon: int = _END_OF_TIME) -> tuple[np.ndarray, np.ndarray]:
    opener, spans = np.empty(len(rows), np.int64), np.empty((2, len(rows)), np.int64)
    count = _open_windows(rows, window, horizon, opener, spans)
    return opener[:count], spans[:, :count]


def in_windows(rows: np.ndarray, window: Window) -> tuple[RowSums, np.ndarray]:
    """The events of a whole stretch of time, and the row that opened each."""
    opener, spans = _windows(rows, window)
    return _summed(rows, rows["key"][opener], spans), opener


def end_to_end(*parts: np.ndarray) -> np.ndarray:
    """Rows of the last part's type. NumPy would drop their padding, and copy them field by field."""
    row = parts[-1].dtype
    return np.concatenate([part.view(f"V{row.itemsize}") for part in parts]).view(row)


def by_time(slabs: Iterable[np.ndarray], window: Window, from_film: bool = False) -> Iterator[tuple[RowSums, RowSums]]:
    """The events, and for each what its delayed window holds, which can only be a random coincidence.

    With `from_film`, times count from the film's first row even where another row opened the window.
    """
    rest = np.empty(0, ROW)
    for slab in itertools.chain(slabs, [None]):
        rows = rest if slab is None else end_to_end(rest, slab)
        times = np.ascontiguousarray(rows["key"])
        # Windows that reach beyond this slab wait for the next.
        horizon = _END_OF_TIME if slab is None else int(times[-1]) - window.after - window.delay
        opener, spans = _windows(rows, window, horizon)
        opened, later = times[opener], times[opener] + window.delay
        delayed = [np.searchsorted(times, later - window.before), np.searchsorted(times, later + window.after, "right")]
        zero = times[_film_or_first(rows, spans)] if from_film else opened
        yield _summed(rows, zero, spans), _summed(rows, zero + window.delay, np.array(delayed))
        rest = rows[max(spans[1].max(initial=0), np.searchsorted(times, horizon - window.before)) :]
