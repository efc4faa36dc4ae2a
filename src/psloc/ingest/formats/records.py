"""A digitiser's records, from a binary file or from lines of text, in which unnamed samples may follow each."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from psloc.core.errors import InputError
from psloc.data.dataset import first_bytes, reading
from psloc.ingest.formats.base import SINGLES, Block, Opened, Sheet
from psloc.ingest.tally import Tally

READ_BYTES = 1 << 24
# The start of a file from which its layout is told.
HEAD_BYTES = 1 << 20
# 53 days, which leaves room in 64 bits for a window after it.
MAX_TIME_PS = 1 << 62

# Gives the whole records at the start of some bytes, and the bytes that they take.
Unpack = Callable[[bytes], tuple[np.ndarray, int]]
_Layout = TypeVar("_Layout")
# `counts` is an amplitude that the digitiser writes as a whole number, and `real` one that it writes with decimals.
CellKind = Literal["whole", "counts", "real", "flags"]
_AS_WRITTEN = {
    "whole": pa.int64(),
    "counts": pa.int32(),
    "real": pa.float32(),
    "flags": pa.dictionary(pa.int32(), pa.string()),
}
_GROUPED = r"^-?[1-9]\d{0,2}([.,'’ \x{a0}\x{202f}]\d{3})+$"
_WHOLE = r"^-?\d{1,19}([.,]00?)?$"
_REAL = r"(?i)^[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|nan|inf)$"
_EMPTY = r"(?i)^(na|n/a|nan|null|none|#.*)?$"
_UNIT = r"(?i)[\s\x{a0}]*(kev|mev|ev|ch)$"
# Stands for a comma between quotes, while the line is split at the others.
_QUOTED_COMMA = "\x1f"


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
    def of(cls, blocks: Callable[[Tally], Iterator[Block]], singles_in_a_row: int = 1) -> "Records":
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
    path: Path, unpack: Unpack, longest: int, spans: Sequence[tuple[int, int]], tally: Tally
) -> Iterator[np.ndarray]:
    """The records in `spans` of bytes, each of at most `longest`."""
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


def split_line(line: str) -> tuple[str, list[str]]:
    """The delimiter, with a space for any run of spaces, and the cells."""
    delimiter = next((mark for mark in ";\t|," if mark in line), " ")
    cells = line.replace('"', "").split(None if delimiter == " " else delimiter)
    return delimiter, [cell.strip() for cell in cells]


class _BadCell(Exception):
    """Its arguments are the row and the fault."""


def _refuse(text: pa.Array, bad: pa.Array, fault: str) -> None:
    if (row := pc.index(bad, True).as_py()) >= 0:
        raise _BadCell(row, f"{text[row].as_py()[:40]!r}, {fault}")


def _flags(text: pa.DictionaryArray) -> np.ndarray:
    values = []
    for index, cell in enumerate(text.dictionary.to_pylist()):
        if not re.fullmatch(r"0x[\da-f]{1,8}|\d|(?=.*[a-f])[\da-f]{1,8}", cell.lower()):
            fault = "which may be decimal or hexadecimal" if cell.isdigit() else "which is not hexadecimal"
            raise _BadCell(pc.index(text.indices, index).as_py(), f"{cell[:40]!r}, {fault}: write flags as in 0x4000")
        values.append(int(cell, 16))
    return np.array(values, np.uint32)[text.indices.to_numpy()]


def _numbers(text: pa.Array, kind: CellKind) -> np.ndarray:
    """Cells as a spreadsheet may have saved them. Energies with a unit are given in keV."""
    if kind == "flags":
        return _flags(text.dictionary_encode())
    bare = text if kind == "whole" else pc.replace_substring_regex(text, _UNIT, "")
    grouped = pc.match_substring_regex(bare, r"^-?[1-9]\d{0,2},\d{3}$" if kind == "real" else _GROUPED)
    _refuse(text, grouped, "which may have decimals or thousands: save numbers with decimal points and no grouping")
    if kind == "whole":
        rounded = pc.match_substring_regex(text, r"^[\d.,]+[eE]")
        _refuse(text, rounded, "which a spreadsheet has rounded, so its digits are lost: use the digitiser's own file")
        _refuse(text, pc.invert(pc.match_substring_regex(text, _WHOLE)), "which is not a whole number")
        return pc.replace_substring_regex(text, "[.,].*", "").cast(pa.int64()).to_numpy()
    _refuse(text, pc.invert(pc.match_substring_regex(bare, _REAL)), "which is not a number")
    in_mev, in_ev = (np.array(pc.match_substring_regex(text, f"(?i){unit}$")) for unit in ("mev", "[^km]ev"))
    values = pc.replace_substring(bare, ",", ".").cast(pa.float32()).to_numpy()
    with np.errstate(over="ignore"):
        return (values * np.select([in_mev, in_ev], [1e3, 1e-3], 1.0)).astype(np.float32)


@dataclass
class RecordLines:
    """`columns` has each wanted column's place in a line, and its kind."""

    path: Path
    delimiter: str
    skipped_lines: int
    columns: Mapping[str, tuple[int, CellKind]]
    # Matches the lines between the records that are no records, such as the header again.
    between: str | None = None

    @property
    def width(self) -> int:
        return 1 + max(place for place, _ in self.columns.values())

    def blocks(self, tally: Tally) -> Iterator[Block]:
        rest, first, to_skip = b"", 1 + self.skipped_lines, self.skipped_lines
        with reading(self.path, "text"), self.path.open("rb") as file:
            while more := file.read(READ_BYTES):
                data = rest + (more if b"\n" in more else more.replace(b"\r", b"\n"))
                if to_skip:
                    data, to_skip = b"".join(data.split(b"\n", to_skip)[to_skip:]), 0
                whole, _, rest = data.rpartition(b"\n")
                if len(rest) > READ_BYTES:
                    raise InputError(f"{self.path} has a line of over {READ_BYTES:,} bytes, which is no record")
                if whole:
                    yield self._as_written(whole) or self._as_saved(whole, first, tally)
                    first += whole.count(b"\n") + 1
        _, cells = split_line(rest.decode(errors="replace").strip("\x1a"))
        if any(cells) and (len(cells) < self.width or cells[self.width - 1] in ("", "0x")):
            tally.skip("cut off in mid-record", 1)
            tally.note(f"{self.path.name} is cut off in its last line. Its whole lines were kept.")
        elif any(cells):
            yield self._as_written(rest) or self._as_saved(rest, first, tally)

    def _as_written(self, data: bytes) -> Block | None:
        """The quick way, for lines of one length with nothing unusual in them."""
        types = {f"f{place}": _AS_WRITTEN[kind] for place, kind in self.columns.values()}
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(use_threads=False, autogenerate_column_names=True, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter),
                pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[]),
            )
            cells = zip(self.columns.items(), (column.combine_chunks() for column in table.columns), strict=True)
            return {name: _flags(cell) if kind == "flags" else cell.to_numpy() for (name, (_, kind)), cell in cells}
        except (pa.ArrowException, _BadCell):
            return None

    def _cells(self, data: bytes, first: int) -> tuple[pa.ListArray, np.ndarray]:
        """The cells of the lines that should be records, and those lines' numbers."""
        text = data.decode(errors="replace").replace("\ufeff", "").replace("−", "-")
        if self.delimiter == ",":
            text = re.sub(r'"[-\d.]+,[^"]*"', lambda cell: cell[0].replace(",", _QUOTED_COMMA), text)
        lines = pc.split_pattern(pa.array([text.replace('"', "")]), "\n").flatten()
        lines = pc.utf8_trim(lines, " \r\x1a")
        ignored = r"^[\s;,|]*$|^#(\s|$)" + (f"|{self.between}" if self.between else "")
        kept = np.flatnonzero(pc.invert(pc.match_substring_regex(lines, ignored)))
        if self.delimiter == " ":
            return pc.utf8_split_whitespace(lines.take(kept), max_splits=self.width), first + kept
        return pc.split_pattern(lines.take(kept), self.delimiter, max_splits=self.width), first + kept

    def _as_saved(self, data: bytes, first: int, tally: Tally) -> Block:
        cells, lines = self._cells(data, first)
        if len(short := lines[pc.list_value_length(cells).to_numpy() < self.width]):
            raise InputError(f"{self.path}: line {short[0]:,} has fewer than the {self.width} cells of a record")
        columns = {
            name: pc.replace_substring(pc.utf8_trim_whitespace(pc.list_element(cells, place)), _QUOTED_COMMA, ",")
            for name, (place, _) in self.columns.items()
        }
        filled = np.all([pc.invert(pc.match_substring_regex(cell, _EMPTY)) for cell in columns.values()], axis=0)
        tally.skip("with an empty cell", np.count_nonzero(~filled))
        block = {}
        for name, (_, kind) in self.columns.items():
            try:
                block[name] = _numbers(columns[name].filter(filled), kind)
            except _BadCell as bad:
                row, fault = bad.args
                raise InputError(f"{self.path}: in line {lines[filled][row]:,}, {name} is {fault}") from None
            except pa.ArrowInvalid as error:
                raise InputError(f"{self.path}: {name} has a number out of range ({str(error)[:100]})") from None
        return block
