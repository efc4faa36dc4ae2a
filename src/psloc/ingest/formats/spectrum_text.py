"""Histograms from lines of text, and from plain columns, where only a header and the numbers say what each is."""

import re
from collections import Counter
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
_PS_PER_UNIT = {"ps": 1.0, "ns": 1e3, "us": 1e6, "µs": 1e6, "μs": 1e6}
# A name that has no number in it, and ends in a unit.
_WITH_UNIT = re.compile(rf"(?:\D*[ _/(\[])?({'|'.join(_PS_PER_UNIT)}) ?[)\]]?")
_COUNTS = re.compile(r"count|(?<![a-z])(cts|cnts?|entries|frequency|intensity|n|y|events)(?![a-z_])")
_TIME = re.compile(r"time|zeit|delay|(?<![a-z])(t|dt)(?![a-z])")
_AXIS = re.compile(rf"chan|bin|index|(?<![a-z])(ch|chn|x)(?![a-z])|{_TIME.pattern}")
_UNIT_CELL = re.compile(rf"[(\[].*[)\]]|-|{'|'.join(_PS_PER_UNIT)}|counts|cts")
_OF_HITS = re.compile(r"event|crystal|energy|edep|[km]ev|amplitude")
_ERROR = re.compile(r"err|sigma|uncert")
# What stands for a missing number, or a number with a stray character or two.
_DAMAGED = re.compile(r"nan|inf|#?n/a|#[a-z/0]+[!?]|-?[\d.,]+[^\d.,]{1,2}[\d.,]*", re.IGNORECASE)


@dataclass(frozen=True)
class Spectrum:
    """Counts in even channels. Where the file does not number its channels, the first is 0."""

    counts: np.ndarray
    first_channel: int = 0
    channel_ps: float | None = None
    is_energy: bool = False
    name: str = ""


class Spectra(NamedTuple):
    format: str
    # By the numbers that the file gives them.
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
    def is_comment(self) -> bool:
        return self.cells[0].startswith(("#", "%")) and not _DAMAGED.fullmatch(self.cells[0])

    @property
    def quoted(self) -> str:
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


def _names(row: TextLine, columns: int) -> list[str]:
    """The columns' names, if this line has one for each. A unit in brackets joins its name."""
    cells = [text for cell in row.cells if (text := cell.lower().lstrip("#% "))]
    if len(cells) != columns:
        cells = re.findall(r"[^\s,;(\[]+(?:\s*[(\[][^)\]]*[)\]]|\s*/\s*\w+)?", " ".join(cells))
    return cells if len(cells) == columns else []


def _header(above: Sequence[TextLine], columns: int) -> list[str]:
    """The last line of names above the numbers, with the units if the line under it has them."""
    units = []
    if len(above) > 1 and all(_UNIT_CELL.fullmatch(cell.lower()) for cell in above[-1].cells):
        above, units = above[:-1], above[-1].text.split()
    names = next((found for row in above[::-1] if (found := _names(row, columns))), [])
    # Empty cells are gone by now, so a unit of time goes to the column that is named as a time.
    unit = next((cell for cell in units if _WITH_UNIT.fullmatch(cell)), "")
    return [f"{name} {unit}" if unit and _TIME.search(name) else name for name in names]


def _require_title(row: TextLine, body: Sequence[TextLine], in_lines: bool) -> None:
    """The line above the numbers must not be their first one, damaged. Counts `in_lines` have no axis to show that."""
    is_data = row.width == body[0].width
    is_data &= all(NUMBER.fullmatch(cell) or _DAMAGED.fullmatch(cell) for cell in row.cells)
    bare = TextLine(row.line, [found[0] for found in NUMBER.finditer(row.text)])
    has_one_more_word = row.shape.count(False) == body[0].shape.count(False) + 1 and row.width >= body[0].width
    has_stray_word = has_one_more_word and len(bare.cells) == body[0].shape.count(True) > 1
    leading = [one.only(0) for one in (bare if has_stray_word else row, *body[:2])]
    if len(body) > 1 and len(body[0].cells) > 1 and all(one.is_numbers for one in leading):
        before, first, second = (one.numbers()[0] for one in leading)
        is_data |= abs(2 * first - second - before) < abs(second - first) / 2
    if is_data or (has_stray_word and in_lines):
        advice = "mend it, or start it with # if it is a title"
        raise InputError(f"line {row.line} looks like a damaged line of numbers, {row.quoted}: {advice}")


def _runs_along_lines(body: Sequence[TextLine], columns: int) -> bool:
    """Whether each line goes on where the last one ended. In columns, a number is nearer to the one above it."""
    table = np.array([row.numbers() for row in body if len(row.cells) == columns and row.is_numbers])
    if len(table) < 2:
        return False
    with np.errstate(all="ignore"):
        along, down = (np.diff(table.ravel()) ** 2).mean(), (np.diff(table, axis=0) ** 2).mean()
        at_line_ends = ((table[1:, 0] - table[:-1, -1]) ** 2).mean()
    return bool(2 * max(along, at_line_ends) < down)


def _has_fractions(body: Sequence[TextLine], column: int) -> bool:
    cells = [row.only(column) for row in body]
    return 2 * sum(cell.is_numbers and not cell.numbers()[0].is_integer() for cell in cells) > len(cells)


def _roles(names: Sequence[str], columns: list[int], body: Sequence[TextLine]) -> tuple[list[int], list[int]]:
    """The columns of channels or times, and those of counts."""
    measured = [index for index in columns if not _ERROR.search(names[index])] or columns
    named = [index for index in measured if _COUNTS.search(names[index])]
    if len(measured) <= 2:
        column = (named or measured)[-1]
        return [index for index in measured if index != column], [column]
    axes = [index for index in measured if index not in named and _AXIS.search(names[index])] or measured[:1]
    curves = [index for index in measured if index not in axes]
    if not any(names) or not curves:
        raise InputError(
            f"it has {len(columns)} columns, and no header that names them as channels or times, and counts"
        )
    # Beside counts, a column of fractions is a fitted curve or a rate.
    return axes, [index for index in curves if index in named or not (named and _has_fractions(body, index))]


def _ps_per_unit(name: str, has_named_counts: bool) -> float | None:
    """A unit counts in a time's name, or in another name of a line that is plainly the header. A channel has none."""
    found = _WITH_UNIT.fullmatch(name)
    if not found or "chan" in name or not (_TIME.search(name) or has_named_counts):
        return None
    return _PS_PER_UNIT[found[1]]


def named_spectra(names: Sequence[str], columns: list[int], body: Sequence[TextLine], strict: bool = False) -> Spectra:
    """The spectra in these columns of numbers. `names` are in lower case, and empty where there is no header."""
    axes, curves = _roles(names, columns, body)
    has_named_counts = all(_COUNTS.search(names[index]) for index in curves)
    is_plain = has_named_counts and all(_AXIS.search(names[index]) for index in axes)
    if strict and axes and not is_plain and (len(columns) > 2 or any(map(_OF_HITS.search, names))):
        raise InputError("its header also suits a table of hits")
    counts, first, channel_ps = [counts_in(body, index) for index in curves], 0, None
    grids = [even_axis(body, index) for index in axes]
    order = -1 if grids and grids[0][1] < 0 else 1
    for index, (value, step) in zip(axes, grids, strict=True):
        if unit := _ps_per_unit(names[index], has_named_counts):
            channel_ps = abs(step) * unit
        elif step == order and value.is_integer():
            first = int(min(value, value + step * (len(body) - 1)))
    is_energy = any(re.search(r"energy|kev", names[index]) for index in axes)
    found = [
        Spectrum(one[::order], first, channel_ps, is_energy=is_energy, name=names[index])
        for index, one in zip(curves, counts, strict=True)
    ]
    return Spectra("text spectrum", dict(enumerate(found)))


def plain_spectra(rows: Sequence[TextLine], strict: bool) -> Spectra:
    """Counts alone, or beside channels or times. With `strict`, what could be another kind of table is refused."""
    shapes = Counter(shape for row in rows[:HEAD_LINES] if not row.is_comment and any(shape := row.shape))
    if not shapes:
        raise InputError("it has no lines of numbers")
    shape = shapes.most_common(1)[0][0]
    columns = [index for index, is_number in enumerate(shape) if is_number]
    start = next(index for index, row in enumerate(rows) if row.shape == shape and not row.is_comment)
    body = [row for row in rows[start:] if not row.is_comment]
    in_lines = not strict and len(columns) > 2 and all(shape) and _runs_along_lines(body, len(columns))
    if strict:
        require_cells(body, len(columns))
    elif start and not rows[start - 1].is_comment:
        _require_title(rows[start - 1], body, in_lines)
    if in_lines:
        require_cells(body[:-1], len(columns))
        return Spectra("text spectrum", {0: Spectrum(counts_in(body))})
    # A remark may follow a line's numbers, and a further number may not.
    used = columns[-1] + 1
    require_cells(
        [row for row in body if len(row.cells) < used or (row.cells[used:] and row.only(used).is_numbers)], used
    )
    names = _header(rows[:start], max(len(row.cells) for row in body)) or _header(rows[:start], len(shape))
    # A name and a number are a setting, such as a dead time, and not a header.
    if not names or (len(names) == 2 and NUMBER.fullmatch(names[1])):
        names = [""] * len(shape)
    return named_spectra(names, columns, body, strict)
