"""True annihilation points, joined to the events by number or by time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from psloc.core.columns import TRUE_POSITION, numbers, with_columns
from psloc.core.errors import InputError
from psloc.ingest.formats.base import Block, Opened, in_any_case, rows_where
from psloc.ingest.formats.detect import open_files
from psloc.ingest.job import ImportJob
from psloc.ingest.roles import NUMBERING, TRUE_PLACE, TRUTH_ROLES, Role, assign, named_like, split_spec
from psloc.ingest.tables.clocks import picoseconds
from psloc.ingest.tables.hit_tables import HitTables
from psloc.ingest.tables.numbering import Group, Numbering, grouped, rows_of_groups
from psloc.ingest.tables.table import has_event
from psloc.ingest.tally import Tally

Events = Iterator[pa.RecordBatch]
# For each run and thread: its events' numbers in the files, sorted, and the new ones.
OldAndNew = dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]]

# The truth is held in memory.
MAX_ROWS = 50_000_000
# An event takes the nearest truth in time, if that is within the shortest default window.
NEAR_PS = 50_000
_FILES_COLLIDE = "the files' event numbers collide, so give one --truth for each file, in the same order"


def _in_mm(block: Block, roles: Mapping[str, Role]) -> Block:
    return block | {axis: block[axis] * roles[axis].factor for axis in TRUE_PLACE}


def _blocks(file: Opened, job: ImportJob, key: str, origin_ns: float = 0) -> Iterator[Block]:
    """A table's true points in mm. `key` is event or time, and the blocks have that, or the time in ps, as `key`."""
    name, keys, sheets = str(file.path), NUMBERING if key == "event" else ("time",), list(file.sheets.values())
    # Of several tables, it is the one with the true x.
    true_x = split_spec("true_x", job.options.specs.get("true_x", ""))[:1]
    having = (one for one in sheets if in_any_case(one.columns, true_x) or named_like("true_x", one.columns))
    sheet = next(having, sheets[0])
    # The options name the columns of the hits too, which a truth table may call otherwise or lack.
    own = {
        role: spec
        for role, spec in job.options.specs.items()
        if role in TRUTH_ROLES or in_any_case(sheet.columns, split_spec(role, spec)[:1])
    }
    roles = assign(sheet, own, (*keys, *TRUTH_ROLES), name)
    if missing := [role for role in (key, *TRUE_PLACE) if role not in roles]:
        raise InputError(f"{name} has no column for {missing[0]}: name it with --column {missing[0]}=NAME")
    for stored in sheet.blocks(list(dict.fromkeys(role.column for role in roles.values())), Tally()):
        block = {role: stored[column] for role, (column, _) in roles.items()}
        for role in set(keys) & set(block):
            if not np.isfinite(block[role]).all():
                raise InputError(f"{name}: the column {roles[role].column} has an empty cell")
        if len(values := block[key]):
            found = values.astype(np.int64) if key == "event" else picoseconds(values, roles[key].factor, origin_ns)
            yield _in_mm(block, roles) | {"key": found}


def _among_hits(hits: HitTables, numbering: Numbering) -> Iterator[Block]:
    for table in hits.tables:
        for block in numbering.blocks(table, ("energy", *TRUTH_ROLES) if table.row_is_event else TRUTH_ROLES, Tally()):
            yield _in_mm(rows_where(block, has_event(block)), table.roles)


def _old_and_new(numbering: Numbering, groups: Sequence[Group], stated: Sequence[str]) -> OldAndNew:
    """Runs and threads are told apart only as far as a truth table has `stated` them."""
    alike, found = defaultdict(list), {}
    for group in groups:
        alike[tuple(getattr(group, role) for role in stated)].append(group)
    for name, members in alike.items():
        old = np.concatenate([numbering.numbers[group] for group in members])
        new = np.concatenate([numbering.numbers[group] + numbering.shifts[group] for group in members])
        order = np.argsort(old, kind="stable")
        if (np.diff(old[order]) == 0).any():
            if len({group.file for group in members}) > 1:
                raise InputError(_FILES_COLLIDE)
            raise InputError(
                "several runs or threads have the same event numbers, and the truth does not say which it is for: "
                "give it their run or thread column, or give one --truth for each run, in the same order"
            )
        if len(old):
            found[name] = old[order], new[order]
    return found


def _renumbered(files: Sequence[Opened], hits: HitTables, numbering: Numbering) -> Iterator[Block]:
    """The rows of events that have hits. There may be a table for each file, for each run, or any number for all."""
    of_file, of_run = defaultdict(list), defaultdict(list)
    for group in numbering.numbers:
        of_file[group.file].append(group)
        of_run[group.file, group.run, group.part].append(group)
    every_group, runs = list(numbering.numbers), sorted(of_run)
    known = [] if hits.tables[0].row_is_event else [role for role in ("run", "thread") if role in hits.roles]
    old_and_new = lru_cache(maxsize=1)(partial(_old_and_new, numbering))
    for index, file in enumerate(files):
        for block in _blocks(file, hits.job, "event"):
            groups, stated = every_group, tuple(role for role in known if role in block)
            if numbering.is_renumbered and len(files) == len(hits.job.files) and len(of_file) > 1:
                groups = of_file[index]
            elif numbering.is_renumbered and len(files) == len(of_run) > 1 and "run" not in stated:
                groups = of_run[runs[index]]
            key, found, lookup = block["key"], np.zeros(len(block["key"]), bool), old_and_new(tuple(groups), stated)
            for name, rows in rows_of_groups(*grouped(block, stated)):
                if name in lookup:
                    old, new = lookup[name]
                    place = np.searchsorted(old, key[rows]).clip(max=len(old) - 1)
                    found[rows], key[rows] = old[place] == key[rows], new[place]
            yield rows_where(block, found)


def _gathered(blocks: Iterable[Block]) -> list[np.ndarray]:
    """The keys, the points, and the numbers of photons with −1 for unknown."""
    parts, count = [], 0
    for block in blocks:
        keys, point = block["key"], np.array([block[axis] for axis in TRUE_PLACE], np.float32)
        photons = block.get("true_photons", np.full(len(keys), np.nan))
        # A table of hits repeats each event's truth in all its rows.
        new = np.ones(len(keys), bool)
        new[1:] = (np.diff(keys) != 0) | np.diff(point.view(np.int32)).any(axis=0)
        parts.append((keys[new], point[:, new], np.nan_to_num(photons[new], nan=-1).astype(np.int8)))
        if (count := count + int(new.sum())) > MAX_ROWS:
            raise InputError(f"the truth has over {MAX_ROWS:,} events, which is the limit for a truth table")
    if not count:
        raise InputError("the truth table has no rows with true_x, true_y and true_z for these events")
    return [np.concatenate(some, axis=-1) for some in zip(*parts, strict=True)]


def _joined(events: Events, blocks: Iterable[Block], tally: Tally, by_time: bool = False) -> Events:
    """The blocks' `key` is an event number or, with `by_time`, a time in ps."""
    keys, points, photons = _gathered(blocks)
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    again = np.flatnonzero(np.diff(keys) == 0)
    first, second = (np.nan_to_num(points[:, order[again + step]]) for step in (0, 1))
    if not by_time and (twice := again[(first != second).any(axis=0)]).size:
        raise InputError(f"the truth has two positions for event {keys[twice[0]]}")
    for chunk in events:
        wanted, near = (numbers(chunk["time_ps"]), NEAR_PS) if by_time else (numbers(chunk["event"]), 0)
        after = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        place = after - (abs(keys[after - 1] - wanted) < abs(keys[after] - wanted))
        unknown, row = abs(keys[place] - wanted) > near, order[place]
        tally.figures["events_without_truth"] += int(unknown.sum())
        axes = zip(TRUE_POSITION, points[:, row], strict=True)
        columns = {name: pa.array(values, mask=unknown | np.isnan(values)) for name, values in axes}
        columns["true_photons"] = pa.array(photons[row], mask=unknown | (photons[row] < 0))
        yield with_columns(chunk, columns)


def with_truth_by_number(events: Events, job: ImportJob, shifts: Sequence[int] = ()) -> Events:
    """With the user's truth, if there is any. `shifts` are what each file's event numbers were moved by."""
    if job.options.truth is None:
        return events
    files = open_files(job.options.truth)
    if any(shifts) and len(files) != len(shifts):
        raise InputError(_FILES_COLLIDE)
    blocks = (
        block | {"key": block["key"] + (shifts[place] if any(shifts) else 0)}
        for place, file in enumerate(files)
        for block in _blocks(file, job, "event")
    )
    return _joined(events, blocks, job.tally)


def with_truth_by_time(events: Events, job: ImportJob, origin_ns: float = 0) -> Events:
    if job.options.truth is None:
        return events
    blocks = (block for file in open_files(job.options.truth) for block in _blocks(file, job, "time", origin_ns))
    return _joined(events, blocks, job.tally, by_time=True)


def with_truth_of_hits(events: Events, job: ImportJob, hits: HitTables) -> Events:
    """From the hits' own columns, and from the user's truth, which has to follow their numbers or their clock."""
    if hits.numbering and hits.roles >= set(TRUE_PLACE):
        events = _joined(events, _among_hits(hits, hits.numbering), job.tally)
    if job.options.truth is None:
        return events
    if hits.tables[0].is_paired:
        raise InputError("a coincidence may be of two decays, so --truth can't be joined to it: import the singles")
    if hits.numbering:
        return _joined(events, _renumbered(open_files(job.options.truth), hits, hits.numbering), job.tally)
    if hits.clock and hits.clock.shifts_ps:
        raise InputError("the truth is joined by time, and these runs' clocks overlap: import them one at a time")
    return with_truth_by_time(events, job, (hits.clock and hits.clock.origin_ns) or 0)
