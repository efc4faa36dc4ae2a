"""What the digitisers' readers share: their kind of table, and reading a binary file in blocks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from psloc.core.errors import InputError
from psloc.data.dataset import first_bytes, reading
from psloc.ingest.formats.base import SINGLES, Block, Opened, Sheet
from psloc.ingest.tally import Tally

READ_BYTES = 1 << 24
# The start of a file from which its layout is told.
HEAD_BYTES = 1 << 20
# 53 days, which leaves room in 64 bits for a window after it.
MAX_TIME_PS = 1 << 62

Blocks = Callable[[Tally], Iterator[Block]]
_Layout = TypeVar("_Layout")


@dataclass
class Records(Sheet):
    """A digitiser's table, whose blocks have one row for each single."""

    # Tables with different values are not parts of one run: the steps of a scan, or raw and filtered records.
    choice: str = ""
    # Whether the format writes a single again for each coincidence that it is in.
    repeats: bool = False
    # Whether the amplitudes are known to be times over threshold.
    over_threshold: bool = False

    @classmethod
    def of(cls, blocks: Blocks, singles_in_a_row: int = 1) -> "Records":
        def rows() -> int:
            return sum(len(block["channel"]) for block in blocks(Tally())) // singles_in_a_row

        return cls(SINGLES, lambda _, tally: blocks(tally), rows)

    def alone_in(self, path: Path, format_name: str) -> Opened:
        return Opened(path, format_name, "singles", {"singles": self})


def head_of(path: Path, size: int = HEAD_BYTES) -> bytes:
    return first_bytes(path, size, "digitiser's")


def is_energy(values: np.ndarray) -> np.ndarray:
    """Whether each is 0 or of an ordinary size, as other fields' bytes seldom are when a wrong layout reads them."""
    return (values == 0) | ((abs(values) > 1e-9) & (abs(values) < 1e9))


def settled(fitting: Mapping[Path, set[_Layout]]) -> dict[Path, _Layout]:
    """Each file's layout, from those that fit it. Where several do, it is the one that fits the other files too."""
    common = set.intersection(*fitting.values()) if fitting else set()
    chosen = {}
    for path, own in fitting.items():
        if len(layouts := common or own) > 1:
            names = " or ".join(sorted(f"--layout {layout}" for layout in layouts))
            raise InputError(f"{path} fits several layouts: give it with its run's other files, or choose {names}")
        (chosen[path],) = layouts
    return chosen


def unpacked(
    path: Path,
    spans: Sequence[tuple[int, int]],
    unpack: Callable[[bytes], tuple[np.ndarray, int]],
    longest: int,
    tally: Tally,
) -> Iterator[np.ndarray]:
    """The records in `spans` of bytes, each of at most `longest`.

    `unpack` gives the whole records at the start of some bytes, and their length.
    """
    with reading(path, "digitiser's"), path.open("rb") as file:
        for start, stop in spans:
            file.seek(start)
            rest, count = b"", 0
            while more := file.read(min(READ_BYTES, stop - file.tell())):
                data = rest + more
                found, used = unpack(data)
                rest, count = data[used:], count + len(found)
                if len(rest) > longest:
                    raise InputError(f"{path} is damaged: the records after number {count:,} make no sense")
                yield found
            if rest:
                tally.skip("cut off in mid-record", 1)
                tally.note(
                    f"{path.name} is cut off {len(rest)} bytes into a record. Its {count:,} whole records were kept."
                )


def at_bytes(data: bytes, kind: np.dtype, starts: Sequence[int] | np.ndarray) -> np.ndarray:
    """The records that begin at `starts`."""
    if not len(starts):
        return np.empty(0, kind)
    return np.ndarray((len(data) - kind.itemsize + 1,), kind, data, strides=(1,))[starts]
