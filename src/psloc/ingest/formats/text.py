"""Delimited text, as programs write it and as people and spreadsheets save it."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from psloc.core.errors import InputError
from psloc.data.dataset import reading
from psloc.ingest.formats.base import ENTRY, Block, Opened, Sheet, as_blocks, names_particles
from psloc.ingest.tally import Tally

# The start of a file from which its layout is told, and the lines of that in which its header is sought.
_HEAD_CHARACTERS, _HEADER_LINES = 1 << 18, 200
NUMBER = re.compile(r"[+\-−]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_WHOLE = re.compile(r"[+-]?\d+")
_GEANT4_COLUMN = re.compile(r"(?P<type>(unsigned )?\S+)\s+(?P<name>.+)")
_BLOCK_CHARACTERS = 1 << 20
# A failed cast is slow, so these few are tried first.
_TRIAL_CELLS = 50
_EMPTY = ("", "na", "n/a", "nan", "null", "none", "#n/a")


def head_text(path: Path) -> str:
    with reading(path, "text"), path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_HEAD_CHARACTERS)


def head_lines(path: Path) -> list[str]:
    """The first whole lines of a file that must be text."""
    head = head_text(path)
    if "\0" in head:
        raise InputError(
            f"{path} is not UTF-8 text, nor a binary format that psloc reads: if it is text, save it as UTF-8"
        )
    return head.split("\n")[: -1 if len(head) == _HEAD_CHARACTERS else None]


def split_cells(lines: Sequence[str], delimiter: str, skip_blanks: bool = False) -> Iterator[list[str]]:
    """With `skip_blanks`, a quoted cell may start after blanks, which Arrow's reader does not allow."""
    longest = csv.field_size_limit()
    for line in lines:
        if delimiter == " ":
            yield line.split()
        else:
            cells = next(csv.reader([line[:longest]], delimiter=delimiter, skipinitialspace=skip_blanks), [])
            yield list(map(str.strip, cells))


class _Header(NamedTuple):
    delimiter: str
    line: int
    names: list[str]
    has_rows: bool


def _header(lines: Sequence[str], delimiter: str) -> _Header | None:
    """The longest line of names before the first line of numbers. Between blanks, it is the last such line."""
    best = None
    for number, cells in enumerate(split_cells(lines[:_HEADER_LINES], delimiter)):
        numeric, named = sum(bool(NUMBER.fullmatch(cell)) for cell in cells), sum(map(bool, cells))
        if best and 2 * numeric >= named > 1:
            return best._replace(has_rows=delimiter != " " or named == len(best.names))
        if not numeric and named > 1 and (not best or delimiter == " " or named > sum(map(bool, best.names))):
            best = _Header(delimiter, number, cells[1:] if cells[0] == "#" and delimiter == " " else cells, False)
    return best


@dataclass
class Delimited:
    """Where a text table's rows begin, and how to split them. A `delimiter` of one space stands for any blanks."""

    path: Path
    delimiter: str
    columns: list[str]
    skipped_lines: int
    decimal_comma: bool = False
    # The columns whose cells hold lists, and what separates their values.
    list_columns: Sequence[str] = ()
    list_delimiter: str = ""

    @classmethod
    def find(cls, path: Path) -> "Delimited":
        """The delimiter is the one that splits the header into the most names."""
        lines = head_lines(path)
        found = [option for delimiter in ",;\t|" if (option := _header(lines, delimiter))]
        # Names may have blanks in them, so blanks separate cells only where they split a line of numbers.
        blanks = _header(lines, " ")
        if blanks and blanks.has_rows and not any(one.has_rows for one in found):
            found = [blanks]
        if not found:
            raise InputError(f"{path} has no header: no line names its columns, between commas, semicolons or tabs")
        delimiter, header, names, _ = max(found, key=lambda option: sum(map(bool, option.names)))
        folded = [name.lower() for name in names if name]
        if twice := [name for name in folded if folded.count(name) > 1]:
            raise InputError(f"{path} has two columns named {twice[0]}")
        cells = [] if delimiter == "," and '"' not in "".join(lines) else split_cells(lines[header + 1 :], delimiter)
        commas = [cell for row in cells for cell in row if "," in cell and NUMBER.fullmatch(cell)]
        if commas and all(_THOUSANDS.fullmatch(cell) for cell in commas):
            raise InputError(
                f"{path}: is {commas[0]} a decimal or thousands? Save it with decimal points and no grouping"
            )
        names = [name or f"column {number}" for number, name in enumerate(names, 1)]
        return cls(path, delimiter, names, header + 1, bool(commas))

    def _ragged(self, line: int, cells: int, text: str) -> InputError:
        if text.startswith("#class"):
            return InputError(f"{self.path}: line {line} begins another table. Import the tables as separate files")
        return InputError(f"{self.path}: line {line} has {cells} cells, not {len(self.columns)}: {text[:80]!r}")

    def cells(self, columns: Sequence[str], tally: Tally) -> Iterator[pa.RecordBatch]:
        """The named columns as trimmed text. Rows with nothing in them are dropped."""
        split = self._between_blanks if self.delimiter == " " else self._between_delimiters
        with reading(self.path, "text"), self.path.open(encoding="utf-8-sig", errors="replace") as file:
            first_line = 1 + sum(1 for _ in islice(file, self.skipped_lines))
            while text := file.read(_BLOCK_CHARACTERS) + file.readline():
                yield split(text, first_line, columns, tally)
                first_line += text.count("\n")

    def _between_blanks(self, text: str, first_line: int, columns: Sequence[str], tally: Tally) -> pa.RecordBatch:
        """A last line that is short and has no line end is from a job that was killed, and is dropped."""
        lines = pc.utf8_trim(pa.array(text.removesuffix("\n").split("\n")), " \t\x1a")
        rows, filled = pc.ascii_split_whitespace(lines), pc.binary_length(lines).to_numpy() > 0
        lengths = pc.list_value_length(rows).to_numpy()
        tally.skip("empty rows", np.count_nonzero(~filled))
        if filled[-1] and lengths[-1] < len(self.columns) and not text.endswith("\n"):
            tally.skip("cut off at the file's end", 1)
            filled[-1] = False
        for row in np.flatnonzero(filled & (lengths != len(self.columns)))[:1].tolist():
            raise self._ragged(first_line + row, lengths[row], lines[row].as_py())
        rows = rows.filter(filled)
        return pa.record_batch({name: pc.list_element(rows, self.columns.index(name)) for name in columns})

    def _between_delimiters(self, text: str, first_line: int, columns: Sequence[str], tally: Tally) -> pa.RecordBatch:
        ragged, data, types = [], text.encode(), dict.fromkeys(columns, pa.string())

        def skip(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(f' \t"{self.delimiter}\x1a'):
                ragged.append(row)
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, column_names=self.columns, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, invalid_row_handler=skip),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types)),
        )
        for row in ragged[:1]:
            lines_before = f"\n{text}\n".partition(f"\n{row.text}\n")[0].count("\n")
            raise self._ragged(first_line + lines_before, row.actual_columns, row.text)
        trimmed = [pc.utf8_trim_whitespace(column.combine_chunks()) for column in table.columns]
        longest = pc.max_element_wise(*map(pc.binary_length, trimmed))
        # Where cells hold lists, a row of empty cells is an event with no hits.
        filled = pc.greater_equal(longest, 0 if self.list_columns else 1)
        tally.skip("empty rows", filled.false_count)
        return pa.record_batch(trimmed, table.schema.names).filter(filled)

    def _lists(self, text: pa.Array, column: str) -> pa.Array:
        pieces = pc.split_pattern(pc.if_else(pc.equal(text, ""), None, text), self.list_delimiter)
        return pa.ListArray.from_arrays(pieces.offsets, self._numbers(pieces.values, column))

    def _numbers(self, text: pa.Array, column: str) -> pa.Array:
        if names_particles(column):
            return text
        if self.decimal_comma:
            dotted = text.filter(pc.match_substring(text, "."))
            if len(dotted) and pc.any(pc.match_substring_regex(dotted, r"^-?[1-9]\d{0,2}\.\d{3}(\.|,|$)")).as_py():
                raise InputError(
                    f"{self.path} has decimal commas, so {dotted[0]} in {column} is ambiguous: remove the grouping"
                )
        for kind in (pa.int64(), pa.float64()):
            with suppress(pa.ArrowInvalid):
                text[:_TRIAL_CELLS].cast(kind)
                return text.cast(kind)
        if pc.any(pc.equal(pc.utf8_ltrim(text, "\ufeff"), column)).as_py():
            raise InputError(f"{self.path} has its header more than once. Import the tables as separate files")
        truth_values = pc.index_in(pc.ascii_lower(text), pa.array(["false", "true"]))
        if len(text) and not truth_values.null_count:
            return truth_values
        text = pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(_EMPTY)), None, pc.replace_substring(text, "−", "-"))
        try:
            return (pc.replace_substring(text, ",", ".") if self.decimal_comma else text).cast(pa.float64())
        except pa.ArrowInvalid as error:
            value = "".join(re.findall(r"'.*'", str(error))[:1])
            raise InputError(f"{self.path}: the column {column} has {value}, which is not a number") from None

    def blocks(self, columns: Sequence[str], tally: Tally) -> Iterator[Block]:
        stored = [name for name in columns if name != ENTRY]
        parse = {name: self._lists if name in self.list_columns else self._numbers for name in stored}
        batches = self.cells(stored, tally)
        parsed = (pa.record_batch({name: parse[name](batch[name], name) for name in stored}) for batch in batches)
        return as_blocks(parsed, columns, str(self.path))

    def sheet(self) -> Sheet:
        return Sheet(self.columns, self.blocks, lambda: sum(map(len, self.cells(self.columns, Tally()))))


def numbered_columns(count: int) -> list[str]:
    return [f"column {number}" for number in range(1, count + 1)]


def open_delimited(path: Path) -> Opened:
    """A table of hits or, if it has no header and only whole numbers between blanks, of amplitudes."""
    rows = [cells for cells in split_cells(head_lines(path)[:_HEADER_LINES], " ") if cells]
    if rows and all(_WHOLE.fullmatch(cell) for cells in rows for cell in cells):
        table = Delimited(path, " ", numbered_columns(len(rows[0])), 0)
        return Opened(path, "text table with no header", "amplitudes", {"amplitudes": table.sheet()})
    return Opened(path, "text table", "hits", {"hits": Delimited.find(path).sheet()})


def open_geant4_csv(path: Path) -> Opened | None:
    """One thread's ntuple. The first lines, which begin with #, describe it and give no units."""
    lines = head_lines(path)
    if not lines or not lines[0].startswith("#class"):
        return None
    header = [line.strip().split(maxsplit=1) for line in takewhile(lambda line: line.startswith("#"), lines)]
    settings = {words[0]: words[-1] for words in header}
    # A type and a name. The name may have blanks, and a list's type ends in [].
    columns = [_GEANT4_COLUMN.fullmatch(words[-1]) for words in header if words[0] == "#column"]
    # As ASCII codes: by default a comma and a semicolon.
    separators = [settings.get("#separator", "44"), settings.get("#vector_separator", "59")]
    if not (columns and all(columns) and all(code.isdecimal() and 0 < int(code[:4]) < 128 for code in separators)):
        raise InputError(f"{path} has a damaged Geant4 ntuple header")
    delimiter, inner = (chr(int(code)) for code in separators)
    names = [column["name"] for column in columns if column]
    lists = [column["name"] for column in columns if column and column["type"].endswith(("[]", ">"))]
    table = Delimited(path, delimiter, names, len(header), list_columns=lists, list_delimiter=inner)
    return Opened(path, "Geant4 ntuple (CSV)", "hits", {settings.get("#title", path.stem): table.sheet()})
