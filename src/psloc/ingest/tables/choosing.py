"""Which of a file's tables are read.

GATE writes a tree for each volume, and these add up. It also writes one for each stage of its digitiser, and those hold
the same deposits again. In GATE 10 they all have the same branches and any names, so their contents must tell.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations, groupby, islice

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats.base import Opened, rows_where
from psloc.ingest.job import ImportJob
from psloc.ingest.roles import NUMBERING, PLACE
from psloc.ingest.tables.table import HitTable, open_table, specs_of_pairs
from psloc.ingest.tally import Tally
from psloc.readout.building import FILM

# Tables are compared by so many of their first rows, and so many hits are remembered.
SAMPLE_ROWS, REMEMBERED_HITS = 20_000, 1_000_000
# Two stages share more than this share of their hits, with energies that blurring has changed by less than this factor.
SAME_HITS, BLURRING = 0.5, 1.4

# A crystal, and the event's numbers or its time.
Hit = tuple[float, ...]


def _sample(table: HitTable, roles: Sequence[str]) -> dict[Hit, float]:
    """The energy in the first rows, summed by crystal or film and by the values of `roles`."""
    found: dict[Hit, float] = defaultdict(float)
    for block in islice(table.blocks((*roles, "energy", *PLACE), Tally()), 1):
        first = rows_where(block, slice(SAMPLE_ROWS))
        crystal, energy = table.crystals(first), table.scaled(first, "energy")
        rows = np.column_stack([energy, crystal, *(first[role] for role in roles if role in first)])
        for kev, *hit in rows[(crystal >= FILM) & (energy > 0)].tolist():
            found[tuple(hit)] += kev
    return found


def _require_no_repeats(tables: Sequence[HitTable]) -> None:
    """Tables whose rows are to be summed must not hold the same hits."""
    if len(tables) < 2 or tables[0].is_paired:
        return
    roles = NUMBERING if all("event" in table.roles for table in tables) else ("time",)
    seen: dict[Hit, tuple[float, HitTable]] = {}
    for table in tables:
        hits = _sample(table, roles)
        again = [hit for hit, kev in hits.items() if hit in seen and 1 / BLURRING < kev / seen[hit][0] < BLURRING]
        if len(again) > SAME_HITS * min(len(hits), len(seen)):
            raise InputError(
                f"{seen[again[0]][1].name} and {table.name} hold the same hits, as two stages of one digitiser do, so "
                "their energies would count twice: import only one"
            )
        if len(seen) < REMEMBERED_HITS:
            seen |= {hit: (kev, table) for hit, kev in hits.items()}


def _first_stage(tables: Mapping[str, HitTable]) -> list[str]:
    """The trees of different volumes that come first in their chains, or none if that can't be told."""
    lit = {name: set(_sample(table, ("run",))) for name, table in tables.items()}
    rows = {name: table.sheet.rows() for name, table in tables.items()}
    chained = {name for a, b in combinations(tables, 2) if lit[a] & lit[b] for name in (a, b)}
    # A chain's first stage is called hits. The others are made from it, so they lie in its crystals, in no more rows.
    heads = [name for name in chained if "hit" in name.lower() and tables[name].sheet.level == "deposits"]
    if any(lit[a] & lit[b] for a, b in combinations(heads, 2)):
        return []
    for name in chained.difference(heads):
        if rows[name] > sum(rows[head] for head in heads if lit[head] & lit[name]):
            return []
    first = [name for name in tables if name in heads or name not in chained]
    return [name for name in first if tables[name].sheet.level == "deposits"] or first


def _by_default(file: Opened, index: int, job: ImportJob) -> list[str]:
    filled = [name for name, sheet in file.sheets.items() if sheet.rows()] or list(file.sheets)[:1]
    known = {name: file.sheets[name] for name in filled if file.sheets[name].known}
    singly = [name for name, sheet in known.items() if specs_of_pairs(sheet, {}) is None]
    # GATE 9 gives its hits other branches than its singles.
    if hits := [name for name in singly if known[name].on_clock and known[name].level == "deposits"]:
        return hits
    if len(singly) > 1:
        return _first_stage({name: open_table(job, index, name) for name in singly})
    candidates = singly or list(known) or filled
    return candidates if len(candidates) == 1 else []


def _of_a_file(index: int, job: ImportJob) -> list[HitTable]:
    """The tables that the user names, or else the earliest stage that has rows."""
    file, names = job.files[index], job.options.tables
    chosen, listed = file.named(names), ", ".join(file.sheets)
    if not chosen:
        raise InputError(f"{file.path} has no table {' or '.join(names)}: it has {listed}")
    if not names and len(chosen) > 1:
        chosen = _by_default(file, index, job)
        if not chosen:
            raise InputError(f"{file.path} has several tables ({listed}): choose with --table")
        if left := [name for name in file.sheets if name not in chosen]:
            job.tally.note(f"Read {', '.join(chosen)}, and not {', '.join(left)}. Choose otherwise with --table.")
    return [open_table(job, index, name) for name in chosen]


def chosen_tables(job: ImportJob) -> list[HitTable]:
    tables = [table for index in range(len(job.files)) for table in _of_a_file(index, job)]
    for _, summed in groupby(tables, lambda table: job.options.same_run or table.file_index):
        _require_no_repeats(list(summed))
    stages: dict[str, str] = {}
    for table in tables:
        singly = "hits" if job.level or table.sheet.level == "deposits" else "singles"
        stages.setdefault("coincidences" if table.is_paired else singly, table.name)
    if len(stages) > 1:
        listed = " and ".join(f"{name} has {stage}" for stage, name in stages.items())
        raise InputError(f"{listed}, which are stages of one digitiser: import only one")
    return tables
