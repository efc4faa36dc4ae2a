"""The list of formats, and which of them a file has."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from psloc.core.errors import InputError
from psloc.data.dataset import Data, Parts, first_bytes
from psloc.ingest.formats import arrays, compass, gate, petsys, root, spectra, text
from psloc.ingest.formats.base import SINGLES, Opened, Sheet, as_blocks
from psloc.ingest.formats.records import Records

# The layout of tables of hits in which event numbers or clocks that start again belong to another run.
SEPARATE_RUNS = "separate-runs"
# Enough for a signature, and for one packed record. Such a record always has a zero byte, and text never has.
_HEAD_BYTES = 64
# A digitiser's text may have a title of so many lines.
_HEAD_LINES = 50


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
    head = first_bytes(path, _HEAD_BYTES)
    return [one for one in FORMATS if head.startswith(one.signatures) or path.suffix.lower() in one.endings]


def _open_file(path: Path) -> Opened:
    if not first_bytes(path, 1):
        raise InputError(f"{path} is empty")
    unmarked = [one for one in FORMATS if not (one.signatures or one.endings)]
    return next(filter(None, (one.open(path) for one in _marked_formats(path) + unmarked)))


def _open_digitisers(paths: Sequence[Path], layout: str) -> dict[Path, Opened]:
    """The digitiser's files among the `paths`. An empty file is taken only beside others."""
    as_compass, as_petsys = compass.LAYOUTS.get(layout), petsys.LAYOUTS.get(layout)
    binary, packed, silent, heads = [], [], [], {}
    for path in dict.fromkeys(paths):
        head, ending = first_bytes(path, _HEAD_BYTES), path.suffix.lower()
        is_blank = len(head) < _HEAD_BYTES and not head.decode("utf-8-sig", "replace").strip()
        if is_blank or (ending == ".lidx" and path.with_suffix(".ldat") in paths):
            silent.append(path)
        elif b"\0" in head and (as_petsys or (ending in (".ldat", ".dat") and not as_compass)):
            packed.append(path)
        elif ending == ".bin" or compass.has_header(head) or (b"\0" in head and as_compass):
            binary.append(path)
        elif b"\0" not in head:
            # Not `head_lines`, which refuses a file whose end is zeros, as a crash may leave it.
            heads[path] = text.head_text(path).split("\n", _HEAD_LINES)[:_HEAD_LINES]
    opened = compass.open_binary(binary, as_compass) + petsys.open_packed(packed, as_petsys) + compass.open_csv(heads)
    files = {file.path: file for file in opened}
    for path, lines in heads.items():
        if file := files.get(path) or petsys.open_text(path, lines, as_petsys):
            files[path] = file
        elif as_petsys:
            raise InputError(f"{path} does not have the layout {as_petsys}")
    if first := next(iter(files.values()), None):
        files |= {path: Records.of(lambda _: iter(())).alone_in(path, first.format) for path in silent}
    return files


def _require_layout(layout: str) -> None:
    for maker, known in (("compass", compass.LAYOUTS), ("petsys", petsys.LAYOUTS)):
        if layout.lower().startswith(maker) and layout.lower() not in known:
            raise InputError(f"there is no layout {layout!r}: choose from {', '.join(known)}")
    if layout.lower() not in (SEPARATE_RUNS, *compass.LAYOUTS, *petsys.LAYOUTS):
        raise InputError(
            f"unknown layout {layout!r}: choose from {SEPARATE_RUNS}, {', '.join(petsys.LAYOUTS)}, or a CoMPASS "
            "record's fields, as in compass-2:energy+short+waveform"
        )


def open_files(given: Sequence[Data], layout: str | None = None) -> list[Opened]:
    """`layout` is the user's, for files that can be read in two ways."""
    if layout is not None:
        _require_layout(layout)
    stated = (layout or "").lower()
    paths = [Path(data) if isinstance(data, str | os.PathLike) and not Path(data).is_dir() else None for data in given]
    unmarked = [path for path in paths if path and not _marked_formats(path)]
    recorded = {} if stated == SEPARATE_RUNS else _open_digitisers(unmarked, stated)
    opened = []
    for data, path in zip(given, paths, strict=True):
        file = (recorded.get(path) or _open_file(path)) if path else _open_table(data)
        if file.kind == "hits" and stated not in ("", SEPARATE_RUNS):
            raise InputError(f"{file.path} is a table of hits, which can't have the layout {layout}")
        if file.kind == "hits" and not any(sheet.known for sheet in file.sheets.values()):
            gate.recognise(file)
        opened.append(file)
    return opened
