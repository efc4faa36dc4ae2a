"""Keeps event numbers apart where files, runs or threads use the same ones, or where a table's start again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress, groupby
from typing import NamedTuple, TypeVar

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats.base import Block, rows_where
from psloc.ingest.formats.detect import SEPARATE_RUNS
from psloc.ingest.job import ImportJob
from psloc.ingest.physical import longest_delay_ns
from psloc.ingest.roles import HIT_ROLES, NUMBERING
from psloc.ingest.tables.table import HitTable, has_event
from psloc.ingest.tally import Tally
from psloc.setup.detector import Detector

Name = TypeVar("Name")

# A float32 holds every whole number up to 2²⁴, and only even ones above. C++ prints a double with six digits.
_FLOAT32_EXACT, _PRINTED_EXACT = 2**24, 10**6
# So many event numbers are not all multiples of 2 or 10 by chance, nor are so many missing from two runs alike.
_LEAST_MULTIPLES, _LEAST_GAPS = 30, 10
# In a table that is sorted by time, a late photon comes at most so many events after its own.
LONGEST_LAG = 100
# About so many events are sampled.
SAMPLE_EVENTS = 20_000
# The parts are other runs if at least this share of the recurring event numbers have another time or film energy.
APART = 0.1


def distinct(numbers: np.ndarray) -> np.ndarray:
    """Sorted. Asked for counts, NumPy sorts, which on nearly ordered numbers is many times faster than its hashing."""
    return np.unique(numbers, return_counts=True)[0]


def offsets(numbers: Mapping[Name, np.ndarray], tally: Tally) -> dict[Name, int]:
    """What to add to each group's sorted numbers. A group that collides with an earlier one goes after all others."""
    found = dict.fromkeys(numbers, 0)
    filled = {name: group for name, group in numbers.items() if len(group)}
    if len(filled) < 2:
        return found
    used = distinct(np.concatenate(list(filled.values())))
    taken, free = np.zeros(len(used), bool), int(used[-1]) + 1
    for name, group in filled.items():
        places = np.searchsorted(used, group)
        if taken[places].any():
            found[name] = free - int(group[0])
            free += int(group[-1]) - int(group[0]) + 1
            tally.figures["events_renumbered"] += len(group)
        else:
            taken[places] = True
    if free >= 2**63:
        raise InputError("the event numbers are too large to be moved apart: count them from 0")
    return found


def grouped(block: Block, roles: Sequence[str]) -> tuple[list[tuple[int, ...]], np.ndarray]:
    """The combinations of these columns' values, with 0 for a column that is absent, and each row's among them."""
    which, first = np.zeros(len(next(iter(block.values()))), np.int64), np.zeros(1, int)
    for values in (block[role] for role in roles if role in block):
        if values.min() != values.max():
            own = np.unique(values, return_inverse=True)[1]
            _, first, which = np.unique(which * len(own) + own, return_index=True, return_inverse=True)
    columns = [block[role][first].astype(np.int64).tolist() if role in block else [0] * len(first) for role in roles]
    return list(zip(*columns, strict=True)) or [()], which


def rows_of_groups(names: Sequence[Name], which: np.ndarray) -> Iterator[tuple[Name, np.ndarray]]:
    """From what `grouped` gives: each combination, with its rows in order."""
    order = np.argsort(which, kind="stable")
    return zip(names, np.split(order, np.searchsorted(which[order], range(1, len(names)))), strict=True)


class Group(NamedTuple):
    """Rows among which an event number means one event. `part` counts the times that a table started again."""

    file: int
    run: int
    thread: int
    part: int


_WITHIN_A_FILE = Group._fields[1:]


def _united(parts: Iterable[tuple[Group, np.ndarray]]) -> dict[Group, np.ndarray]:
    """Each group's distinct numbers, from those of its parts."""
    seen = defaultdict(list)
    for group, numbers in parts:
        seen[group].append(numbers)
    return {group: distinct(np.concatenate(own)) if len(own) > 1 else own[0] for group, own in seen.items()}


def _require_exact(table: HitTable, kind: np.dtype, numbers: np.ndarray) -> None:
    """Event numbers that were kept as floats may have been rounded, which would merge decays."""

    def all_multiples(limit: int, step: int) -> bool:
        large = numbers[numbers > limit]
        return len(large) >= _LEAST_MULTIPLES and not (large % step).any()

    if all_multiples(_FLOAT32_EXACT, 2) or (kind.itemsize < 8 and (numbers > _FLOAT32_EXACT).any()):
        limit, cause = _FLOAT32_EXACT, "float32"
    elif all_multiples(_PRINTED_EXACT, 10) and (numbers[numbers <= _PRINTED_EXACT] % 10).any():
        limit, cause = _PRINTED_EXACT, "six printed digits"
    else:
        return
    raise InputError(
        f"{table.name}: the event numbers above {limit:,} have been rounded, as by {cause}, so different "
        f"decays share one. Save {table.roles['event'].column} as integers"
    )


def _with_parts(blocks: Iterable[Block], least_fall: int) -> Iterator[Block]:
    """Adds each row's `step` in event number. With a `least_fall`, `part` counts the falls by that or more."""
    last, part = np.empty(0, np.int64), 0
    for block in blocks:
        numbered, step = has_event(block), np.zeros(len(block["event"]), np.int64)
        event = block["event"][numbered].astype(np.int64)
        if len(event):
            step[numbered], last = np.diff(event, prepend=last if len(last) else event[:1]), event[-1:]
        if least_fall:
            block["part"] = part + np.cumsum(step <= -least_fall)
            part = block["part"][-1]
        yield block | {"step": step}


def _sample(table: HitTable, least_fall: int, events: int) -> Block:
    """For a sample of the event numbers, the rows in crystals, in the file's order."""
    # An odd step, so that the sample is not empty where all the numbers are odd.
    found, every = [], events // SAMPLE_EVENTS | 1
    for block in _with_parts(table.blocks(HIT_ROLES, Tally()), least_fall):
        crystal, zero = table.crystals(block), np.zeros(len(block["event"]))
        time = sum((table.scaled(block, role) for role in ("time", "event_time") if role in block), zero)
        columns = {role: block.get(role, zero) for role in (*NUMBERING, "part", "energy", "trigger")}
        chosen = has_event(block) & (crystal >= 0) & (block["event"] % every == 0)
        found.append(rows_where(columns | {"crystal": crystal, "time": time}, chosen))
    return {role: np.concatenate([block[role] for block in found]) for role in found[0]}


def _are_runs(table: HitTable, detector: Detector, least_fall: int, events: int) -> bool:
    """Whether the parts of a table that starts again are other runs. It is an error if nothing tells."""
    rows = _sample(table, least_fall, events)
    next_part, next_crystal = np.diff(rows["part"]) > 0, np.diff(rows["crystal"])
    if next_part.sum() > 1 and (next_crystal >= 0).all() and (next_crystal[next_part] > 0).all():
        return False  # It is sorted by crystal.
    # How the first row of an event number in a part differs from that in the part before.
    keys = np.column_stack([rows[role].astype(np.int64) for role in (*NUMBERING, "part")])
    keys, first = np.unique(keys, axis=0, return_index=True)
    recurs = ~np.diff(keys[:, :-1], axis=0).any(axis=1)
    if not recurs.any():
        return False  # The film's rows and the crystals' are listed one after the other.
    change = {role: abs(np.diff(values[first].astype(float)))[recurs] for role, values in rows.items()}
    longest = longest_delay_ns(detector)
    if ((change["time"] > longest) | (change["trigger"] > 0)).mean() >= APART:
        return True
    is_copy = not (change["crystal"].any() or change["energy"].any())
    if np.ptp(rows["time"]) > longest and not is_copy:
        return False  # The times are on a clock, by which the parts agree.
    raise InputError(
        f"{table.name}: its event numbers start again, and neither a run number nor the times tell why. If it is "
        f"several runs or tables pasted together, give --layout {SEPARATE_RUNS}. If the later rows are more hits of "
        "the same events, give --same-run"
    )


class Numbering:
    """`numbers` has each group's own event numbers, and `shifts` what is added to them."""

    def __init__(self, tables: Sequence[HitTable], job: ImportJob) -> None:
        self.job = job
        # With `same_run` all files count as one. Coincidences are never parts of one event, so their tables stay apart.
        self.file_of = {table: 0 if job.options.same_run else table.file_index for table in tables}
        self.file_of |= {table: place for place, table in enumerate(tables) if table.is_paired}
        # For the tables that hold several runs with no run number, the fall in the numbers that begins a run.
        self.least_fall: dict[HitTable, int] = {}
        by_file = [self._of_a_file(list(own)) for _, own in groupby(tables, lambda table: table.file_index)]
        self.numbers = _united(pair for of_a_file in by_file for found in of_a_file for pair in found.items())
        self.shifts = offsets(self.numbers, job.tally)
        self.is_renumbered = any(self.shifts.values())

    def has_twins(self) -> bool:
        """Whether two groups lack just the same event numbers, as independent runs never do."""
        gapped = [
            hash(own.tobytes()) for own in self.numbers.values() if len(own) and np.ptp(own) >= len(own) + _LEAST_GAPS
        ]
        return len(set(gapped)) < len(gapped)

    def _of_a_file(self, tables: Sequence[HitTable]) -> Sequence[dict[Group, np.ndarray]]:
        """Each table's groups. Where the numbers start again because another run begins, that is another group."""
        found, recurring = zip(*map(self._survey, tables), strict=True)
        options = self.job.options
        if not any(recurring) or (options.same_run and not options.separate_runs):
            return found
        groups = [numbers for one in found for numbers in one.values() if len(numbers)]
        span = int(max(numbers[-1] for numbers in groups)) - int(min(numbers[0] for numbers in groups))
        least_fall, events = min(max(span // 2, 1), LONGEST_LAG), sum(map(len, groups))
        are_runs = (_are_runs(table, self.job.detector, least_fall, events) for table in compress(tables, recurring))
        if not (options.separate_runs or any(are_runs)):
            return found
        self.least_fall |= dict.fromkeys(tables, least_fall)
        by_part = [self._survey(table)[0] for table in tables]
        if len({max(group.part for group in one) for one in by_part if one}) > 1:
            raise InputError(f"{tables[0].file.path} has several runs, which can't be matched up: save the run number")
        self.job.tally.note("Where the event numbers start again, another run is taken to begin.")
        return by_part

    def _survey(self, table: HitTable) -> tuple[dict[Group, np.ndarray], bool]:
        """Each group's numbers, and whether they start again within a group."""
        if table.row_is_event:
            return {Group(self.file_of[table], 0, 0, 0): np.arange(table.sheet.rows())}, False
        parts, changes, falls, kind = [], 0, 0, np.dtype(int)
        for block in _with_parts(table.blocks(NUMBERING, Tally()), self.least_fall.get(table, 0)):
            names, which = grouped(block, _WITHIN_A_FILE)
            numbered, step = has_event(block), block["step"]
            event = block["event"][numbered].astype(np.int64)
            for name, rows in rows_of_groups(names, which[numbered]):
                parts.append((Group(self.file_of[table], *name), distinct(event[rows])))
            # Where another run or thread begins, the numbers are expected to fall.
            falls += int(np.count_nonzero((step < 0) & (np.diff(which, prepend=which[0]) == 0)))
            changes += int(np.count_nonzero(step))
            kind = block["event"].dtype if block["event"].dtype.kind == "f" else kind
        found = _united(parts)
        if kind.kind == "f":
            for numbers in found.values():
                _require_exact(table, kind, numbers)
        recurrences = changes + 1 - sum(map(len, found.values()))
        # Another run's numbers recur in long rising stretches. In shuffled rows, at most two recur for each fall.
        least = 1 if self.job.options.separate_runs else 3 * falls - 1
        return found, falls > 0 and recurrences >= least

    def blocks(self, table: HitTable, roles: Sequence[str], tally: Tally) -> Iterator[Block]:
        """The table's blocks, with each row's new number as `key`."""
        blocks = table.blocks((*NUMBERING, *roles), tally)
        for block in _with_parts(blocks, self.least_fall[table]) if table in self.least_fall else blocks:
            names, which = grouped({"event": block["event"]} if table.row_is_event else block, _WITHIN_A_FILE)
            shifts = np.array([self.shifts.get(Group(self.file_of[table], *name), 0) for name in names])
            yield block | {"key": block["event"].astype(np.int64) + shifts[which]}
