"""When a scan was taking data, and so how decays turn into an activity."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import numbers
from psloc.core.errors import InputError
from psloc.data.runs import END, EVENTS, START, Run, by_run, decay_numbers, merged, stretches

# An event's time may precede that of the event before it by its positronium's life, which is far below this.
BACKWARDS_PS = 10**8
# Runs with clocks of their own make one image if their rates of events agree within this share, plus so many
# standard errors.
RATE_TOLERANCE, STANDARD_ERRORS = 0.05, 4.5


class Clocked(NamedTuple):
    """The times of one run's events in one chunk. `event` and `time_ps` are those of the first and the last."""

    run: int
    stretches: np.ndarray
    event: np.ndarray
    time_ps: np.ndarray


def _require_one_clock(event: np.ndarray, time_ps: np.ndarray) -> None:
    order = np.lexsort((time_ps, event))
    if (back := np.flatnonzero(np.diff(time_ps[order]) < -BACKWARDS_PS)).size:
        raise InputError(
            f"the clock starts again at event {event[order[back[0] + 1]]}, so these are several runs pasted together, "
            "whose activity would be added up. Give psloc import each run's own table, and image what it writes"
        )


def clocked(events: pa.RecordBatch, runs: Sequence[Run]) -> list[Clocked]:
    found = []
    timed = events.select(["event", "time_ps"]).drop_null()
    for index, own in by_run(timed, np.array([run.first_event for run in runs])) if len(timed) else ():
        event, time_ps = decay_numbers(numbers(own["event"])), numbers(own["time_ps"])
        _require_one_clock(event, time_ps)
        ends = [event.argmin(), event.argmax()]
        found.append(Clocked(index, stretches(time_ps), event[ends], time_ps[ends]))
    return found


class Exposure:
    """From the `stretches` of every chunk, on one clock. Without a half-life, the source is steady.

    `kept` is the share of the events that a selection has left in those stretches.
    """

    def __init__(self, parts: Iterable[np.ndarray], half_life_s: float | None, kept: float = 1.0) -> None:
        spans = merged(np.concatenate(list(parts)))
        self.first_ps, self.last_ps = int(spans[0, START]), int(spans[-1, END])
        self.events = int(spans[:, EVENTS].sum())
        self.spans_s = (spans[:, [START, END]].T - self.first_ps) / 1e12
        self.decay_constant, self.kept = math.log(2) / half_life_s if half_life_s else 0.0, kept

    def integral(self, power: int) -> float:
        """∫ exp(−power λt) dt over the time that data was taken, with λ the decay constant."""
        (start, end), rate = self.spans_s, power * self.decay_constant
        return float((np.exp(-rate * start) * -np.expm1(-rate * (end - start)) / rate if rate else end - start).sum())

    @property
    def seconds(self) -> float:
        return self.integral(0)

    @property
    def decays_per_bq(self) -> float:
        """Those whose events were kept, for each Bq at the first event."""
        return self.kept * self.integral(1)


class ScanTime(NamedTuple):
    """A scan's live time, its kept decays for each Bq at its start, and its count rate, averaged over its events."""

    seconds: float
    decays_per_bq: float
    events_per_s: float


def _share_a_clock(runs: Sequence[Run], exposures: dict[int, Exposure]) -> bool:
    """Runs that followed one another on one clock never took data at the same time."""
    spans = []
    for index, exposure in exposures.items():
        run, span = runs[index], (exposure.first_ps, exposure.last_ps)
        if run.clock == "time_ps" and run.stretches:
            # A time frame cut from a run counts as that whole run, unless the user has moved its clock.
            whole = run.stretches[0][START], run.stretches[-1][END]
            span = whole if whole[0] <= span[0] and span[1] <= whole[1] else span
        spans.append(span)
    return all(before[1] <= after[0] + BACKWARDS_PS for before, after in pairwise(sorted(spans)))


def _require_same_activity(runs: Sequence[Run], exposures: dict[int, Exposure]) -> None:
    rates = {index: one.events / one.decays_per_bq for index, one in exposures.items() if one.seconds}
    low, high = min(rates, key=rates.__getitem__), max(rates, key=rates.__getitem__)
    error = math.sqrt(1 / exposures[low].events + 1 / exposures[high].events)
    if math.log(rates[high] / rates[low]) > RATE_TOLERANCE + STANDARD_ERRORS * error:
        raise InputError(
            f"the runs {runs[high].name} and {runs[low].name} each have their own clock, and start at "
            f"{rates[high]:,.0f} and {rates[low]:,.0f} events a second. No one activity describes both: "
            "image them apart"
        )


def scan_time(
    parts: Sequence[Clocked], runs: Sequence[Run], kept: Sequence[float], half_life_s: float | None
) -> ScanTime | None:
    """None if the events span no time. Runs with clocks of their own each decay from their own first event."""
    exposures = {}
    for index, group in groupby(sorted(parts, key=attrgetter("run")), attrgetter("run")):
        own = list(group)
        _require_one_clock(np.ravel([part.event for part in own]), np.ravel([part.time_ps for part in own]))
        exposures[index] = Exposure([part.stretches for part in own], half_life_s, kept[index])
    every = list(exposures.values())
    if not any(one.seconds for one in every):
        return None
    if _share_a_clock(runs, exposures):
        zero_ps = min(one.first_ps for one in every)
        for one in every:
            one.spans_s += (one.first_ps - zero_ps) / 1e12
    else:
        _require_same_activity(runs, exposures)
    seconds, decays, squares = (sum(one.integral(power) for one in every) for power in range(3))
    triggers = sum(one.events / one.kept for one in every)
    return ScanTime(seconds, sum(one.decays_per_bq for one in every), triggers * squares / decays**2)
