"""Which format a file has: by its first bytes, and by its ending where the format has no signature."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from psloc.core.errors import InputError
from psloc.data.dataset import Data, Parts, first_bytes
from psloc.ingest.formats import digitisers, gate, text
from psloc.ingest.formats.arrays import open_arrays
from psloc.ingest.formats.base import SINGLES, Opened, Sheet, as_blocks
from psloc.ingest.formats.spectra import open_spectrum

# The layout of tables of hits in which event numbers or clocks that start again belong to another run.
SEPARATE_RUNS = "separate-runs"
LAYOUT_NAMES = f"{SEPARATE_RUNS}, {digitisers.LAYOUT_NAMES}"


def _table(data: Data) -> Opened:
    parts = Parts(data)
    sheet = Sheet(
        parts.columns, lambda columns, _: as_blocks(parts.raw_chunks(columns), columns, parts.name), lambda: parts.rows
    )
    is_events = "crystal" in parts.columns and parts.schema.field("crystal").type.num_fields
    kind = "events" if is_events else "singles" if set(SINGLES) <= set(parts.columns) else "hits"
    return Opened(Path(parts.name), "Parquet", kind, {kind: sheet}, parts)  # type: ignore[arg-type]


def _root(path: Path) -> Opened:
    from psloc.ingest.formats.root import open_root

    file = open_root(path)
    recorded = digitisers.from_trees(path, file.sheets)
    return replace(recorded, notes=[*recorded.notes, *file.notes]) if recorded else file


def _text(path: Path) -> Opened:
    lines = text.head_lines(path)
    if lines and lines[0].startswith("#class"):
        return Opened(path, "Geant4 ntuple (CSV)", "hits", dict([text.geant4_csv(path, lines)]))
    if found := gate.open_ascii(path, lines) or open_spectrum(path):
        return found
    if amplitudes := text.whole_numbers(path, lines):
        return Opened(path, "text table with no header", "amplitudes", {"amplitudes": amplitudes})
    return Opened(path, "text table", "hits", {"hits": text.Delimited.find(path).sheet()})


def _file(path: Path) -> Opened:
    head, ending = first_bytes(path, 64), path.suffix.lower()
    if not head:
        raise InputError(f"{path} is empty")
    if head.startswith(b"PAR1") or ending == ".parquet":
        return _table(path)
    if head.startswith(b"root\0") or ending == ".root":
        return _root(path)
    if head.startswith((b"\x93NUMPY", b"PK\3\4")) or ending in (".npy", ".npz"):
        return open_arrays(path, head.startswith(b"PK"))
    return _text(path)


def open_files(given: Sequence[Data], stated: str | None = None) -> list[Opened]:
    """`stated` is the user's `--layout`, for files that can be read in two ways."""
    separate_runs = stated is not None and stated.lower() == SEPARATE_RUNS
    if stated is not None and not (separate_runs or digitisers.is_layout(stated)):
        raise InputError(f"unknown layout {stated!r}: choose from {LAYOUT_NAMES}")
    paths = [Path(data) if isinstance(data, str | os.PathLike) and not Path(data).is_dir() else None for data in given]
    recorded = digitisers.open_together([path for path in paths if path], stated)
    opened = []
    for data, path in zip(given, paths, strict=True):
        file = recorded.get(path) or _file(path) if path else _table(data)
        if file.kind == "hits":
            if stated and not separate_runs:
                raise InputError(f"{file.path} is a table of hits, which can't have the layout {stated}")
            file.separate_runs = separate_runs
            if not any(sheet.known for sheet in file.sheets.values()):
                file = gate.recognised(file)
        opened.append(file)
    return opened
