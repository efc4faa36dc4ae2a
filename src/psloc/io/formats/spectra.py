"""Histograms saved as text: plain columns, LT, Maestro, HydraHarp and CoMPASS. The content tells which."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psloc.errors import InputError
from psloc.io.dataset import reading
from psloc.io.formats.base import Block, Opened, Sheet
from psloc.io.formats.text import NUMBER, head_lines
from psloc.io.tally import Tally

# Room for eight curves of 65,536 channels, or for one of eight times as many.
MAX_BYTES = 1 << 24
MAX_CHANNELS = 1 << 19
# Fewer rows than this are too few to tell a histogram from a table.
LEAST_CHANNELS = 16
# The first lines that decide what a file is.
_HEAD_LINES = 400
# Times are saved rounded, so they may be off an even grid by this share of a channel.
_ROUNDING = 0.25
_PS_PER_UNIT = {"ps": 1.0, "ns": 1e3, "us": 1e6, "µs": 1e6, "μs": 1e6}
_TIME_UNIT = re.compile(rf"(?<![a-z])({'|'.join(_PS_PER_UNIT)})(?![a-z])")
_COUNTS = re.compile(r"count|(?<![a-z])(cts|cnts?|entries|frequency|intensity|n|y|events)(?![a-z_])")
_TIME = re.compile(r"time|delay|(?<![a-z])(t|dt)(?![a-z])")
_AXIS = re.compile(rf"chan|bin|index|(?<![a-z])(ch|chn|x)(?![a-z])|{_TIME.pattern}")
_UNIT_CELL = re.compile(rf"[(\[].*[)\]]|-|{'|'.join(_PS_PER_UNIT)}|counts|cts")
_OF_HITS = re.compile(r"event|crystal|energy|edep|[km]ev|amplitude")
_ERROR = re.compile(r"err|sigma|uncert")


@dataclass(frozen=True)
class Spectrum:
    """Counts in even channels. Where the file does not number its channels, the first is 0."""

    counts: np.ndarray
    first_channel: int = 0
    channel_ps: float | None = None
    live_time_s: float | None = None
    is_energy: bool = False


class Spectra(NamedTuple):
    """A file's format, and its curves by the numbers that it gives them."""

    format: str
    curves: dict[int, Spectrum]


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def text(self) -> str:
        return " ".join(self.cells).lower()

    @property
    def is_numbers(self) -> bool:
        return all(NUMBER.fullmatch(cell) for cell in self.cells)


def _rows(lines: Sequence[str]) -> list[_Row]:
    """The lines that are not empty, split by what separates the cells of most of the first ones."""
    head = [line.strip() for line in lines[:_HEAD_LINES] if line.strip()]
    # A comma is a decimal one where spaces separate the numbers, or where only a few lines have one.
    patterns = {"\t": "\t", ";": ";", "|": r"\|", " ": r'[\d"] +["\d]', ",": ","}
    common = [mark for mark, found in patterns.items() if 2 * sum(bool(re.search(found, x)) for x in head) > len(head)]
    delimiter = common[0] if common else " "
    rows = []
    for number, line in enumerate(lines, 1):
        if delimiter == " ":
            cells = line.replace('"', " ").split()
        else:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
        if filled := [text for cell in cells if (text := cell.strip(" \t\x1a"))]:
            rows.append(_Row(number, filled))
    return rows


def _numbers(row: _Row) -> list[float]:
    if not row.is_numbers:
        raise InputError(f"line {row.line} should hold numbers, and has {' '.join(row.cells)[:60]!r}")
    return [float(cell.replace(",", ".").replace("−", "-")) for cell in row.cells]


def _counts(rows: Sequence[_Row], column: int | None = None) -> np.ndarray:
    """One column's counts, or those of every cell in the order of reading."""
    counts = []
    for row in rows:
        chosen = row if column is None else _Row(row.line, [row.cells[column]])
        for cell, value in zip(chosen.cells, _numbers(chosen), strict=True):
            if not (0 <= value < 2**53 and value.is_integer()) or re.fullmatch(r"[1-9]\d{0,2},000", cell):
                raise InputError(
                    f"line {row.line} has the count {cell}: save raw counts, as whole numbers with no grouping of "
                    "thousands, scaling or background subtraction"
                )
            counts.append(value)
    if not LEAST_CHANNELS <= len(counts) <= MAX_CHANNELS:
        raise InputError(f"it has {len(counts)} channels, and a spectrum has {LEAST_CHANNELS} to {MAX_CHANNELS:,}")
    return np.array(counts, np.int64)


def _require_cells(rows: Sequence[_Row], cells: int) -> None:
    for row in rows:
        if len(row.cells) != cells:
            raise InputError(f"line {row.line} has {len(row.cells)} cells, not {cells}: {' '.join(row.cells)[:60]!r}")


def _require_length(counts: np.ndarray, stated: float) -> None:
    if len(counts) != stated:
        raise InputError(f"its header states {stated:.0f} channels, and it has {len(counts)}: is the file whole?")


def _even_axis(rows: Sequence[_Row], column: int) -> tuple[float, float]:
    """The first value and the step of a column of channels or times."""
    values = np.array([_numbers(_Row(row.line, [row.cells[column]]))[0] for row in rows])
    with np.errstate(all="ignore"):
        step = (values[-1] - values[0]) / (len(values) - 1)
        off = abs(values - values[0] - step * np.arange(len(values)))
        if not (step > 0 and off.max() <= _ROUNDING * step):
            line = rows[1 + int(np.argmax(abs(np.diff(values) - step)))].line
            raise InputError(f"its channels or times do not rise in even steps, at line {line}: list every channel")
    return float(values[0]), float(step)


def _sections(rows: Sequence[_Row], mark: str) -> dict[str, list[_Row]]:
    """The rows under each heading that starts with `mark`."""
    sections: dict[str, list[_Row]] = {}
    current: list[_Row] = []
    for row in rows:
        if row.cells[0].startswith(mark):
            current = sections.setdefault(row.text, [])
        else:
            current.append(_Row(row.line, " ".join(row.cells).split()))
    return sections


def _section(sections: dict[str, list[_Row]], name: str) -> list[_Row]:
    if not sections.get(name):
        raise InputError(f"it has nothing under {name}: is the file whole?")
    return sections[name]


def _maestro(rows: Sequence[_Row]) -> Spectra:
    sections = _sections(rows, "$")
    limits, *body = _section(sections, "$data:")
    _require_cells([limits], 2)
    (first, last), counts = _numbers(limits), _counts(body)
    _require_length(counts, last - first + 1)
    live = next((_numbers(row)[0] for row in sections.get("$meas_tim:", []) if row.is_numbers), None)
    return Spectra("Maestro spectrum", {0: Spectrum(counts, int(first), live_time_s=live)})


def _hydraharp(rows: Sequence[_Row]) -> Spectra:
    sections = _sections(rows, "#")
    body, widths, names = (_section(sections, name) for name in ("#counts", "#ns/bin", "#display curve no."))
    _require_cells([*names, *widths, *body], len(names[0].cells))
    curves = {}
    for column, (name, width_ns) in enumerate(zip(_numbers(names[0]), _numbers(widths[0]), strict=True)):
        counts = _counts(body, column)
        _require_length(counts, _numbers(_section(sections, "#channels per curve")[0])[0])
        curves[int(name)] = Spectrum(counts, channel_ps=1e3 * width_ns)
    return Spectra("HydraHarp histogram", curves)


def _compass(rows: Sequence[_Row]) -> Spectra:
    """A calibration, the real and the live time, and then channel, counts and calibrated value."""
    header, body = " ".join(row.text for row in rows if "=" in row.text), [row for row in rows if "=" not in row.text]
    _require_cells(body, 3)
    counts, live = _counts(body, 1), re.search(r"livetime = (\d+):(\d+):(\d+(?:\.\d+)?)", header)
    seconds = 3600 * int(live[1]) + 60 * int(live[2]) + float(live[3]) if live else None
    is_energy = bool(re.search(r"unit = [km]?ev", header))
    return Spectra("CoMPASS spectrum", {0: Spectrum(counts, int(_even_axis(body, 0)[0]), None, seconds, is_energy)})


def _lt(rows: Sequence[_Row]) -> Spectra | None:
    """A title, then ns per channel, a key and the FWHM on a line each, and then counts, any number to a line."""
    for start in range(min(len(rows) - 3, 10)):
        three = rows[start : start + 3]
        if all(len(row.cells) == 1 and row.is_numbers for row in three):
            width_ns, key, _ = (_numbers(row)[0] for row in three)
            if 0 < width_ns < 10 and not width_ns.is_integer() and key.is_integer():
                return Spectra("LT spectrum", {0: Spectrum(_counts(rows[start + 3 :]), channel_ps=1e3 * width_ns)})
    return None


def _names(row: _Row, columns: int) -> list[str]:
    """The columns' names, if this line has one for each. A unit in brackets joins its name."""
    cells = [text for cell in row.cells if (text := cell.lower().lstrip("#% "))]
    if len(cells) != columns:
        cells = re.findall(r"[^\s,;(\[]+(?:\s*[(\[][^)\]]*[)\]]|\s*/\s*\w+)?", " ".join(cells))
    return cells if len(cells) == columns else []


def _header(above: Sequence[_Row], columns: int) -> list[str]:
    """The last line of names above the numbers, with the units if the line under it has them."""
    units = []
    if len(above) > 1 and all(_UNIT_CELL.fullmatch(cell.lower()) for cell in above[-1].cells):
        above, units = above[:-1], above[-1].text.split()
    names = next((found for row in above[::-1] if (found := _names(row, columns))), [])
    # Empty cells are gone by now, so a unit of time goes to the column that is named as a time.
    unit = next((cell for cell in units if _TIME_UNIT.search(cell)), "")
    return [f"{name} {unit}" if _TIME.search(name) else name for name in names]


def _plain(rows: Sequence[_Row], strict: bool) -> Spectra:
    """Counts alone, or beside channels or times. With `strict`, a header that suits a table of hits is refused."""
    shapes = Counter(len(row.cells) for row in rows[:_HEAD_LINES] if row.is_numbers)
    if not shapes:
        raise InputError("it has no lines of numbers")
    columns = shapes.most_common(1)[0][0]
    start = next(index for index, row in enumerate(rows) if len(row.cells) == columns and row.is_numbers)
    body = [row for row in rows[start:] if not row.cells[0].startswith(("#", "%"))]
    _require_cells(body, columns)
    names = _header(rows[:start], columns)
    measured = [index for index, name in enumerate(names) if not _ERROR.search(name)] or list(range(columns))
    named = [index for index in measured if names and _COUNTS.search(names[index])]
    column = named[-1] if named else measured[-1]
    axes = [index for index in measured if index != column]
    known = len(named) > 0 and all(_AXIS.search(names[index]) for index in axes)
    if not known and (columns > 2 or (strict and axes and any(map(_OF_HITS.search, names)))):
        raise InputError(f"it has {columns} columns, and no header that names them as channels or times, and counts")
    counts, first, channel_ps = _counts(body, column), 0, None
    for index in axes:
        value, step = _even_axis(body, index)
        if unit := names and _TIME_UNIT.search(names[index]):
            channel_ps = step * _PS_PER_UNIT[unit[1]]
        elif step == 1 and value.is_integer():
            first = int(value)
    is_energy = any(re.search(r"energy|kev", names[index]) for index in axes if names)
    return Spectra("text spectrum", {0: Spectrum(counts, first, channel_ps, is_energy=is_energy)})


def _signed(rows: Sequence[_Row]) -> str | None:
    """The pattern by which one of the first lines names a format, if any does."""
    return next((mark for row in rows[:40] for mark in _SIGNATURES if re.match(mark, row.text)), None)


_SIGNATURES = {r"\$(spec_id|data):": _maestro, r"#channels per curve": _hydraharp, r"c0 = .*c1 = ": _compass}


def read_spectra(path: Path) -> Spectra:
    """The histograms in a text file, or an error that says why it has none."""
    head_lines(path)
    with reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 20} MB, the limit for a spectrum")
        rows = _rows(path.read_text(encoding="utf-8-sig", errors="replace").split("\n"))
    try:
        return _SIGNATURES[mark](rows) if (mark := _signed(rows)) else _lt(rows) or _plain(rows, strict=False)
    except InputError as error:
        raise InputError(f"{path} can't be read as a spectrum: {error}") from None


def _sheet(spectrum: Spectrum) -> Sheet:
    def blocks(columns: Sequence[str], _: Tally) -> Iterator[Block]:
        table = {"channel": spectrum.first_channel + np.arange(len(spectrum.counts)), "counts": spectrum.counts}
        yield {name: table[name] for name in columns}

    return Sheet(("channel", "counts"), blocks, lambda: len(spectrum.counts))


def open_spectrum(path: Path) -> Opened | None:
    """A sheet for each curve, or None if the first lines of this text file are not those of a histogram."""
    head = _rows(head_lines(path)[:_HEAD_LINES])
    if not _signed(head):
        try:
            if not _lt(head):
                _plain(head, strict=True)
        except InputError:
            return None
    found = read_spectra(path)
    sheets = {f"curve {n}" if len(found.curves) > 1 else "spectrum": _sheet(one) for n, one in found.curves.items()}
    return Opened(path, found.format, "spectra", sheets)
