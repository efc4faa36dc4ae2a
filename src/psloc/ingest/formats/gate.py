"""GATE's tables: the names and units of their columns in any kind of file, and GATE 9's ASCII output."""

import re
from dataclasses import replace
from pathlib import Path

from psloc.ingest.formats.base import Opened, Sheet, twins
from psloc.ingest.formats.text import Delimited, head_lines, numbered_columns


def _position(prefix: str) -> dict[str, str]:
    return {axis: f"{prefix}{axis.upper()}:mm" for axis in "xyz"}


_GATE_9 = {"event": "eventID", "run": "runID", "time": "time:s"}
_HITS_9 = _GATE_9 | {"energy": "edep:MeV", "particle": "PDGEncoding"} | _position("pos")
_SINGLES_9 = _GATE_9 | {"energy": "energy:MeV"} | _position("globalPos")
_GATE_10 = {"event": "EventID", "run": "RunID", "time": "GlobalTime:ns", "energy": "TotalEnergyDeposit:MeV"}
# In GATE 10 every stage has the same branches, and the user names the trees. These words name one after the hits.
_DIGITISED = re.compile("single|window|blur", re.IGNORECASE)


def _present(roles: dict[str, str], columns: set[str]) -> dict[str, str]:
    return {role: spec for role, spec in roles.items() if spec.split(":")[0] in columns}


def _identify(name: str, sheet: Sheet) -> str | None:
    """Give the sheet its roles, and return the program, if its columns are GATE's."""
    columns = {*sheet.columns, *twins(sheet.columns)}
    for roles in (_HITS_9, _SINGLES_9):
        # Names as plain as edep and posX are GATE's, and so have its units, only beside all its other branches.
        if _present(roles, columns) == roles:
            sheet.known, sheet.level, sheet.on_clock = roles, "deposits" if roles is _HITS_9 else "events", True
            return "GATE 9"
    for prefix in ("Position_", "PostPosition_", "PrePosition_"):
        present = _present(_GATE_10 | _position(prefix), columns)
        if {"energy", "x", "y", "z"} <= set(present):
            sheet.known, sheet.level = present, "events" if _DIGITISED.search(name) else "deposits"
            return "GATE 10"
    return None


def recognise(file: Opened) -> None:
    """Give the tables that have GATE's columns their roles and units."""
    is_named = file.has_named_sheets
    programs = [_identify(name if is_named else file.path.stem, sheet) for name, sheet in file.sheets.items()]
    if program := next(filter(None, programs), None):
        file.format = program if is_named else f"{program} ({file.format})"


# The ASCII files have no header, but the way that GATE prints a value tells much of what it is: i is a whole number,
# t the time, with 23 decimals, f any other float, with 3, and w a word.
_CELLS = {"i": r"-?\d+", "t": r"-?\d\.\d{23}e[+-]\d+", "f": r"-?\d\.\d{3}e[+-]\d+", "w": r"[A-Za-z_]\S*"}
# Of a number with four significant digits.
_ROUNDING = 5e-4
_SOURCE = ("runID", "eventID", "sourceID", "sourcePosX", "sourcePosY", "sourcePosZ")
_SINGLE = ("time", "energy", "globalPosX", "globalPosY", "globalPosZ")
# The names of a row's first columns, and of those from the time on. Between them, in hits and singles, lie the volume
# IDs, whose number depends on the scanner. A mask can leave out any column of singles and coincidences: the patterns
# match only where the remaining ones can be in no other order.
_LEADING = [
    ("i{4,}tf{5}i+w+", ("runID", "eventID", "primaryID", "sourceID")),
    ("iiifff.*", _SOURCE),
    ("iiif{1,2}[it].*", _SOURCE[:3]),
]
_FROM_TIME = [
    ("tf{5}i+w+", ("time", "edep", "stepLength", "posX", "posY", "posZ", "PDGEncoding")),
    ("tf{4}i[ifw]*|tf{6}", _SINGLE),
]


def _kinds(line: str) -> str:
    return "".join(next((kind for kind, x in _CELLS.items() if re.fullmatch(x, cell)), "?") for cell in line.split())


def _names(kinds: str, is_pair: bool) -> list[str]:
    """Those of one hit's columns. The ones that can't be told keep their numbers."""
    names = numbered_columns(len(kinds))
    leading = next((known for pattern, known in _LEADING if re.fullmatch(pattern, kinds)), ())
    names[: len(leading)] = leading
    if "t" in kinds:
        time = kinds.index("t")
        # In a single, nothing but the energy and the position can give four floats after the time.
        patterns = _FROM_TIME if is_pair else [*_FROM_TIME, ("tf{4}w*", _SINGLE)]
        later = next((known for pattern, known in patterns if re.fullmatch(pattern, kinds[time:])), ("time",))
        names[time : time + len(later)] = later
    return names


def open_ascii(path: Path) -> Opened | None:
    """GATE 9's hits, singles or coincidences, or None if the first line is not as GATE prints them."""
    first = next((line for line in head_lines(path) if line.strip()), "")
    kinds = _kinds(first)
    if "?" in kinds or not ("t" in kinds or (first.startswith(" ") and "fff" in kinds)):
        return None
    half = kinds[: len(kinds) // 2]
    is_pair = kinds == 2 * half and "w" not in kinds and kinds.count("t") != 1
    names = _names(half if is_pair else kinds, is_pair)
    stage = "coincidences" if is_pair else "hits" if "edep" in names else "singles"
    roles, columns = _present(_HITS_9 if stage == "hits" else _SINGLES_9, set(names)), names
    if is_pair:
        columns = [f"{name} of hit {hit}" if " " in name else f"{name}{hit}" for hit in (1, 2) for name in names]
    sheet = replace(Delimited(path, " ", columns, 0).sheet(), known=roles, on_clock=True, rounding=_ROUNDING)
    sheet.level = "deposits" if stage == "hits" else "events"
    masked = f"A mask left columns out of {path}, so only the macro tells which are the energy and position."
    return Opened(path, "GATE 9 (ASCII)", "hits", {stage: sheet}, notes=[] if "energy" in roles else [masked])
