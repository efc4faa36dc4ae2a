"""True annihilation points, joined to the events by number or by time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from psloc.core.columns import TRUE_POSITION, numbers, with_columns
from psloc.core.errors import InputError
from psloc.ingest.formats.base import Block, Opened
from psloc.ingest.roles import Role, assign, named_like, split_spec
from psloc.ingest.tables.clocks import picoseconds
from psloc.ingest.tables.numbering import Group, Numbering, grouped
from psloc.ingest.tables.table import TRUTH
from psloc.ingest.tally import Tally

MAX_ROWS = 50_000_000
NEAR_PS = 50_000
FILES_COLLIDE = "the files' event numbers collide, so give one --truth for each file, in the same order"
_AXES = TRUTH[:3]


def in_mm(block: Block, roles: Mapping[str, Role]) -> Block:
    return block | {axis: block[axis] * roles[axis].factor for axis in _AXES}


def truth_blocks(file: Opened, specs: Mapping[str, str], key: str, origin_ns: float = 0) -> Iterator[Block]:
    """A table's true points in mm. `key` is event or time, and the blocks have that, or the time in ps, as `key`."""
    name, keys = str(file.path), ("event", "run", "thread") if key == "event" else ("time",)
    # Of several tables, it is the one with the true x.
    column = split_spec("true_x", specs.get("true_x", ""))[0].lower()
    having = (
        sheet
        for sheet in file.sheets.values()
        if column in map(str.lower, sheet.columns) or named_like("true_x", sheet.columns)
    )
    sheet = next(having, next(iter(file.sheets.values())))
    # The options name the columns of the hits too, which a truth table may call otherwise or lack.
    has = {other.lower() for other in sheet.columns}
    own = {role: spec for role, spec in specs.items() if role in TRUTH or split_spec(role, spec)[0].lower() in has}
    roles = assign(sheet, own, (*keys, *TRUTH), name)
    if missing := [role for role in (key, *_AXES) if role not in roles]:
        raise InputError(f"{name} has no column for {missing[0]}: name it with --column {missing[0]}=NAME")
    for stored in sheet.blocks(list(dict.fromkeys(role.column for role in roles.values())), Tally()):
        block = {role: stored[column] for role, (column, _) in roles.items()}
        for role in set(keys) & set(block):
            if not np.isfinite(block[role]).all():
                raise InputError(f"{name}: the column {roles[role].column} has an empty cell")
        if len(values := block[key]):
            found = values.astype(np.int64) if key == "event" else picoseconds(values, roles[key].factor, origin_ns)
            yield in_mm(block, roles) | {"key": found}


class _Index:
    """The new numbers of the events of some groups, by the run and thread, as far as a truth table states those."""

    def __init__(self, numbering: Numbering, groups: Sequence[Group], stated: Sequence[str]) -> None:
        alike = defaultdict(list)
        for group in groups:
            alike[tuple(getattr(group, role) for role in stated)].append(group)
        self.keys = {}
        for name, members in alike.items():
            old = np.concatenate([numbering.numbers[group] for group in members])
            new = np.concatenate([numbering.numbers[group] + numbering.shifts[group] for group in members])
            order = np.argsort(old, kind="stable")
            if (np.diff(old[order]) == 0).any():
                if len({group.file for group in members}) > 1:
                    raise InputError(FILES_COLLIDE)
                raise InputError(
                    "several runs or threads have the same event numbers, and the truth does not say which it is for: "
                    "give it their run or thread column, or give one --truth for each run, in the same order"
                )
            if len(old):
                self.keys[name] = old[order], new[order]
        self.stated = stated

    def renumbered(self, block: Block) -> Block:
        """The rows of the events that have hits."""
        names, which = grouped(block, self.stated)
        order = np.argsort(which, kind="stable")
        key, found = block["key"].copy(), np.zeros(len(which), bool)
        pieces = np.split(order, np.searchsorted(which[order], range(1, len(names))))
        for name, rows in zip(names or [()], pieces, strict=True):
            if name in self.keys:
                old, new = self.keys[name]
                place = np.searchsorted(old, key[rows]).clip(max=len(old) - 1)
                found[rows], key[rows] = old[place] == key[rows], new[place]
        return {role: values[found] for role, values in (block | {"key": key}).items()}


def renumbered(
    tables: Sequence[Iterable[Block]], numbering: Numbering, files: int, known: Sequence[str]
) -> Iterator[Block]:
    """Truth tables for each file, for each run, or for all. `known` has those of run and thread that the hits have."""
    of_file, of_run = defaultdict(list), defaultdict(list)
    for group in numbering.numbers:
        of_file[group.file].append(group)
        of_run[group.file, group.run, group.part].append(group)
    runs, everything = [of_run[run] for run in sorted(of_run)], list(numbering.numbers)
    shared: dict[tuple[str, ...], _Index] = {}
    for place, blocks in enumerate(tables):
        index = None
        for block in blocks:
            if index is None:
                stated = tuple(role for role in known if role in block)
                if len(tables) == files and len(of_file) > 1 and any(numbering.shifts.values()):
                    index = _Index(numbering, of_file[place], stated)
                elif len(tables) == len(runs) > 1 and "run" not in stated and any(numbering.shifts.values()):
                    index = _Index(numbering, runs[place], stated)
                else:
                    index = shared[stated] = shared.get(stated) or _Index(numbering, everything, stated)
            yield index.renumbered(block)


class Truth:
    """From blocks of true points with a `key`, which is an event number or, with `by_time`, a time in ps."""

    def __init__(self, blocks: Iterable[Block], by_time: bool, tally: Tally) -> None:
        self.by_time, self.tally = by_time, tally
        parts, count = [], 0
        for block in blocks:
            keys, point = block["key"], np.array([block[axis] for axis in _AXES], np.float32)
            photons = block.get("true_photons", np.full(len(keys), np.nan))
            # A table of hits repeats each event's truth in all its rows.
            new = np.ones(len(keys), bool)
            new[1:] = (np.diff(keys) != 0) | np.diff(point.view(np.int32)).any(axis=0)
            parts.append((keys[new], point[:, new], np.nan_to_num(photons[new], nan=-1).astype(np.int8)))
            if (count := count + int(new.sum())) > MAX_ROWS:
                raise InputError(f"the truth has over {MAX_ROWS:,} events, which is the limit for a truth table")
        if not count:
            raise InputError("the truth table has no rows with true_x, true_y and true_z for these events")
        self.keys, self.points, self.photons = (np.concatenate(some, axis=-1) for some in zip(*parts, strict=True))
        self.order = np.argsort(self.keys, kind="stable")
        self.keys = self.keys[self.order]
        again = np.flatnonzero(np.diff(self.keys) == 0)
        first, second = (np.nan_to_num(self.points[:, self.order[again + step]]) for step in (0, 1))
        if not by_time and (twice := again[(first != second).any(axis=0)]).size:
            raise InputError(f"the truth has two positions for event {self.keys[twice[0]]}")

    def added_to(self, events: pa.RecordBatch) -> pa.RecordBatch:
        wanted, near = (numbers(events["time_ps"]), NEAR_PS) if self.by_time else (numbers(events["event"]), 0)
        after = np.searchsorted(self.keys, wanted).clip(max=len(self.keys) - 1)
        place = after - (abs(self.keys[after - 1] - wanted) < abs(self.keys[after] - wanted))
        unknown, row = abs(self.keys[place] - wanted) > near, self.order[place]
        self.tally.figures["events_without_truth"] += int(unknown.sum())
        points = zip(TRUE_POSITION, self.points[:, row], strict=True)
        columns = {name: pa.array(values, mask=unknown | np.isnan(values)) for name, values in points}
        columns["true_photons"] = pa.array(self.photons[row], mask=unknown | (self.photons[row] < 0))
        return with_columns(events, columns)
