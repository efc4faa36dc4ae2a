"""Keeps event numbers apart where files, runs or threads use the same ones."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats.base import Block
from psloc.ingest.tables import restarts
from psloc.ingest.tables.table import NUMBERING, Table
from psloc.ingest.tally import Tally
from psloc.setup.detector import Detector

Name = TypeVar("Name")

# A float32 holds every whole number up to 2²⁴, and only even ones above. C++ prints a double with six digits.
_ROUNDED = ((2**24, 2, "float32"), (10**6, 10, "six printed digits"))
# So many numbers are not all multiples by chance.
_LEAST_MULTIPLES = 30
# Nor are so many missing from two runs alike.
_LEAST_GAPS = 10


def distinct(numbers: np.ndarray) -> np.ndarray:
    """Sorted. Asked for counts, NumPy sorts, which on nearly ordered numbers is many times faster than its hashing."""
    return np.unique(numbers, return_counts=True)[0]


def offsets(numbers: Mapping[Name, np.ndarray], tally: Tally) -> dict[Name, int]:
    """What to add to each group's sorted numbers: 0, or for one that collides enough to put it after all the others."""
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


class Group(NamedTuple):
    """Rows among which an event number means one event. `part` counts the times that a table started again."""

    file: int
    run: int
    thread: int
    part: int


_WITHIN_A_FILE = Group._fields[1:]


def _require_exact(table: Table, kind: np.dtype, numbers: np.ndarray) -> None:
    """Event numbers that were kept as floats may have been rounded, which would merge decays."""
    for limit, step, cause in _ROUNDED if kind.kind == "f" else ():
        large, small = numbers[numbers > limit], numbers[numbers <= limit]
        all_multiples = len(large) >= _LEAST_MULTIPLES and not (large % step).any()
        if (all_multiples and (step == 2 or (small % step).any())) or (kind.itemsize < 8 and step == 2 and len(large)):
            raise InputError(
                f"{table.name}: the event numbers above {limit:,} have been rounded, as by {cause}, so different "
                f"decays share one. Save {table.roles['event'].column} as integers"
            )


class Numbering:
    """The event numbers of tables of hits. With `same_run`, equal numbers in different files are one event."""

    def __init__(self, tables: Sequence[Table], detector: Detector, same_run: bool, tally: Tally) -> None:
        # Rows that are coincidences are never parts of one event.
        self.owner = {t: n if t.is_paired else 0 if same_run else t.index for n, t in enumerate(tables)}
        # For the tables that hold several runs with no run number, the fall in the numbers that begins a run.
        self.least_fall: dict[Table, int] = {}
        seen: dict[Group, list[np.ndarray]] = defaultdict(list)
        for _, of_a_file in groupby(tables, lambda table: table.index):
            for found in self._of_a_file(list(of_a_file), detector, same_run, tally):
                for group, numbers in found.items():
                    seen[group].append(numbers)
        self.numbers = {group: distinct(np.concatenate(parts)) for group, parts in seen.items()}
        self.shifts = offsets(self.numbers, tally)

    def has_twins(self) -> bool:
        """Whether two groups lack just the same event numbers, as independent runs never do."""
        gapped = [
            hash(own.tobytes()) for own in self.numbers.values() if len(own) and np.ptp(own) >= len(own) + _LEAST_GAPS
        ]
        return len(set(gapped)) < len(gapped)

    def _of_a_file(
        self, tables: Sequence[Table], detector: Detector, same_run: bool, tally: Tally
    ) -> list[dict[Group, np.ndarray]]:
        found, recurring = zip(*map(self._survey, tables), strict=True)
        groups = [numbers for one in found for numbers in one.values() if len(numbers)]
        if not any(recurring) or (same_run and not tables[0].file.separate_runs):
            return list(found)
        span = int(max(numbers[-1] for numbers in groups)) - int(min(numbers[0] for numbers in groups))
        doubtful = (table for table, recurs in zip(tables, recurring, strict=True) if recurs)
        events = sum(map(len, groups))
        if not (tables[0].file.separate_runs or any(restarts.are_runs(t, detector, span, events) for t in doubtful)):
            return list(found)
        self.least_fall |= dict.fromkeys(tables, restarts.least_fall(span))
        by_part = [self._survey(table)[0] for table in tables]
        if len({max(group.part for group in one) for one in by_part if one}) > 1:
            raise InputError(f"{tables[0].file.path} has several runs, which can't be matched up: save the run number")
        tally.note("Where the event numbers start again, another run is taken to begin.")
        return by_part

    def _survey(self, table: Table) -> tuple[dict[Group, np.ndarray], bool]:
        """Each group's numbers, and whether they start again within a group."""
        if table.row_is_event:
            return {Group(self.owner[table], 0, 0, 0): np.arange(table.sheet.rows())}, False
        seen: dict[Group, list[np.ndarray]] = defaultdict(list)
        changes, falls, kind = 0, 0, np.dtype(int)
        for block, step in restarts.steps(self._blocks(table, NUMBERING, Tally())):
            names, which = grouped(block, _WITHIN_A_FILE)
            rows = np.flatnonzero(restarts.has_event(block))
            rows = rows[np.argsort(which[rows], kind="stable")]
            pieces = np.split(block["event"][rows].astype(np.int64), np.searchsorted(which[rows], range(1, len(names))))
            for name, numbers in zip(names, pieces, strict=True):
                seen[Group(self.owner[table], *name)].append(distinct(numbers))
            # Where another run or thread begins, the numbers are expected to fall.
            same = np.diff(which, prepend=which[0]) == 0
            changes, falls = changes + int(np.count_nonzero(step)), falls + int(np.count_nonzero(step[same] < 0))
            kind = block["event"].dtype if block["event"].dtype.kind == "f" else kind
        found = {group: distinct(np.concatenate(parts)) for group, parts in seen.items()}
        for numbers in found.values():
            _require_exact(table, kind, numbers)
        recurrences = changes + 1 - sum(map(len, found.values()))
        if table.file.separate_runs:
            return found, bool(falls and recurrences > 0)
        return found, bool(falls) and restarts.starts_again(recurrences, falls)

    def _blocks(self, table: Table, roles: Sequence[str], tally: Tally) -> Iterator[Block]:
        blocks = table.blocks(roles, tally)
        return restarts.with_parts(blocks, self.least_fall[table]) if table in self.least_fall else blocks

    def blocks(self, table: Table, roles: Sequence[str], tally: Tally) -> Iterator[Block]:
        """The table's blocks, with each row's new number as `key`."""
        for block in self._blocks(table, (*NUMBERING, *roles), tally):
            names, which = grouped({"event": block["event"]} if table.row_is_event else block, _WITHIN_A_FILE)
            shifts = np.array([self.shifts.get(Group(self.owner[table], *name), 0) for name in names])
            yield block | {"key": block["event"].astype(np.int64) + shifts[which]}
