"""Several files or tables as one: their conditions must agree, and each run gets its own event numbers."""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psloc.core.description import differences
from psloc.core.errors import InputError
from psloc.data.provenance import Provenance
from psloc.data.runs import END, START, Run, added, decay_numbers, shares_for
from psloc.setup.detector import Detector
from psloc.setup.readout import Readout

# Two calibrations of one detector differ by this much, which changes no answer.
READOUT_TOLERANCE, THRESHOLD_TOLERANCE_KEV = 0.05, 5.0


class Piece(NamedTuple):
    """A file or table that has rows. `numbers` reads all its event numbers, which lie from `first` to `last`."""

    name: str
    provenance: Provenance
    first: int
    last: int
    numbers: Callable[[], np.ndarray]

    def by_decays(self) -> "Piece":
        """With `first` and `last` as `decay_numbers`, which only extra events make it read."""
        if self.first >= 0:
            return self
        decays = decay_numbers(self.numbers())
        return self._replace(first=int(decays.min()), last=int(decays.max()))


def _readout_differences(ours: Readout, theirs: Readout) -> list[str]:
    # A calibration's gain spread is only its own statistical error. Whether lutetium joined is one of the conditions.
    same = ["gain_spread", "intrinsic"]
    if math.isclose(ours.energy_fwhm or 0, theirs.energy_fwhm or 0, rel_tol=READOUT_TOLERANCE):
        same.append("energy_fwhm")
    if abs(ours.threshold_kev - theirs.threshold_kev) <= THRESHOLD_TOLERANCE_KEV:
        same.append("threshold_kev")
    if ours.sigmas_mm[:2] == theirs.sigmas_mm[:2] and (ours.sigmas_mm[2] == math.inf) == (
        theirs.sigmas_mm[2] == math.inf
    ):
        same.append("position_sigma_mm")
    return differences(ours.model_copy(update={key: getattr(theirs, key) for key in same}), theirs)


def readout_conflicts(ours: Detector, theirs: Detector) -> list[str]:
    """How two descriptions of the same hardware differ, by more than two calibrations would."""
    by_array = [_readout_differences(*pair) for pair in zip(ours.readouts, theirs.readouts, strict=False)]
    shared = [text for text in by_array[0] if all(text in own for own in by_array)]
    found = [f"readout.{text}" for text in shared]
    found += [f"arrays.{n}.readout.{text}" for n, own in enumerate(by_array) for text in own if text not in shared]
    # Any other change of the trigger is one of the hardware.
    kind = ("trigger.kind",) if ours.film_half_mm == theirs.film_half_mm == 0 else ()
    others = differences(ours, theirs)
    found += [text for text in others if text.startswith(("positronium", "trigger.thr", *kind))]
    return found + [text for text in others if text.startswith("solids") and "positronium" in text]


def _conflicts(ours: Provenance, theirs: Provenance, with_readout: bool) -> list[str]:
    found = []
    for what, value in (
        ("level", attrgetter("level")),
        ("source", attrgetter("source")),
        ("decay mode", attrgetter("decay")),
        ("coincidence window in ns", lambda one: one.conditions.window_ns or "the default"),
        ("window", lambda one: "delayed" if one.conditions.delayed else "prompt"),
        ("data", lambda one: "a calibrated raw run" if one.conditions.calibrated else "no raw run"),
        ("activity", lambda one: "held steady" if one.conditions.steady else "decaying"),
        ("crystals' own activity", lambda one: "simulated" if one.conditions.intrinsic else "not simulated"),
    ):
        if value(ours) != value(theirs):
            found.append(f"the {what} is {value(ours) or 'not stated'}, not {value(theirs) or 'not stated'}")
    if ours.detector != theirs.detector:
        found += differences(ours.detector.hardware(), theirs.detector.hardware())
        if with_readout and (readout := readout_conflicts(ours.detector, theirs.detector)):
            found.append(f"{'; '.join(readout)} (psloc import --detector states one description for both)")
    return found


def require_alike(named: Sequence[tuple[str, Provenance]], with_readout: bool = True) -> None:
    first_name, first = named[0]
    for name, provenance in named[1:]:
        if found := _conflicts(provenance, first, with_readout):
            raise InputError(
                f"{name} can't be joined to {first_name}, since they differ: {'; '.join(found)}. Analyse them apart"
            )


def _twice(first: str, second: str) -> InputError:
    if first == second:
        second = "a table that it has already been joined to"
    return InputError(f"{first} and {second} hold the same events, which would count twice: leave one out")


def _require_distinct(pieces: Sequence[Piece]) -> None:
    """Of pieces with one numbering, only those whose ranges overlap have to be read."""
    ordered = sorted(pieces, key=attrgetter("first"))
    reach = np.maximum.accumulate([piece.last for piece in ordered])
    starts = [0, *(i for i in range(1, len(ordered)) if ordered[i].first > reach[i - 1]), len(ordered)]
    for cluster in (ordered[start:stop] for start, stop in pairwise(starts) if stop - start > 1):
        numbers = [np.unique(piece.numbers()) for piece in cluster]
        every = np.sort(np.concatenate(numbers))
        if (twice := every[1:][np.diff(every) == 0]).size:
            names = [piece.name for piece, own in zip(cluster, numbers, strict=True) if twice[0] in own]
            raise _twice(*names[:2])


def _runs_of(pieces: Sequence[Piece]) -> list[Run]:
    """The runs of pieces with one numbering. Each may have the record of a whole run, or of its own part of it."""
    records: dict[tuple[str, int], list[Run]] = defaultdict(list)
    for piece in pieces:
        unrecorded = Run(origin=piece.provenance.origin, first_event=piece.first, last_event=piece.last)
        for run in piece.provenance.conditions.runs or [unrecorded]:
            records[run.origin, run.shift].append(run)
    runs = []
    for own in records.values():
        # A record that lies within another is the same events again.
        widest: list[Run] = []
        for run in sorted(own, key=lambda run: (run.first_event, -run.last_event)):
            if not widest or run.last_event > widest[-1].last_event:
                widest.append(run)
        if all(run.stretches and run.clock == widest[0].clock for run in widest):
            runs.append(added(widest))
        else:
            runs.append(widest[0].uncounted().model_copy(update={"last_event": widest[-1].last_event}))
    return runs


def _require_each_once(runs: Sequence[Run]) -> None:
    """A run may come again within a table that was joined earlier, or under another name."""
    in_order = sorted(runs, key=lambda run: (run.origin, run.first_event - run.shift))
    for _, same in groupby(in_order, attrgetter("origin")):
        for before, after in pairwise(same):
            if after.first_event - after.shift <= before.last_event - before.shift:
                raise _twice(before.name, after.name)
    seen: dict[tuple[int, int, int, float | None], Run] = {}
    for run in runs:
        if run.clock == "time_ps" and run.stretches:
            start, end = run.stretches[0][START], run.stretches[-1][END]
            if (twin := seen.setdefault((start, end, run.events, run.sums.get("number of hits")), run)) is not run:
                raise _twice(twin.name, run.name)


def _shifts(spans: Sequence[tuple[int, int]]) -> list[int]:
    """A range of numbers stays where it is unless an earlier one is in its way. Then it goes after all the others."""
    shifts, free = [], max(last for _, last in spans) + 1
    staying: list[tuple[int, int]] = []
    for first, last in spans:
        before = bisect.bisect_right(staying, last, key=itemgetter(0))
        if before and staying[before - 1][1] >= first:
            shifts.append(free - first)
            free += last - first + 1
        else:
            shifts.append(0)
            staying.insert(before, (first, last))
    return shifts


def joined(pieces: Sequence[Piece]) -> tuple[Provenance, list[int]]:
    """The provenance of all the pieces together, and what is added to each one's event numbers."""
    origins = [piece.provenance.origin for piece in pieces]
    groups: dict[str, list[Piece]] = defaultdict(list)
    for origin, piece in zip(origins, pieces, strict=True):
        groups[origin].append(piece.by_decays())
    runs_of, spans = {}, []
    for origin, own in groups.items():
        _require_distinct(own)
        runs = _runs_of(own)
        if len(groups) > 1:
            runs = [run.model_copy(update={"name": run.name or Path(own[0].name).name}) for run in runs]
            aliases = {"aliases": tuple(sorted(own[0].provenance.origins - {origin}))}
            runs = [run.model_copy(update=aliases) if run.origin == origin else run for run in runs]
        ends = [end for piece in own for end in (piece.first, piece.last)]
        ends += [end for run in runs for end in (run.first_event, run.last_event)]
        runs_of[origin] = runs
        spans.append((min(ends), max(ends)))
    shift_of = dict(zip(groups, _shifts(spans), strict=True))
    every = [run.moved(shift_of[origin]) for origin, runs in runs_of.items() for run in runs]
    _require_each_once(every)

    conditions, shares = [piece.provenance.conditions for piece in pieces], shares_for(len(every))
    every = [added([run], shares) if run.stretches else run for run in sorted(every, key=attrgetter("first_event"))]
    kept = {one.kept_before for one in conditions}
    together = conditions[0].changed(
        runs=tuple(every),
        source_assumed=any(one.source_assumed for one in conditions),
        clocks_moved=any(one.clocks_moved for one in conditions),
        kept_before=kept.pop() if len(kept) == 1 else None,
    )
    unmeasured = tuple(dict.fromkeys(name for piece in pieces for name in piece.provenance.unmeasured))
    whole = pieces[0].provenance.model_copy(update={"conditions": together, "unmeasured": unmeasured})
    return whole, [shift_of[origin] for origin in origins]
