"""Event building: rows in the order of their time or event number become events, with one hit for each crystal."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from psloc.core.columns import Hits
from psloc.core.errors import InputError
from psloc.kernels.jit import kernel
from psloc.setup.detector import Detector

# `key` is a time in ps, or an event number. `first` and `second` are summed for each crystal: a bar's two ends, or
# an energy and that times z.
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

EARLY_NS = 50.0
DELAY_NS = 10_000.0
LONGEST_WINDOW_NS = 1e6


class Window(NamedTuple):
    """In ps, around a trigger, or from the first hit if there is no `triggered`. `delay` is the delayed window's."""

    before: int
    after: int
    delay: int
    triggered: bool

    @classmethod
    def of(cls, detector: Detector, window_ns: float | None, triggered: bool) -> "Window":
        """By default it is long enough for ortho-positronium with a film, and short without one."""
        after = (1000.0 if detector.film_half_mm else 50.0) if window_ns is None else window_ns
        if not 0 < after <= LONGEST_WINDOW_NS:
            raise InputError(f"the window must be above 0 and at most {LONGEST_WINDOW_NS:,.0f} ns, not {after}")
        return cls(
            round(1e3 * EARLY_NS * triggered), round(1e3 * after), round(1e3 * max(DELAY_NS, 10 * after)), triggered
        )


class Built(NamedTuple):
    """Events whose `hits` hold the sums of `first` and `second` in place of energy and z."""

    key: np.ndarray
    hits: Hits
    # For each hit, its earliest time after the event's, and how many rows it has.
    time_ns: np.ndarray
    hit_rows: np.ndarray
    film: np.ndarray
    film_rows: np.ndarray
    flagged: np.ndarray

    def where(self, keep: np.ndarray) -> "Built":
        """Only some of the hits."""
        return self._replace(hits=self.hits.where(keep), time_ns=self.time_ns[keep], hit_rows=self.hit_rows[keep])

    def with_z(self) -> "Built":
        """For rows of an energy and that times z: the hits that have energy, each with its mean z."""
        lit = self.where(self.hits.energy_kev > 0)
        return lit._replace(hits=lit.hits._replace(z_mm=lit.hits.z_mm / lit.hits.energy_kev))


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
def _sum_spans(rows: np.ndarray, time_ns: np.ndarray, spans: np.ndarray, out: Built) -> None:
    """Hits come out in the order of their crystals. Without `time_ns`, a row's key is its time."""
    hits, free = out.hits, 0
    for event in range(len(out.key)):
        first = free
        for index in range(spans[0, event], spans[1, event]):
            row = rows[index]
            out.flagged[event] |= row.flagged
            if row.crystal == FILM:
                out.film[event] += row.first
                out.film_rows[event] += 1
                continue
            place = first
            for other in range(first, free):
                place += hits.crystal[other] < row.crystal
            time = time_ns[index] if len(time_ns) else np.float32(row.key - out.key[event]) * 1e-3
            if place == free or hits.crystal[place] != row.crystal:
                for other in range(free, place, -1):
                    hits.crystal[other], hits.energy_kev[other] = hits.crystal[other - 1], hits.energy_kev[other - 1]
                    hits.z_mm[other], out.time_ns[other] = hits.z_mm[other - 1], out.time_ns[other - 1]
                    out.hit_rows[other] = out.hit_rows[other - 1]
                hits.crystal[place], hits.energy_kev[place], hits.z_mm[place] = row.crystal, 0.0, 0.0
                out.time_ns[place], out.hit_rows[place] = time, 0
                free += 1
            hits.energy_kev[place] += row.first
            hits.z_mm[place] += row.second
            out.time_ns[place] = min(out.time_ns[place], time)
            out.hit_rows[place] += 1
        hits.offsets[event + 1] = free


def _summed(rows: np.ndarray, key: np.ndarray, spans: np.ndarray, time_ns: np.ndarray | None = None) -> Built:
    room, count = int((spans[1] - spans[0]).sum()), len(key)
    first, second, time = np.empty((3, room), np.float32)
    hits = Hits(np.zeros(count + 1, np.int32), np.empty(room, np.int32), first, second)
    film = (np.zeros(count, np.float32), np.zeros(count, np.int32), np.zeros(count, bool))
    out = Built(np.array(key), hits, time, np.empty(room, np.int32), *film)
    _sum_spans(rows, np.empty(0, np.float32) if time_ns is None else time_ns, np.array(spans), out)
    used = slice(hits.offsets[-1])
    return out._replace(
        hits=Hits(hits.offsets, *(x[used] for x in hits[1:])), time_ns=time[used], hit_rows=out.hit_rows[used]
    )


def triggers(built: Built, detector: Detector, has_film: bool) -> np.ndarray:
    if detector.trigger.kind == "coincidence":
        return np.diff(built.hits.offsets) >= 2
    return built.film > detector.trigger.threshold_kev if has_film else np.ones(len(built.key), bool)


def by_number(slabs: Iterable[np.ndarray]) -> Iterator[tuple[Built, np.ndarray]]:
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
        built = _summed(rows, rows["key"][starts], np.array([starts, stops]), time)
        film = np.maximum(built.film, np.maximum.reduceat(rows["film"], starts))
        yield built._replace(film=film), np.minimum.reduceat(rows["clock_ps"], starts)


def _film_or_first(rows: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Each span's first row in the film, or its first row if it has none there."""
    films = np.append(np.flatnonzero(rows["crystal"] == FILM), len(rows))
    following = films[np.searchsorted(films, spans[0])]
    return np.where(following < spans[1], following, spans[0])


def _windows(rows: np.ndarray, window: Window, horizon: int = 2**63 - 1) -> tuple[np.ndarray, np.ndarray]:
    opener, spans = np.empty(len(rows), np.int64), np.empty((2, len(rows)), np.int64)
    count = _open_windows(rows, window, horizon, opener, spans)
    return opener[:count], spans[:, :count]


def in_windows(rows: np.ndarray, window: Window) -> tuple[Built, np.ndarray]:
    """The events of a whole stretch of time, and the row that opened each."""
    opener, spans = _windows(rows, window)
    return _summed(rows, rows["key"][opener], spans), opener


def by_time(slabs: Iterable[np.ndarray], window: Window, from_film: bool = False) -> Iterator[tuple[Built, Built]]:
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
        horizon = 2**63 - 1 if slab is None else int(times[-1]) - window.after - window.delay
        opener, spans = _windows(rows, window, horizon)
        opened, later = times[opener], times[opener] + window.delay
        delayed = [np.searchsorted(times, later - window.before), np.searchsorted(times, later + window.after, "right")]
        zero = times[_film_or_first(rows, spans)] if from_film else opened
        yield _summed(rows, zero, spans), _summed(rows, zero + window.delay, np.array(delayed))
        rest = rows[max(spans[1].max(initial=0), np.searchsorted(times, horizon - window.before)) :]
