"""One table of hits: its columns by their roles, and the crystals that its rows lie in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats.base import ENTRY, FILLER, Block, Opened, Sheet, in_any_case, twins
from psloc.ingest.job import ImportJob
from psloc.ingest.roles import HIT_ROLES, NUMBERING, PLACE, TRUTH_ROLES, Role, assign, named_like, split_spec
from psloc.ingest.tables.places import Places
from psloc.ingest.tally import Tally
from psloc.readout.building import FILM

# GATE gives its noise the event number −2, and −1 to a row that no event made.
NO_EVENT = (-2, -1)
# In a block, the rows in which a cell that is needed is empty or not finite.
INCOMPLETE = "incomplete"


def has_event(block: Block) -> np.ndarray:
    return (block["event"] < NO_EVENT[0]) | (block["event"] > NO_EVENT[1])


@dataclass(eq=False)
class HitTable:
    """`file_index` is its file's place among those given. With `is_paired`, each of its rows is a coincidence."""

    file: Opened
    file_index: int
    name: str
    sheet: Sheet
    roles: dict[str, Role]
    is_paired: bool
    places: Places
    # A column that had an empty cell, for the message.
    incomplete: str = ""

    @cached_property
    def has_lists(self) -> bool:
        """Whether each row has a list of energies."""
        return FILLER in next(self.sheet.blocks([self.roles["energy"].column, ENTRY], Tally()), {})

    @property
    def row_is_event(self) -> bool:
        return "event" in self.roles and self.roles["event"].column == ENTRY

    def blocks(self, roles: Sequence[str], tally: Tally) -> Iterator[Block]:
        """By role, in the file's own units, with 0 for an empty cell. A row that has no event number gets −1."""
        columns = {role: self.roles[role].column for role in roles if role in self.roles}
        wanted = list(dict.fromkeys([*columns.values(), ENTRY]))
        for stored in self.sheet.blocks(wanted, tally):
            if FILLER in stored and not self.has_lists:
                energy = self.roles["energy"].column
                raise InputError(f"{self.name} has lists of hits in its rows, but only one {energy} for each row")
            block = {role: stored[column] for role, column in columns.items()}
            if rows := len(stored[wanted[0]]):
                yield self._cleaned(block, stored.get(FILLER, np.zeros(rows, bool)))

    def _cleaned(self, block: Block, no_hits: np.ndarray) -> Block:
        floats = [role for role, values in block.items() if values.dtype.kind == "f" and role not in TRUTH_ROLES]
        empty = {role: mask for role in floats if (mask := ~np.isfinite(block[role])).any()}
        block |= {role: np.where(mask, 0, block[role]) for role, mask in empty.items()}
        for role in {*NUMBERING, "crystal"} & set(floats):
            if (strays := block[role][(block[role] % 1 != 0) | (abs(block[role]) > 2**53)]).size:
                raise InputError(f"{self.name}: {self.roles[role].column} has {strays[0]}, which is not a whole number")
        if {"energy", "crystal"} <= set(empty):
            # pandas writes an event with no hits so, when it gives each hit a row.
            no_hits = no_hits | (empty["energy"] & empty["crystal"])
        if "crystal" in block and no_hits.any():
            block["crystal"] = np.where(no_hits, FILM, block["crystal"].astype(int))
        block[INCOMPLETE] = np.zeros(len(no_hits), bool)
        for role, mask in empty.items():
            if role in NUMBERING and "event" in block:
                block["event"] = np.where(mask, NO_EVENT[1], block["event"])
            # A step with no energy needs no place, and GATE gives it none.
            harmless = no_hits | (block["energy"] == 0 if role in PLACE and "energy" in block else False)
            if role not in ("particle", "pile_up") and (mask & ~harmless).any():
                block[INCOMPLETE] |= mask & ~harmless
                self.incomplete = self.roles[role].column
        return block

    def scaled(self, block: Block, role: str) -> np.ndarray:
        """In keV, mm or ns."""
        return block[role].astype(float) * self.roles[role].factor

    def crystals(self, block: Block) -> np.ndarray:
        if "crystal" in block:
            return block["crystal"].astype(int)
        return self.places(np.array([self.scaled(block, axis) for axis in "xyz"]).T, self.sheet.rounding)


def _as_hits(sheet: Sheet) -> Sheet:
    """A table of coincidences, with a row for each hit. The two of a coincidence have the same ENTRY."""
    both = twins(sheet.columns)
    halves = {half for pair in both.values() for half in pair}

    def blocks(columns: Sequence[str], tally: Tally) -> Iterator[Block]:
        sources = {column: both.get(column, (column, column)) for column in (*columns, ENTRY)}
        for block in sheet.blocks(list({half: None for pair in sources.values() for half in pair}), tally):
            yield {column: np.column_stack([block[a], block[b]]).ravel() for column, (a, b) in sources.items()}

    shared = [column for column in sheet.columns if column not in halves and column not in both]
    known = {role: spec for role, spec in sheet.known.items() if role != "event"}
    return replace(sheet, columns=[*both, *shared], blocks=blocks, known=known, level="events", on_clock=True)


def specs_of_pairs(sheet: Sheet, specs: Mapping[str, str]) -> dict[str, str] | None:
    """If the energy and the place each have two columns: the specs, in which either of two columns means both."""
    both = twins(sheet.columns)
    stems = {half.lower(): stem for stem, halves in both.items() for half in halves}
    joined = {}
    for role, spec in specs.items():
        column, unit = split_spec(role, spec)
        joined[role] = stems.get(column.lower(), column) + (f":{unit}" if unit else "")

    def has_two(role: str) -> bool:
        if spec := joined.get(role) or sheet.known.get(role):
            return bool(in_any_case(both, split_spec(role, spec)[:1]))
        return bool(named_like(role, list(both))) and not named_like(role, sheet.columns)

    if (has_two("energy") and (has_two("crystal") or has_two("x"))) or (sheet.on_clock and has_two("time")):
        return {role: spec for role, spec in joined.items() if role != "event"}
    return None


def open_table(job: ImportJob, index: int, name: str) -> HitTable:
    """A row is an event if it is a coincidence, or if it has lists of hits and no event number."""
    file, specs = job.files[index], job.options.specs
    sheet = file.sheets[name]
    label = f"{file.path} ({name})" if len(file.sheets) > 1 or file.has_named_sheets else str(file.path)
    paired = specs_of_pairs(sheet, specs)
    if paired is not None:
        sheet = _as_hits(sheet)
    roles = assign(sheet, specs if paired is None else paired, (*HIT_ROLES, *TRUTH_ROLES), label)
    places = Places(job.detector, job.source, are_measured="events" in (job.level, sheet.level))
    table = HitTable(file, index, label, sheet, roles, paired is not None, places)
    if table.is_paired or ("event" not in roles and "energy" in roles and table.has_lists):
        roles["event"] = Role(ENTRY)
    for needed in (("energy",), ("event", "time"), ("crystal", "x")):
        if roles.keys().isdisjoint(needed):
            problem = f"{label} has no column for the {' or the '.join(needed)}: name it with --column {needed[0]}=NAME"
            raise InputError(". ".join([problem, f"It has {', '.join(sheet.columns)}", *file.notes]))
    if "crystal" not in roles and not {"y", "z"} <= set(roles):
        raise InputError(f"{label} gives x, and needs y and z too: name them with --column y=NAME:UNIT")
    return table
