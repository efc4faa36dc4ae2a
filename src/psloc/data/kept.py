"""What a selection kept of each run in a table, and whether it can be corrected for.

Cutting out whole stretches of time, such as a frame of a scan, loses nothing within those that are left. Thinning, such
as taking every other event, keeps a share of them. A cut on what the events measured is neither, and changes their
means.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import MEASURED, XY, numbers
from psloc.data.dataset import Dataset
from psloc.data.runs import EVENTS, FIRST, LAST, Run, by_run, decay_numbers, merged, stretches_of, summed_values
from psloc.setup.detector import Detector

# How far a count or a mean may lie from the record: so many standard errors, and this share of it besides. The share
# allows for a rate or a gain that changes within the run.
STANDARD_ERRORS, COUNT_TOLERANCE, MEAN_TOLERANCE = 4.5, 0.005, 0.01
# A cut that removes less than this changes a result by no more than that, whatever it cuts on.
HARMLESS_LOSS = 0.01
# The recorded sums are made in single precision.
SUM_PRECISION = 1e-4


class Kept(NamedTuple):
    """`shares` has, for each run, the share of its events that is left in the stretches that the table still covers.

    `cut_on` names the mean that the selection changed most, if it changed any. `unknown` says why there are no shares.
    """

    shares: list[float]
    cut_on: str | None = None
    unknown: str | None = None


class _Left:
    """What is left of one run."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.stretches: list[np.ndarray] = []
        self.sums: dict[str, np.ndarray] = {}
        self.events = self.strangers = 0

    def add(self, events: pa.RecordBatch, detector: Detector) -> None:
        event = decay_numbers(numbers(events["event"]))
        inside = (event >= self.run.first_event) & (event <= self.run.last_event)
        events = events.filter(inside)
        self.events, self.strangers = self.events + len(events), self.strangers + len(inside) - len(events)
        self.stretches.append(stretches_of(events, self.run.shift))
        hits, of_hits, of_events = summed_values(events, detector)
        for name, values in ({name: hits.sum(values) for name, values in of_hits.items()} | of_events).items():
            self.sums[name] = self.sums.get(name, 0) + np.array([values.sum(), np.square(values, dtype=float).sum()])

    def share(self) -> float:
        run = self.run
        if not self.events or self.events == run.events:
            return 1.0
        # Only events that no analysis uses were removed.
        if self.sums["events with hits"][0] == run.sums.get("events with hits"):
            return 1.0
        # The stretches are compared by their event numbers, which stay the same if the user has moved the clock.
        recorded, spans = np.array(run.stretches), merged(np.concatenate(self.stretches))
        zero, spans = recorded[0, FIRST], spans[np.argsort(spans[:, FIRST])]
        edges = np.maximum.accumulate((spans[:, [FIRST, LAST]] + (0, 1) - zero).ravel()).reshape(-1, 2)
        lengths = np.diff(edges)[:, 0]
        covered = np.column_stack([np.cumsum(lengths) - lengths, np.cumsum(lengths)])
        start, stop = recorded[:, FIRST] - zero, recorded[:, LAST] + 1 - zero
        within = np.diff(np.interp([start, stop], edges.ravel(), covered.ravel()), axis=0)[0] / (stop - start).clip(1)
        due, variance = recorded[:, EVENTS] @ within, recorded[:, EVENTS] @ (within * (1 - within)).clip(0)
        is_whole = abs(due - self.events) <= STANDARD_ERRORS * np.sqrt(variance) + COUNT_TOLERANCE * due
        return 1.0 if is_whole else float(self.events / max(due, 1e-9))

    def changes(self) -> dict[str, float]:
        """How far each mean has moved, in units of what chance and the tolerance allow."""
        count, recorded = self.sums["events with hits"][0], self.run.sums.get("events with hits")
        if not (count and recorded):
            return {}
        found = {}
        for name in (self.sums.keys() & self.run.sums.keys()) - {"events with hits"}:
            mean, square = self.sums[name] / count
            allowed = max(square - mean**2, 0) ** 0.5 * (STANDARD_ERRORS / count**0.5 + MEAN_TOLERANCE)
            if not math.isclose(mean, before := self.run.sums[name] / recorded, rel_tol=SUM_PRECISION):
                found[name] = abs(mean - before) / allowed if allowed else math.inf
        return found


def kept(data: Dataset) -> Kept:
    """It reads the table only if the number of its rows has changed."""
    runs = data.provenance.runs
    if not any(run.stretches for run in runs) or data.rows == sum(run.events for run in runs):
        return Kept([1.0] * len(runs))
    left, first_events = [_Left(run) for run in runs], np.array([run.first_event for run in runs])
    for chunk in data.chunks((*MEASURED, *XY, "time_ns", "time_ps", "pile_up")):
        for index, events in by_run(chunk, first_events):
            left[index].add(events, data.provenance.detector)

    shares = [one.share() if one.run.stretches else 1.0 for one in left]
    counted = [one for one in left if one.run.stretches]
    if max(shares) > 1 or any(one.events > one.run.events for one in counted):
        return Kept(
            [], unknown="it has more events than its runs had. Tables are joined by psloc import, and not by pasting"
        )
    # A folder that was read as one table has only its first part's record. If that part is whole, so is the rest.
    if any(one.strangers and one.events < one.run.events for one in counted):
        return Kept([], unknown="it has events that its record does not cover: import it with --like and its original")
    thinned = [one for one, share in zip(left, shares, strict=True) if share < 1 - HARMLESS_LOSS]
    size, name = max(((size, name) for one in thinned for name, size in one.changes().items()), default=(0, ""))
    return Kept(shares, name if size > 1 else None)


def overall_share(data: Dataset) -> float | None:
    """For a step that counts its runs anew: the share kept so far, or None if no one number says it."""
    found, before = kept(data), data.provenance.conditions.kept_before
    if found.unknown or before is None or max(found.shares) > min(found.shares) + HARMLESS_LOSS:
        return None
    return before * min(found.shares)


def cut_failure(data: Dataset, found: Kept, result: str) -> str | None:
    """Why a `result` that rests on a simulation does not hold, if the user made a cut that is not simulated."""
    if not found.cut_on:
        return None
    return (
        f"the events in {data.name} were cut on what they measured: {min(found.shares):.0%} are left, and their mean "
        f"{found.cut_on} has changed. The {result} rests on a simulation without that cut, and would be wrong. Give "
        "the uncut events, or cut only in time or at random"
    )
