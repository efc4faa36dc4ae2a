"""Tables whose event numbers start again with no run number to say why: other runs, or more hits of the same events."""

from collections.abc import Iterable, Iterator

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats.base import Block, rows_where
from psloc.ingest.formats.detect import SEPARATE_RUNS
from psloc.ingest.physical import longest_delay_ns
from psloc.ingest.roles import HIT_ROLES, NUMBERING
from psloc.ingest.tables.table import HitTable, has_event
from psloc.ingest.tally import Tally
from psloc.setup.detector import Detector

# In a table that is sorted by time, a late photon comes at most so many events after its own.
LONGEST_LAG = 100
# About so many events are sampled.
SAMPLE_EVENTS = 20_000
# The parts are other runs if at least this share of the recurring event numbers have another time or film energy.
APART = 0.1


def steps(blocks: Iterable[Block]) -> Iterator[tuple[Block, np.ndarray]]:
    """Each block, and by how much each row's event number exceeds that of the last row before it that has one."""
    last = np.empty(0, np.int64)
    for block in blocks:
        numbered, step = has_event(block), np.zeros(len(block["event"]), np.int64)
        event = block["event"][numbered].astype(np.int64)
        if len(event):
            step[numbered], last = np.diff(event, prepend=last if len(last) else event[:1]), event[-1:]
        yield block, step


def with_parts(blocks: Iterable[Block], least_fall: int) -> Iterator[Block]:
    """Adds `part`, which rises wherever the event number falls by `least_fall` or more."""
    part = 0
    for block, step in steps(blocks):
        block["part"] = part + np.cumsum(step <= -least_fall)
        part = block["part"][-1]
        yield block


def least_fall(span: int) -> int:
    """The fall that is a new start, in a table whose numbers cover `span`."""
    return min(max(span // 2, 1), LONGEST_LAG)


def starts_again(recurrences: int, falls: int) -> bool:
    """Whether numbers recur in long rising stretches. In shuffled rows, at most two recur for each time they fall."""
    return recurrences >= max(3 * falls - 1, 1)


def _sample(table: HitTable, detector: Detector, span: int, events: int) -> Block:
    """For a sample of the event numbers, the rows in crystals, in the file's order."""
    # An odd step, so that the sample is not empty where all the numbers are odd.
    found, every = [], events // SAMPLE_EVENTS | 1
    for block in with_parts(table.blocks(HIT_ROLES, Tally()), least_fall(span)):
        crystal, zero = table.crystals(block, detector), np.zeros(len(block["event"]))
        time = sum((table.scaled(block, role) for role in ("time", "event_time") if role in block), zero)
        columns = {role: block.get(role, zero) for role in (*NUMBERING, "part", "energy", "trigger")}
        chosen = has_event(block) & (crystal >= 0) & (block["event"] % every == 0)
        found.append(rows_where(columns | {"crystal": crystal, "time": time}, chosen))
    return {role: np.concatenate([block[role] for block in found]) for role in found[0]}


def are_runs(table: HitTable, detector: Detector, span: int, events: int) -> bool:
    """Whether the parts of a table that starts again are other runs. It is an error if nothing tells."""
    rows = _sample(table, detector, span, events)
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
