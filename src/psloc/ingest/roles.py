"""Which column of a table plays which role, and in what unit. A unit comes from the format, the name or the user."""

import re
import shlex
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from psloc.core.errors import InputError
from psloc.ingest.formats.base import Sheet, names_particles

_ENERGY = {"ev": 1e-3, "kev": 1.0, "mev": 1e3}
_LENGTH = {"um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3}
_TIME = {"ps": 1e-3, "ns": 1.0, "us": 1e3, "ms": 1e6, "s": 1e9}

# Each role's units, as factors to keV, mm or ns, and the names that it is recognised by.
ROLES: dict[str, tuple[dict[str, float], tuple[str, ...]]] = {
    "event": ({}, ("event", "eventid", "eventnumber", "evt", "evtid")),
    "run": ({}, ("run", "runid")),
    "thread": ({}, ("thread", "threadid")),
    "crystal": ({}, ("crystal", "crystalid")),
    "energy": (_ENERGY, ("energy", "edep", "e")),
    "trigger": (_ENERGY, ("trigger", "triggerenergy", "film", "filmenergy")),
    "time": (_TIME, ("time", "t", "globaltime")),
    "event_time": (_TIME, ()),
    "pile_up": ({}, ("pileup",)),
    "particle": ({}, ("pdg", "pdgcode", "pdgencoding", "pdgid", "particle", "particlename")),
    **{axis: (_LENGTH, (axis, f"pos{axis}", f"{axis}pos")) for axis in "xyz"},
    **{f"true_{axis}": (_LENGTH, (f"true{axis}",)) for axis in "xyz"},
    "true_photons": ({}, ("truephotons",)),
}


class Role(NamedTuple):
    column: str
    factor: float


def words(name: str) -> list[str]:
    """['energy', 'kev'] for energy_kev or Energy (keV)."""
    return re.findall(r"[a-z0-9]+", name.lower().replace("µ", "u").replace("μ", "u"))


def parse_specs(specs: Mapping[str, str] | Sequence[str]) -> dict[str, str]:
    """From a mapping, or from texts like energy=Edep:MeV."""
    pairs = specs.items() if isinstance(specs, Mapping) else [spec.partition("=")[::2] for spec in specs]
    parsed = {role.strip().lower(): spec.strip() for role, spec in pairs}
    for role, spec in parsed.items():
        if role not in ROLES or not spec:
            raise InputError(f"{role!r} is not ROLE=COLUMN or ROLE=COLUMN:UNIT, with a role among {', '.join(ROLES)}")
    return parsed


def split_spec(role: str, spec: str) -> tuple[str, str]:
    """The column and the unit, which may be empty."""
    column, _, unit = spec.rpartition(":") if ROLES[role][0] and ":" in spec else (spec, "", "")
    return column, unit


def named_like(role: str, columns: Sequence[str]) -> list[str]:
    """The columns whose names say that they have this role."""
    units, aliases = ROLES[role]
    return [column for column in columns if _stem(column, tuple(units)) in aliases]


def _implied(sheet: Sheet) -> Mapping[str, str]:
    """The format's own roles, or those that psloc's columns have in a table with a row for each hit."""
    names = {column.lower() for column in sheet.columns}
    if {"event", "time_ps"} <= names and names & {"time_ns", "pile_up", "true_overlap"}:
        return {"event_time": "time_ps", **({"time": "time_ns"} if "time_ns" in names else {})}
    return sheet.known


def assign(sheet: Sheet, specs: Mapping[str, str], wanted: Sequence[str], name: str) -> dict[str, Role]:
    """Those of the `wanted` roles that the table has. The user's `specs` come first."""
    stated = {role: spec for role, spec in _implied(sheet).items() if role not in specs}
    if "time" in specs:
        stated.pop("event_time", None)
    stated |= specs
    taken = {split_spec(role, spec)[0].lower() for role, spec in stated.items() if role in ("event_time", "time")}
    free = [column for column in sheet.columns if column.lower() not in taken]
    found = {}
    for role in wanted:
        units, unit = ROLES[role][0], ""
        if role in stated:
            column, unit = split_spec(role, stated[role])
            matches = [other for other in sheet.columns if other == column] or [
                other for other in sheet.columns if other.lower() == column.lower()
            ]
            if not matches:
                raise InputError(f"{name} lacks the column {column}: it has {', '.join(sheet.columns)}")
        else:
            # GATE's crystalID counts within a module, and is not the detector's number.
            matches = [] if sheet.known and role == "crystal" else named_like(role, free)
            if role == "particle":
                # Codes are read much faster than names.
                matches = sorted(matches, key=names_particles)[:1]
            if len(matches) > 1:
                raise InputError(
                    f"{name}: both {' and '.join(matches)} could be the {role}: choose with --column {role}=NAME"
                )
            if not matches:
                continue
        parts = words(unit) or words(matches[0])[1:]
        if units and not (parts and parts[-1] in units):
            problem = f"{unit!r} is not a unit of" if unit else "nothing says the unit of"
            option = shlex.quote(f"{role}={matches[0]}:UNIT")
            raise InputError(f"{name}: {problem} {matches[0]}. Give --column {option}, with one of {', '.join(units)}")
        found[role] = Role(matches[0], units[parts[-1]] if units else 1.0)
    return found


@lru_cache(maxsize=4096)
def _stem(column: str, units: tuple[str, ...]) -> str:
    parts = words(column)
    return "".join(parts[:-1] if len(parts) > 1 and parts[-1] in units else parts)
