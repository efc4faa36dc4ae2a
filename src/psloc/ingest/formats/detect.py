"""The list of formats, and which of them a file has."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from psloc.core.errors import InputError
from psloc.data.dataset import Data, Parts, first_bytes
from psloc.ingest.formats import arrays, digitisers, gate, root, spectra, text
from psloc.ingest.formats.base import SINGLES, Opened, Sheet, as_blocks

# The layout of tables of hits in which event numbers or clocks that start again belong to another run.
SEPARATE_RUNS = "separate-runs"
_SIGNATURE_BYTES = 64


class Format(NamedTuple):
    """A reader, and the first bytes or the endings that mark its files.

    With neither, it is offered every file that is still unread, and returns None for one that is not its own.
    """

    open: Callable[[Path], Opened | None]
    signatures: tuple[bytes, ...] = ()
    endings: tuple[str, ...] = ()


def _open_table(data: Data) -> Opened:
    """Parquet, a folder of it, or a table in memory."""
    parts = Parts(data)
    sheet = Sheet(
        parts.columns, lambda columns, _: as_blocks(parts.raw_chunks(columns), columns, parts.name), lambda: parts.rows
    )
    is_events = "crystal" in parts.columns and parts.schema.field("crystal").type.num_fields
    kind = "events" if is_events else "singles" if set(SINGLES) <= set(parts.columns) else "hits"
    return Opened(Path(parts.name), "Parquet", kind, {kind: sheet}, parts)  # type: ignore[arg-type]


# Marked files go to their readers first. The digitisers' files are then picked out together, since one may need the
# header of another. The rest go to the unmarked formats, in this order. Those of text refuse a binary file.
FORMATS = [
    Format(_open_table, (b"PAR1",), (".parquet",)),
    Format(root.open_root, (b"root\0",), (".root",)),
    Format(arrays.open_arrays, (b"\x93NUMPY", b"PK\3\4"), (".npy", ".npz")),
    Format(text.open_geant4_csv),
    Format(gate.open_ascii),
    Format(spectra.open_spectrum),
    Format(text.open_delimited),
]


def _marked_formats(path: Path) -> list[Format]:
    head = first_bytes(path, _SIGNATURE_BYTES)
    return [one for one in FORMATS if head.startswith(one.signatures) or path.suffix.lower() in one.endings]


def _open_file(path: Path) -> Opened:
    if not first_bytes(path, 1):
        raise InputError(f"{path} is empty")
    unmarked = [one for one in FORMATS if not (one.signatures or one.endings)]
    return next(filter(None, (one.open(path) for one in _marked_formats(path) + unmarked)))


def is_separate_runs(layout: str | None) -> bool:
    return (layout or "").lower() == SEPARATE_RUNS


def open_files(given: Sequence[Data], layout: str | None = None) -> list[Opened]:
    """`layout` is the user's, for files that can be read in two ways."""
    if layout is not None and not (is_separate_runs(layout) or digitisers.is_layout(layout)):
        raise InputError(f"unknown layout {layout!r}: choose from {SEPARATE_RUNS}, {digitisers.LAYOUT_NAMES}")
    paths = [Path(data) if isinstance(data, str | os.PathLike) and not Path(data).is_dir() else None for data in given]
    recorded = digitisers.open_together([path for path in paths if path and not _marked_formats(path)], layout)
    opened = []
    for data, path in zip(given, paths, strict=True):
        file = (recorded.get(path) or _open_file(path)) if path else _open_table(data)
        if file.kind == "hits":
            if layout and not is_separate_runs(layout):
                raise InputError(f"{file.path} is a table of hits, which can't have the layout {layout}")
            if not any(sheet.known for sheet in file.sheets.values()):
                file = gate.recognised(file)
        opened.append(file)
    return opened
