"""Which files are a digitiser's, and how each is laid out.

Call `open_together` once, with all the files that the user gave, before trying any other outside format. It returns the
ones that are CoMPASS's or PETsys's, and leaves Parquet, ROOT, NumPy and all other files alone. It takes an empty file
only beside a digitiser's others. For a ROOT file, call `from_trees` with its trees.

`stated` is the user's `--layout`. A name for which `is_layout` is false is another reader's, and nothing is taken.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from psloc.io.dataset import reading
from psloc.io.formats import compass, petsys, text
from psloc.io.formats.base import Opened, Sheet

# For the help, and for the error on a name that no reader knows.
LAYOUT_NAMES = "petsys-singles, petsys-groups, petsys-coincidences, compass-1:FIELDS, compass-2:FIELDS"
_OTHER_SIGNATURES = (b"PAR1", b"root\0", b"\x93NUMPY", b"PK\3\4")
_OTHER_ENDINGS = (".parquet", ".root", ".npy", ".npz")
_PETSYS_LINE = re.compile(r"\d+\t-?[\d.eE+-]+\t\d+")


def is_layout(name: str) -> bool:
    return name.lower().startswith(("petsys", "compass"))


def open_together(paths: Sequence[Path], stated: str | None = None) -> dict[Path, Opened]:
    """The digitiser's files among `paths`. A later file of a split run may need the header of another."""
    opened: dict[Path, Opened] = {}
    if stated and not is_layout(stated):
        return opened
    layout, header = None, None
    for path in paths:
        with reading(path), path.open("rb") as file:
            head = file.read(64)
        ending = path.suffix.lower()
        if not head or head.startswith(_OTHER_SIGNATURES) or ending in _OTHER_ENDINGS:
            continue
        if ending in (".ldat", ".dat") and b"\0" in head:
            name, sheet = "PETsys singles", petsys.packed_sheet(path)
        elif ending == ".bin" or int.from_bytes(head[:2], "little") & 0xFFF0 == compass.MAGIC:
            layout, start = compass.find_layout(path, layout)
            name, sheet = f"CoMPASS binary {layout.version}", compass.binary_sheet(path, layout, start)
        elif b"\0" in head:
            continue
        elif header and re.match(rb"\d+;\d+;\d+;", head):
            name, sheet = "CoMPASS CSV", compass.csv_sheet(path, header)
        elif compass.is_csv_header(line := text.head_lines(path)[0]):
            header, name, sheet = line, "CoMPASS CSV", compass.csv_sheet(path, line)
        elif _PETSYS_LINE.fullmatch(line.strip()):
            table = text.Delimited(path, "\t", list(petsys.COLUMNS), 0).sheet()
            name, sheet = "PETsys singles (text)", petsys.from_table(table, path)
        else:
            continue
        opened[path] = Opened(path, name, "singles", {"singles": sheet})
    return opened


def from_trees(path: Path, trees: Mapping[str, Sheet]) -> Opened | None:
    """The ROOT file as a digitiser's, or None if its trees are another program's."""
    if "data" in trees and set(petsys.COLUMNS) <= set(trees["data"].columns):
        return Opened(path, "PETsys singles (ROOT)", "singles", {"data": petsys.from_table(trees["data"], path)})
    return None
