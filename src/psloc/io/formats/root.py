"""ROOT files: GATE 9 and 10, Geant4 ntuples and PETsys."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uproot

from psloc.errors import InputError, PslocError
from psloc.io.formats import petsys
from psloc.io.formats.base import Block, Opened, Sheet, as_block
from psloc.io.tally import Tally


def _position(pattern: str) -> dict[str, str]:
    return {axis: f"{pattern}{axis.upper()}:mm" for axis in "xyz"}


_GATE_9 = {"event": "eventID", "run": "runID", "time": "time:s"}
_GATE_10 = {"event": "EventID", "run": "RunID", "time": "GlobalTime:ns", "energy": "TotalEnergyDeposit:MeV"}
# The first whose energy and position a tree has is its format.
_KNOWN = [
    ("GATE 9", "deposits", _GATE_9 | {"energy": "edep:MeV"} | _position("pos")),
    ("GATE 9", "events", _GATE_9 | {"energy": "energy:MeV"} | _position("globalPos")),
    *(("GATE 10", None, _GATE_10 | _position(name)) for name in ("Position_", "PostPosition_", "PrePosition_")),
]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        # Given a file object, uproot reads no colon in a name as a tree, and no name as a URL.
        with path.open("rb") as file, uproot.open(file, array_cache=None) as root:
            if (missing := root.file.fEND - path.stat().st_size) > 0:
                raise InputError(f"{path} is a truncated ROOT file: its last {missing:,} bytes are missing")
            yield root
    except PslocError:
        raise
    except Exception as error:  # uproot fails on damage with whatever error comes first.
        raise InputError(f"{path} is a truncated or damaged ROOT file ({str(error).strip()[:150]!r})") from None


def _tree(path: Path, name: str, tree: Any) -> Sheet:
    def blocks(columns: Sequence[str], _: Tally) -> Iterator[Block]:
        import awkward

        with _opened(path) as root:
            # A filter, since uproot would evaluate a list of names as expressions.
            for arrays in root[name].iterate(filter_name=lambda branch: branch in columns, step_size=1 << 19):
                yield as_block(awkward.to_arrow_table(arrays, extensionarray=False), str(path))

    rows = int(tree.num_entries)
    return Sheet(list(tree.keys()), blocks, lambda: rows)


def open_root(path: Path) -> Opened:
    with _opened(path) as root:
        # Without its cycle, a name means the newest.
        names = root.keys(cycle=False, filter_classname=["TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple"])
        sheets = {name: _tree(path, name, root[name]) for name in names}
    if not sheets:
        raise InputError(f"{path} has no trees")
    if "data" in sheets and set(petsys.COLUMNS) <= set(sheets["data"].columns):
        return Opened(path, "PETsys singles (ROOT)", "singles", {"data": petsys.from_table(sheets["data"], path)})
    program = "ROOT ntuples"
    for name, sheet in sheets.items():
        for label, level, roles in _KNOWN:
            present = {role: spec for role, spec in roles.items() if spec.split(":")[0] in sheet.columns}
            # Names as plain as edep and posX are GATE's, and so have its units, only beside its other branches.
            is_gate = label == "GATE 10" or {"event", "run", "time"} <= set(present)
            if (
                {"energy", "x", "y", "z"} <= set(present)
                and is_gate
                and (level != "deposits" or "PDGEncoding" in sheet.columns)
            ):
                program, sheet.known = label, present
                sheet.level = "events" if level == "events" or (not level and "single" in name.lower()) else "deposits"
                break
    return Opened(path, program, "hits", sheets)
