"""Which files are a digitiser's, and how each is laid out."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from psloc.core.errors import InputError
from psloc.ingest.formats import compass, compass_csv, petsys
from psloc.ingest.formats.base import Opened, Sheet
from psloc.ingest.formats.petsys_packed import open_packed
from psloc.ingest.formats.record_lines import first_lines
from psloc.ingest.formats.records import Records, head_of

# For the help, and for the error on a name that no reader knows.
LAYOUT_NAMES = f"{', '.join(petsys.LAYOUTS)}, or a CoMPASS record's fields, as in compass-2:energy+short+waveform"
# A packed file has a zero byte in its first record, in the channel's number if nowhere else.
_HEAD_BYTES = 64


def is_layout(name: str) -> bool:
    return name.lower().startswith(("petsys", "compass"))


def _open_text(paths: Sequence[Path], stated: petsys.PetsysLayout | None) -> list[Opened]:
    headers, later, opened = {}, {}, []
    for path in paths:
        lines = first_lines(path)
        if header := compass_csv.find_header(lines):
            headers[path] = header
        elif compass_csv.is_later_file(lines):
            later[path] = lines[0]
        elif found := petsys.open_text(path, lines, stated):
            opened.append(found)
        elif stated:
            raise InputError(f"{path} does not have the layout {stated}")
    return opened + compass_csv.open_csv(headers, later)


def open_together(paths: Sequence[Path], stated: str | None = None) -> dict[Path, Opened]:
    """The digitiser's files among all the user's `paths`, since one may need the header of another.

    An empty file is taken only beside others. `stated` is the user's `--layout`, which may be another reader's.
    """
    if stated and not is_layout(stated):
        return {}
    name = (stated or "").lower()
    as_compass, as_petsys = compass.LAYOUTS.get(name), petsys.LAYOUTS.get(name)
    if stated and not (as_compass or as_petsys):
        known = compass.LAYOUTS if name.startswith("compass") else petsys.LAYOUTS
        raise InputError(f"there is no layout {stated!r}: choose from {', '.join(known)}")
    binary, packed, text, silent = [], [], [], []
    for path in dict.fromkeys(paths):
        head, ending = head_of(path, _HEAD_BYTES), path.suffix.lower()
        is_blank = len(head) < _HEAD_BYTES and not head.decode("utf-8-sig", "replace").strip()
        if is_blank or (ending == ".lidx" and path.with_suffix(".ldat") in paths):
            silent.append(path)
        elif b"\0" in head and (as_petsys or (ending in (".ldat", ".dat") and not as_compass)):
            packed.append(path)
        elif ending == ".bin" or compass.has_header(head) or (b"\0" in head and as_compass):
            binary.append(path)
        elif b"\0" not in head:
            text.append(path)
    opened = compass.open_binary(binary, as_compass) + open_packed(packed, as_petsys) + _open_text(text, as_petsys)
    if opened:
        opened += [Records.of(lambda _: iter(())).alone_in(path, opened[0].format) for path in silent]
    return {file.path: file for file in opened}


def from_trees(path: Path, trees: Mapping[str, Sheet]) -> Opened | None:
    """The ROOT file as a digitiser's, or None if its trees are another program's."""
    return (petsys.from_tree(path, trees["data"]) if "data" in trees else None) or compass.from_trees(path, trees)
