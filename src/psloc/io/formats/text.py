"""Delimited text, as programs write it and as people and spreadsheets save it."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from psloc.errors import InputError
from psloc.io.dataset import reading
from psloc.io.formats.base import Block, Sheet, as_block
from psloc.io.tally import Tally

HEAD_BYTES = 1 << 18
NUMBER = re.compile(r"[+\-−]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_EMPTY = pa.array(["", "na", "n/a", "nan", "null", "none", "#n/a"])


def head_lines(path: Path) -> list[str]:
    """The file's first whole lines."""
    with reading(path), path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if b"\0" in head:
        raise InputError(
            f"{path} is not UTF-8 text, nor a binary format that psloc reads: if it is text, save it as UTF-8"
        )
    lines = re.split(r"\r\n|\r|\n", head.decode("utf-8-sig", errors="replace"))
    return lines[:-1] if len(head) == HEAD_BYTES else lines


@dataclass
class Delimited:
    """Where a text table's rows begin, and how to split them."""

    path: Path
    delimiter: str
    columns: list[str]
    skipped_lines: int
    decimal_comma: bool = False
    # What separates the values of a cell that holds a list, and the columns that do.
    lists: tuple[str, Sequence[str]] = ("", ())

    @classmethod
    def find(cls, path: Path) -> "Delimited":
        """The header is the longest line of names before the first line of numbers, and the delimiter is what
        splits it.
        """
        lines = head_lines(path)
        found = []
        for delimiter in ",;\t|":
            rows = [
                [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])] for line in lines[:200]
            ]
            header = None
            for number, cells in enumerate(rows):
                numeric, named = sum(bool(NUMBER.fullmatch(cell)) for cell in cells), sum(map(bool, cells))
                if header is not None and 2 * numeric >= named > 1:
                    break
                if not numeric and named > 1 and (header is None or named > sum(map(bool, rows[header]))):
                    header = number
            if header is not None:
                found.append((sum(map(bool, rows[header])), delimiter, header, rows[header]))
        if not found:
            raise InputError(f"{path} has no header: no line names its columns, between commas, semicolons or tabs")
        _, delimiter, header, names = max(found, key=lambda option: option[0])
        folded = [name.lower() for name in names if name]
        if twice := [name for name in folded if folded.count(name) > 1]:
            raise InputError(f"{path} has two columns named {twice[0]}")
        cells = [cell.strip() for row in csv.reader(lines[header + 1 :], delimiter=delimiter) for cell in row]
        commas = [cell for cell in cells if "," in cell and NUMBER.fullmatch(cell)]
        if commas and all(_THOUSANDS.fullmatch(cell) for cell in commas):
            raise InputError(
                f"{path}: is {commas[0]} a decimal or thousands? Save it with decimal points and no grouping"
            )
        names = [name or f"column {number}" for number, name in enumerate(names, 1)]
        return cls(path, delimiter, names, header + 1, bool(commas))

    def cells(self, columns: Sequence[str], tally: Tally) -> Iterator[pa.RecordBatch]:
        """The named columns as trimmed text. Rows with nothing in them are dropped."""
        faults: list[str] = []

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(f' \t"{self.delimiter}\x1a'):
                faults.append(
                    f"line {row.number} has {row.actual_columns} cells, not {row.expected_columns}: {row.text[:80]!r}"
                )
                return "error"
            return "skip"

        options = {
            "read_options": pyarrow.csv.ReadOptions(
                use_threads=False, skip_rows=self.skipped_lines, column_names=self.columns
            ),
            "parse_options": pyarrow.csv.ParseOptions(delimiter=self.delimiter, invalid_row_handler=on_ragged),
            "convert_options": pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(columns, pa.string()), include_columns=list(dict.fromkeys(columns))
            ),
        }
        try:
            with pyarrow.csv.open_csv(self.path, **options) as batches:
                for batch in batches:
                    trimmed = [pc.utf8_trim_whitespace(column) for column in batch.columns]
                    filled = pc.greater(pc.max_element_wise(*map(pc.binary_length, trimmed)), 0)
                    tally.skip("empty rows", filled.false_count)
                    yield pa.record_batch(trimmed, batch.schema.names).filter(filled)
        except pa.ArrowInvalid as error:
            if not faults and ("Empty CSV" in str(error) or "Could not skip" in str(error)):
                return
            raise InputError(f"{self.path}: {faults[0] if faults else error}") from None

    def _numbers(self, text: pa.Array, column: str) -> pa.Array:
        if column in self.lists[1]:
            pieces = pc.split_pattern(pc.if_else(pc.equal(text, ""), None, text), self.lists[0])
            return pa.ListArray.from_arrays(pieces.offsets, self._numbers(pieces.values, f"{column} (a list)"))
        if self.decimal_comma:
            dotted = text.filter(pc.match_substring(text, "."))
            if len(dotted) and pc.any(pc.match_substring_regex(dotted, r"^-?[1-9]\d{0,2}\.\d{3}(\.|,|$)")).as_py():
                raise InputError(
                    f"{self.path} has decimal commas, so {dotted[0]} in {column} is ambiguous: remove the grouping"
                )
        for kind in (pa.int64(), pa.float64()):
            # A failed cast is slow, so a few cells are tried first.
            try:
                text[:50].cast(kind)
                return text.cast(kind)
            except pa.ArrowInvalid:
                continue
        text = pc.replace_substring(pc.if_else(pc.is_in(pc.ascii_lower(text), _EMPTY), None, text), "−", "-")
        try:
            return (pc.replace_substring(text, ",", ".") if self.decimal_comma else text).cast(pa.float64())
        except pa.ArrowInvalid as error:
            value = re.search(r"'.*'", str(error))
            raise InputError(
                f"{self.path}: the column {column} has {value and value[0]}, which is not a number"
            ) from None

    def blocks(self, columns: Sequence[str], tally: Tally) -> Iterator[Block]:
        for batch in self.cells(columns, tally):
            yield as_block(
                pa.record_batch({name: self._numbers(batch[name], name) for name in columns}), str(self.path)
            )

    def sheet(self) -> Sheet:
        return Sheet(self.columns, self.blocks, lambda: sum(map(len, self.cells(self.columns, Tally()))))


def geant4_csv(path: Path, lines: list[str]) -> tuple[str, Sheet]:
    """One thread's ntuple, and its title. Lines that begin with # describe it, and give no units."""
    header = [line.split(maxsplit=1) for line in lines if line.startswith("#")]
    settings = {words[0]: words[-1] for words in header}
    columns = [words[-1].rsplit(maxsplit=1) for words in header if words[0] == "#column"]
    try:
        delimiter, inner = chr(int(settings.get("#separator", 44))), chr(int(settings.get("#vector_separator", 59)))
        names, lists = [name for _, name in columns], [name for kind, name in columns if "vector" in kind]
    except ValueError:
        raise InputError(f"{path} has a damaged Geant4 ntuple header") from None
    return settings.get("#title", path.stem), Delimited(
        path, delimiter, names, len(header), lists=(inner, lists)
    ).sheet()
