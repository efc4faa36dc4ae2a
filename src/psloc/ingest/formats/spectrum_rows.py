"""A histogram, and the lines of text that every format of one is read from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats.text import NUMBER, split_cells

MAX_CHANNELS = 1 << 19
# Fewer rows than this are too few to tell a histogram from a table.
LEAST_CHANNELS = 16
# The first lines that decide what a file is.
HEAD_LINES = 400
# Times are saved rounded, so they may be off an even grid by this share of a channel, or of their last decimal place.
_ROUNDING, _DECIMAL_ROUNDING = 0.25, 0.6
# With a last decimal place above this share of a channel, rounding looks like a missing line.
_COARSEST_DECIMAL = 0.9
# Further digits of a step come from the rounding.
_STEP_DIGITS = 6


@dataclass(frozen=True)
class Spectrum:
    """Counts in even channels. Where the file does not number its channels, the first is 0."""

    counts: np.ndarray
    first_channel: int = 0
    channel_ps: float | None = None
    is_energy: bool = False
    name: str = ""


class Spectra(NamedTuple):
    """A file's format, and its curves by the numbers that it gives them."""

    format: str
    curves: dict[int, Spectrum]


class TextLine(NamedTuple):
    line: int
    cells: list[str]
    # How many cells it has with the empty ones, which `cells` leaves out.
    width: int = 0

    @property
    def text(self) -> str:
        return " ".join(self.cells).lower()

    @property
    def shape(self) -> tuple[bool, ...]:
        """Which cells are numbers."""
        return tuple(bool(NUMBER.fullmatch(cell)) for cell in self.cells)

    @property
    def is_numbers(self) -> bool:
        return all(map(NUMBER.fullmatch, self.cells))

    @property
    def quoted(self) -> str:
        """Its start, for a message."""
        return repr(" ".join(self.cells)[:60])

    def only(self, column: int) -> "TextLine":
        return TextLine(self.line, [self.cells[column]])

    def numbers(self) -> list[float]:
        if not self.is_numbers:
            raise InputError(f"line {self.line} should hold numbers, and has {self.quoted}")
        return [float(cell.replace(",", ".").replace("−", "-")) for cell in self.cells]


def split_rows(lines: Sequence[str]) -> list[TextLine]:
    """The lines that are not empty, split by what separates the cells of most of the first ones."""
    head = [line.strip() for line in lines[:HEAD_LINES] if line.strip()]
    # A comma is a decimal one where spaces separate the numbers, or where only a few lines have one.
    patterns = {"\t": "\t", ";": ";", "|": r"\|", " ": r'[\d"] +["\d]', ",": ","}
    common = [mark for mark, found in patterns.items() if 2 * sum(bool(re.search(found, x)) for x in head) > len(head)]
    delimiter = common[0] if common else " "
    if delimiter == " ":
        lines = [line.replace('"', " ") for line in lines]
    rows = []
    for number, cells in enumerate(split_cells(lines, delimiter, skip_blanks=True), 1):
        if filled := [text for cell in cells if (text := cell.strip(" \t\x1a"))]:
            rows.append(TextLine(number, filled, len(cells)))
    # pandas leaves the name of its index column empty.
    if delimiter != " " and [lines[row.line - 1][0] == delimiter for row in rows[:2]] == [True, False]:
        rows[0].cells.insert(0, "index")
    return rows


def counts_in(rows: Sequence[TextLine], column: int | None = None) -> np.ndarray:
    """One column's counts, or those of every cell in the order of reading."""
    counts = []
    for row in rows:
        chosen = row if column is None else row.only(column)
        for cell, value in zip(chosen.cells, chosen.numbers(), strict=True):
            if not (0 <= value < 2**53 and value.is_integer()) or re.fullmatch(r"[1-9]\d{0,2},000", cell):
                raise InputError(
                    f"line {row.line} has the count {cell}: save raw counts, as whole numbers with no grouping of "
                    "thousands, scaling or background subtraction"
                )
            counts.append(value)
    if not LEAST_CHANNELS <= len(counts) <= MAX_CHANNELS:
        raise InputError(f"it has {len(counts)} channels, and a spectrum has {LEAST_CHANNELS} to {MAX_CHANNELS:,}")
    return np.array(counts, np.int64)


def require_cells(rows: Sequence[TextLine], cells: int) -> None:
    for row in rows:
        if len(row.cells) != cells:
            raise InputError(f"line {row.line} has {len(row.cells)} cells, not {cells}: {row.quoted}")


def even_axis(rows: Sequence[TextLine], column: int) -> tuple[float, float]:
    """The first value and the step of a column of channels or times. The step is negative if they fall."""
    values = np.array([row.only(column).numbers()[0] for row in rows])
    centred = np.arange(len(rows)) - (len(rows) - 1) / 2
    with np.errstate(all="ignore"):
        step = centred @ (values - values[0]) / (centred @ centred)
        allowed, decimal = _ROUNDING * abs(step), 10 ** np.floor(np.log10(abs(step)))
        if decimal < _COARSEST_DECIMAL * abs(step) and np.allclose(values / decimal, (values / decimal).round(), 0):
            allowed = max(allowed, _DECIMAL_ROUNDING * decimal)
        if not abs(values - values.mean() - step * centred).max() < allowed:
            line = rows[1 + int(np.argmax(abs(np.diff(values) - step)))].line
            raise InputError(f"its channels or times do not go in even steps, at line {line}: list every channel")
    return float(values[0]), float(f"{step:.{_STEP_DIGITS}g}")
