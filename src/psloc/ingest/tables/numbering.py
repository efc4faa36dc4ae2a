"""Keeps event numbers apart where files, runs or threads use the same ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats.base import Block
from psloc.ingest.job import ImportJob
from psloc.ingest.roles import NUMBERING
from psloc.ingest.tables import restarts
from psloc.ingest.tables.table import HitTable, has_event
from psloc.ingest.tally import Tally

Name = TypeVar("Name")

# A float32 holds every whole number up to 2²⁴, and only even ones above. C++ prints a double with six digits.
_FLOAT32_EXACT, _PRINTED_EXACT = 2**24, 10**6
# So many event numbers are not all multiples of 2 or 10 by chance, nor are so many missing from two runs alike.
_LEAST_MULTIPLES, _LEAST_GAPS = 30, 10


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
    return list(zip(*columns, strict=True)), which


def rows_of_groups(block: Block, roles: Sequence[str]) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """Each of those combinations, with its rows in order."""
    names, which = grouped(block, roles)
    order = np.argsort(which, kind="stable")
    return zip(names or [()], np.split(order, np.searchsorted(which[order], range(1, len(names)))), strict=True)


class Group(NamedTuple):
    """Rows among which an event number means one event. `part` counts the times that a table started again."""

    file: int
    run: int
    thread: int
    part: int


_WITHIN_A_FILE = Group._fields[1:]


def _united(parts: Iterable[tuple[Group, np.ndarray]]) -> dict[Group, np.ndarray]:
    """Each group's distinct numbers."""
    seen = defaultdict(list)
    for group, numbers in parts:
        seen[group].append(numbers)
    return {group: distinct(np.concatenate(own)) for group, own in seen.items()}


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


class Numbering:
    """The event numbers of tables of hits: `numbers` has each group's own, and `shifts` what is added to them."""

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
        doubtful = (table for table, recurs in zip(tables, recurring, strict=True) if recurs)
        events = sum(map(len, groups))
        if not (options.separate_runs or any(restarts.are_runs(t, self.job.detector, span, events) for t in doubtful)):
            return found
        self.least_fall |= dict.fromkeys(tables, restarts.least_fall(span))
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
        for block, step in restarts.steps(self._blocks(table, NUMBERING, Tally())):
            numbered, begins_group = has_event(block), np.zeros(len(step), bool)
            for name, rows in rows_of_groups(block, _WITHIN_A_FILE):
                numbers = block["event"][rows[numbered[rows]]].astype(np.int64)
                parts.append((Group(self.file_of[table], *name), distinct(numbers)))
                begins_group[rows] = np.diff(rows, prepend=-1) > 1
            # Where another run or thread begins, the numbers are expected to fall.
            falls += int(np.count_nonzero((step < 0) & ~begins_group))
            changes += int(np.count_nonzero(step))
            kind = block["event"].dtype if block["event"].dtype.kind == "f" else kind
        found = _united(parts)
        if kind.kind == "f":
            for numbers in found.values():
                _require_exact(table, kind, numbers)
        recurrences = changes + 1 - sum(map(len, found.values()))
        if self.job.options.separate_runs:
            return found, bool(falls and recurrences > 0)
        return found, bool(falls) and restarts.starts_again(recurrences, falls)

    def _blocks(self, table: HitTable, roles: Sequence[str], tally: Tally) -> Iterator[Block]:
        blocks = table.blocks(roles, tally)
        return restarts.with_parts(blocks, self.least_fall[table]) if table in self.least_fall else blocks

    def blocks(self, table: HitTable, roles: Sequence[str], tally: Tally) -> Iterator[Block]:
        """The table's blocks, with each row's new number as `key`."""
        for block in self._blocks(table, (*NUMBERING, *roles), tally):
            names, which = grouped({"event": block["event"]} if table.row_is_event else block, _WITHIN_A_FILE)
            shifts = np.array([self.shifts.get(Group(self.file_of[table], *name), 0) for name in names])
            yield block | {"key": block["event"].astype(np.int64) + shifts[which]}
