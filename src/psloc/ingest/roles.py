"""Which column of a table plays which role, and in what unit. A unit comes from the format, the name or the user."""

import re
import shlex
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from psloc.core.errors import InputError
from psloc.ingest.formats.base import Sheet, in_any_case, names_particles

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
NUMBERING = ("event", "run", "thread")
PLACE = ("crystal", "x", "y", "z")
TRUE_PLACE = ("true_x", "true_y", "true_z")
TRUTH_ROLES = (*TRUE_PLACE, "true_photons")
HIT_ROLES = (*NUMBERING, "energy", *PLACE, "trigger", "time", "event_time", "pile_up", "particle")


class Role(NamedTuple):
    """`factor` turns the column's values into keV, mm or ns."""

    column: str
    factor: float = 1.0


def _words(name: str) -> list[str]:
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
    """The columns whose names, less any unit, say that they have this role."""
    return [column for column in columns if _stem(role, column) in ROLES[role][1]]


@lru_cache(maxsize=4096)
def _stem(role: str, column: str) -> str:
    parts = _words(column)
    return "".join(parts[:-1] if len(parts) > 1 and parts[-1] in ROLES[role][0] else parts)


def _implied(sheet: Sheet) -> Mapping[str, str]:
    """The format's own roles, or those that psloc's columns have in a table with a row for each hit."""
    names = {column.lower() for column in sheet.columns}
    if {"event", "time_ps"} <= names and names & {"time_ns", "pile_up", "true_overlap"}:
        return {"event_time": "time_ps", **({"time": "time_ns"} if "time_ns" in names else {})}
    return sheet.known


def _with_unit(role: str, column: str, unit: str, name: str) -> Role:
    """If no `unit` is stated, the column's name must end in one."""
    units = ROLES[role][0]
    if not units:
        return Role(column)
    parts = _words(unit) or _words(column)[1:]
    if not parts or parts[-1] not in units:
        problem = f"{unit!r} is not a unit of" if unit else "nothing says the unit of"
        option = shlex.quote(f"{role}={column}:UNIT")
        raise InputError(f"{name}: {problem} {column}. Give --column {option}, with one of {', '.join(units)}")
    return Role(column, units[parts[-1]])


def assign(sheet: Sheet, specs: Mapping[str, str], wanted: Sequence[str], name: str) -> dict[str, Role]:
    """Those of the `wanted` roles that the table has. The user's `specs` come first."""
    stated = dict(_implied(sheet))
    if "time" in specs:
        stated.pop("event_time", None)
    stated |= specs
    times = {split_spec(role, spec)[0].lower() for role, spec in stated.items() if role in ("event_time", "time")}
    free = [column for column in sheet.columns if column.lower() not in times]
    found = {}
    for role in wanted:
        if role in stated:
            column, unit = split_spec(role, stated[role])
            matches = [column] if column in sheet.columns else in_any_case(sheet.columns, [column])
            if not matches:
                raise InputError(f"{name} lacks the column {column}: it has {', '.join(sheet.columns)}")
        elif role == "crystal" and sheet.known:
            # A format that defines its roles has its own crystal numbers: GATE's crystalID counts within a module.
            continue
        else:
            matches, unit = named_like(role, free), ""
            if role == "particle":
                # Codes are read much faster than names.
                matches = sorted(matches, key=names_particles)[:1]
            if len(matches) > 1:
                raise InputError(
                    f"{name}: both {' and '.join(matches)} could be the {role}: choose with --column {role}=NAME"
                )
        if matches:
            found[role] = _with_unit(role, matches[0], unit, name)
    return found
