"""ROOT files: their trees, whichever program wrote them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from psloc.core.errors import InputError, PslocError
from psloc.ingest.formats import compass, petsys
from psloc.ingest.formats.base import Opened, Sheet, as_blocks

BLOCK_ROWS = 1 << 19


@contextmanager
def opened_root(path: Path) -> Iterator[Any]:
    import uproot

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
    def batches(columns: Sequence[str]) -> Iterator[pa.Table]:
        import awkward

        with opened_root(path) as root:
            # A filter, since uproot would evaluate a list of names as expressions.
            for arrays in root[name].iterate(filter_name=lambda branch: branch in columns, step_size=BLOCK_ROWS):
                yield awkward.to_arrow_table(arrays, extensionarray=False)

    rows = int(tree.num_entries)
    return Sheet(list(tree.keys()), lambda columns, _: as_blocks(batches(columns), columns, str(path)), lambda: rows)


def open_root(path: Path) -> Opened:
    with opened_root(path) as root:
        # Without its cycle, a name means the newest.
        names = root.keys(cycle=False, filter_classname=["TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple"])
        sheets = {name: _tree(path, name, root[name]) for name in names}
        # The header says where the file ended when it was last saved.
        unsaved = path.stat().st_size - root.file.fEND
    unclosed = f"{path} was not closed, as when its job is killed or still runs"
    if not sheets:
        raise InputError(f"{unclosed}, and no tree had been saved" if unsaved else f"{path} has no trees")
    found = (petsys.from_tree(path, sheets["data"]) if "data" in sheets else None) or compass.from_trees(path, sheets)
    found = found or Opened(path, "ROOT ntuples", "hits", sheets, has_named_sheets=True)
    if unsaved:
        found.notes = [f"{unclosed}: the {unsaved:,} bytes written after its last save are not read."]
    return found
