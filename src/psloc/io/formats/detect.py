"""Which format a file has: by its first bytes, and by its ending where the format has no signature."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from psloc.errors import InputError
from psloc.io.dataset import Data, Parts, reading
from psloc.io.formats import compass, petsys, text
from psloc.io.formats.arrays import open_arrays
from psloc.io.formats.base import SINGLES, Block, Opened, Sheet, as_block
from psloc.io.tally import Tally

_PETSYS_LINE = re.compile(r"\d+\t-?[\d.eE+-]+\t\d+")


def _table(data: Data) -> Opened:
    parts = Parts(data)

    def blocks(columns: Sequence[str], _: Tally) -> Iterator[Block]:
        return (as_block(batch, parts.name) for batch in parts.raw_chunks(columns))

    is_events = "crystal" in parts.columns and parts.schemas[0].field("crystal").type.num_fields
    kind = "events" if is_events else "singles" if set(SINGLES) <= set(parts.columns) else "hits"
    sheet = Sheet(parts.columns, blocks, lambda: parts.rows)
    return Opened(Path(parts.name), "Parquet", kind, {kind: sheet}, parts)  # type: ignore[arg-type]


def _text(path: Path) -> Opened:
    lines = text.head_lines(path)
    if lines[0].startswith("#class"):
        return Opened(path, "Geant4 ntuple (CSV)", "hits", dict([text.geant4_csv(path, lines)]))
    if compass.is_csv_header(lines[0]):
        return Opened(path, "CoMPASS CSV", "singles", {"singles": compass.csv_sheet(path, lines[0])})
    if _PETSYS_LINE.fullmatch(lines[0].strip()):
        table = text.Delimited(path, "\t", list(petsys.COLUMNS), 0).sheet()
        return Opened(path, "PETsys singles (text)", "singles", {"singles": petsys.from_table(table, path)})
    return Opened(path, "text table", "hits", {"hits": text.Delimited.find(path).sheet()})


def open_files(given: Sequence[Data], stated: str | None = None) -> list[Opened]:
    """In order, since a file of a split CoMPASS run may need the layout of the one before it."""
    opened, layout, header = [], None, None
    for data in given:
        if not isinstance(data, str | os.PathLike) or Path(data).is_dir():
            opened.append(_table(data))
            continue
        path = Path(data)
        with reading(path), path.open("rb") as file:
            head = file.read(64)
        ending = path.suffix.lower()
        if not head:
            raise InputError(f"{path} is empty")
        if head.startswith(b"PAR1") or ending == ".parquet":
            opened.append(_table(path))
        elif head.startswith(b"root\0") or ending == ".root":
            from psloc.io.formats.root import open_root

            opened.append(open_root(path))
        elif head.startswith((b"\x93NUMPY", b"PK\3\4")) or ending in (".npy", ".npz"):
            opened.append(open_arrays(path, head.startswith(b"PK")))
        elif ending in (".ldat", ".dat") and b"\0" in head:
            opened.append(Opened(path, "PETsys singles", "singles", {"singles": petsys.packed_sheet(path)}))
        elif ending == ".bin" or int.from_bytes(head[:2], "little") & 0xFFF0 == compass.MAGIC:
            layout, start = compass.find_layout(path, layout)
            sheet = compass.binary_sheet(path, layout, start)
            opened.append(Opened(path, f"CoMPASS binary {layout.version}", "singles", {"singles": sheet}))
        elif header and re.match(rb"\d+;\d+;\d+;", head):
            opened.append(Opened(path, "CoMPASS CSV", "singles", {"singles": compass.csv_sheet(path, header)}))
        else:
            opened.append(_text(path))
            header = text.head_lines(path)[0] if opened[-1].format == "CoMPASS CSV" else None
    return opened
