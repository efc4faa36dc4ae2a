"""When a scan was taking data, and so how decays turn into an activity."""

import math
from collections.abc import Iterable

import numpy as np

# A silence this many times the usual time between events is a pause in the scan.
PAUSE = 300


def stretches(time_ps: np.ndarray) -> np.ndarray:
    """A chunk's times as rows of a start, an end and the longest silence that is no pause, all in ps."""
    time = np.sort(time_ps)
    if not len(time):
        return np.empty((0, 3), np.int64)
    waits = np.diff(time)
    longest = min(PAUSE * int(np.median(waits)), 2**62) if len(waits) else 0
    ends = np.flatnonzero(waits > longest)
    return np.column_stack([time[np.append(0, ends + 1)], time[np.append(ends, -1)], np.full(len(ends) + 1, longest)])


class Exposure:
    """From the `stretches` of every chunk. Without a half-life, the source is steady."""

    def __init__(self, parts: Iterable[np.ndarray], half_life_s: float | None) -> None:
        rows = np.concatenate(list(parts))
        start, end, longest = rows[np.argsort(rows[:, 0])].T
        end = np.maximum.accumulate(end)
        last = np.flatnonzero(start[1:] - end[:-1] > np.maximum(longest[1:], longest[:-1]))
        self.spans_s = (np.array([start[np.append(0, last + 1)], end[np.append(last, -1)]]) - start[0]) / 1e12
        self.per_s = math.log(2) / half_life_s if half_life_s else 0.0

    def _integral(self, power: int) -> float:
        """Over the time that data was taken, of the share of the activity that is left, to a power."""
        (start, end), rate = self.spans_s, power * self.per_s
        return float((np.exp(-rate * start) * -np.expm1(-rate * (end - start)) / rate if rate else end - start).sum())

    @property
    def seconds(self) -> float:
        return self._integral(0)

    @property
    def decays_per_bq(self) -> float:
        """For each Bq at the first event."""
        return self._integral(1)

    def typical_rate(self, events: int) -> float:
        """The rate of events around an event drawn at random."""
        return events * self._integral(2) / self._integral(1) ** 2
