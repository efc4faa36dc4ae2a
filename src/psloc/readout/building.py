"""Event building: rows in the order of their time or event number become events, with one hit for each crystal."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from psloc.core.columns import Hits
from psloc.core.errors import InputError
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

# All assumed. A window opens this early, since time resolution and cable delays can put a hit before its trigger.
EARLY_NS = 50.0
# By default it holds seven lifetimes of ortho-positronium after a film's trigger, and only prompt hits with no film.
FILM_WINDOW_NS, PROMPT_WINDOW_NS = 1000.0, 50.0
LONGEST_WINDOW_NS = 1e6
# The delayed window lies this far behind, or so many windows if that is further, so that the decay is long over.
DELAY_NS, DELAY_WINDOWS = 10_000.0, 10
_END_OF_TIME = np.iinfo(np.int64).max


class Window(NamedTuple):
    """In ps, around a trigger, or from the first hit if there is no `triggered`. `delay` is the delayed window's."""

    before: int
    after: int
    delay: int
    triggered: bool

    @classmethod
    def of(cls, detector: Detector, window_ns: float | None, triggered: bool) -> "Window":
        default_ns = FILM_WINDOW_NS if detector.film_half_mm else PROMPT_WINDOW_NS
        after = default_ns if window_ns is None else window_ns
        if not 0 < after <= LONGEST_WINDOW_NS:
            raise InputError(f"the window must be above 0 and at most {LONGEST_WINDOW_NS:,.0f} ns, not {after}")
        before, delay = EARLY_NS if triggered else 0, max(DELAY_NS, DELAY_WINDOWS * after)
        return cls(round(1e3 * before), round(1e3 * after), round(1e3 * delay), triggered)


class Built(NamedTuple):
    """Events in keV and mm. Each hit has its `time_ns`, and `rows` counts all that an event was built from."""

    key: np.ndarray
    hits: Hits
    time_ns: np.ndarray
    film_kev: np.ndarray
    film_rows: np.ndarray
    rows: np.ndarray
    flagged: np.ndarray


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

    @property
    def rows(self) -> np.ndarray:
        return np.diff(np.cumulative_sum(self.hit_rows, include_initial=True)[self.offsets]) + self.film_rows

    def for_each_hit(self, of_events: np.ndarray) -> np.ndarray:
        return np.repeat(of_events, np.diff(self.offsets))

    def _with_hits(self, offsets: np.ndarray, chosen: np.ndarray | slice) -> "RowSums":
        of_hits = (self.crystal, self.first, self.second, self.time_ns, self.hit_rows)
        return RowSums(self.key, self.film, self.film_rows, self.flagged, offsets, *(one[chosen] for one in of_hits))

    def where(self, keep: np.ndarray) -> "RowSums":
        """The same events, with only the hits that are True in `keep`."""
        offsets = np.cumulative_sum(keep, dtype=np.int32, include_initial=True)[self.offsets]
        return self._with_hits(offsets, np.flatnonzero(keep))

    def built(self, energy_kev: np.ndarray, z_mm: np.ndarray, time_ns: np.ndarray, film_kev: np.ndarray) -> Built:
        hits = Hits(self.offsets, self.crystal, energy_kev, z_mm)
        return Built(self.key, hits, time_ns, film_kev, self.film_rows, self.rows, self.flagged)

    def with_z(self) -> Built:
        """For rows of an energy E and its moment E·z: the hits that have energy, each at z = ΣE·z / ΣE."""
        lit = self.where(self.first > 0)
        return lit.built(lit.first, lit.second / lit.first, lit.time_ns, lit.film)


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
        stop = place
        while stop < len(rows) and rows[stop].key <= time + window.after:
            stop += 1
        opener[count], spans[0, count], spans[1, count] = place, start, stop
        count, place = count + 1, stop
    return count


@kernel
def _sum_spans(rows: np.ndarray, time_ns: np.ndarray, spans: np.ndarray, out: RowSums) -> None:
    """Hits come out in the order of their crystals. Without `time_ns`, a row's key is its time."""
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
            place = start
            for other in range(start, free):
                place += out.crystal[other] < row.crystal
            time = time_ns[index] if len(time_ns) else np.float32(row.key - out.key[event]) * 1e-3
            if place == free or out.crystal[place] != row.crystal:
                for other in range(free, place, -1):
                    out.crystal[other], out.hit_rows[other] = out.crystal[other - 1], out.hit_rows[other - 1]
                    out.first[other], out.second[other] = out.first[other - 1], out.second[other - 1]
                    out.time_ns[other] = out.time_ns[other - 1]
                out.crystal[place], out.first[place], out.second[place] = row.crystal, 0.0, 0.0
                out.time_ns[place], out.hit_rows[place] = time, 0
                free += 1
            out.first[place] += row.first
            out.second[place] += row.second
            out.time_ns[place] = min(out.time_ns[place], time)
            out.hit_rows[place] += 1
        out.offsets[event + 1] = free


def _summed(rows: np.ndarray, key: np.ndarray, spans: np.ndarray, time_ns: np.ndarray | None = None) -> RowSums:
    room, count = int((spans[1] - spans[0]).sum()), len(key)
    film, film_rows, flagged = (np.zeros(count, kind) for kind in (np.float32, np.int32, bool))
    (crystal, hit_rows), (first, second, time) = np.empty((2, room), np.int32), np.empty((3, room), np.float32)
    offsets = np.zeros(count + 1, np.int32)
    out = RowSums(np.array(key), film, film_rows, flagged, offsets, crystal, first, second, time, hit_rows)
    _sum_spans(rows, np.empty(0, np.float32) if time_ns is None else time_ns, np.array(spans), out)
    return out._with_hits(out.offsets, slice(out.offsets[-1]))


def triggers(built: Built, detector: Detector, has_film: bool) -> np.ndarray:
    if detector.trigger.kind == "coincidence":
        return np.diff(built.hits.offsets) >= 2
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


def by_time(slabs: Iterable[np.ndarray], window: Window, from_film: bool = False) -> Iterator[tuple[RowSums, RowSums]]:
    """The events, and for each what its delayed window holds, which can only be a random coincidence.

    With `from_film`, times count from the film's first row even where another row opened the window.
    """
    rest = np.empty(0, ROW)
    for slab in itertools.chain(slabs, [None]):
        rows = (
            rest if slab is None else np.concatenate([part.view(f"V{ROW.itemsize}") for part in (rest, slab)]).view(ROW)
        )
        times = np.ascontiguousarray(rows["key"])
        # Windows that reach beyond this slab wait for the next.
        horizon = _END_OF_TIME if slab is None else int(times[-1]) - window.after - window.delay
        opener, spans = _windows(rows, window, horizon)
        opened, later = times[opener], times[opener] + window.delay
        delayed = [np.searchsorted(times, later - window.before), np.searchsorted(times, later + window.after, "right")]
        zero = times[_film_or_first(rows, spans)] if from_film else opened
        yield _summed(rows, zero, spans), _summed(rows, zero + window.delay, np.array(delayed))
        rest = rows[max(spans[1].max(initial=0), np.searchsorted(times, horizon - window.before)) :]
