"""Histograms from arrays, tables and text: plain columns, LT, Maestro, HydraHarp or CoMPASS, as the content tells."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from psloc.core.errors import InputError
from psloc.data.dataset import Parts, reading
from psloc.ingest.formats import spectrum_text
from psloc.ingest.formats.base import Opened, Sheet
from psloc.ingest.formats.spectrum_text import MAX_CHANNELS, Spectra, Spectrum, TextLine, counts_in, require_cells
from psloc.ingest.formats.text import head_lines

# Room for eight curves of 65,536 channels, or for one of eight times as many.
MAX_BYTES = 1 << 24
# The first lines in which a format's signature is sought, and the most that an LT file's title is assumed to take.
_SIGNED_LINES, _TITLE_LINES = 40, 10
# Assumed to be beyond any lifetime spectrometer's channel.
_WIDEST_NS = 10


def _require_length(counts: np.ndarray, stated: float) -> None:
    if len(counts) != stated:
        raise InputError(f"its header states {stated:.0f} channels, and it has {len(counts)}: is the file whole?")


def _sections(rows: Sequence[TextLine], mark: str) -> dict[str, list[TextLine]]:
    """The rows under each heading that starts with `mark`."""
    sections: dict[str, list[TextLine]] = {}
    current: list[TextLine] = []
    for row in rows:
        if row.cells[0].startswith(mark):
            current = sections.setdefault(row.text, [])
        else:
            current.append(TextLine(row.line, " ".join(row.cells).split()))
    return sections


def _section(sections: dict[str, list[TextLine]], name: str) -> list[TextLine]:
    if not sections.get(name):
        raise InputError(f"it has nothing under {name}: is the file whole?")
    return sections[name]


def _maestro(rows: Sequence[TextLine]) -> Spectra:
    sections = _sections(rows, "$")
    limits, *body = _section(sections, "$data:")
    require_cells([limits], 2)
    (first, last), counts = limits.numbers(), counts_in(body)
    _require_length(counts, last - first + 1)
    return Spectra("Maestro spectrum", {0: Spectrum(counts, int(first))})


def _hydraharp(rows: Sequence[TextLine]) -> Spectra:
    sections = _sections(rows, "#")
    body, widths, names = (_section(sections, name) for name in ("#counts", "#ns/bin", "#display curve no."))
    require_cells([*names, *widths, *body], len(names[0].cells))
    curves = {}
    for column, (name, width_ns) in enumerate(zip(names[0].numbers(), widths[0].numbers(), strict=True)):
        counts = counts_in(body, column)
        _require_length(counts, _section(sections, "#channels per curve")[0].numbers()[0])
        curves[int(name)] = Spectrum(counts, channel_ps=1e3 * width_ns)
    return Spectra("HydraHarp histogram", curves)


def _compass(rows: Sequence[TextLine]) -> Spectra:
    """A calibration, the real and the live time, and then channel, counts and calibrated value."""
    header, body = " ".join(row.text for row in rows if "=" in row.text), [row for row in rows if "=" not in row.text]
    require_cells(body, 3)
    counts, is_energy = counts_in(body, 1), bool(re.search(r"unit = [km]?ev", header))
    first, _ = spectrum_text.even_axis(body, 0)
    return Spectra("CoMPASS spectrum", {0: Spectrum(counts, int(first), is_energy=is_energy)})


def _lt(rows: Sequence[TextLine]) -> Spectra | None:
    """A title, then ns per channel, a key and the FWHM on a line each, and then counts, any number to a line."""
    for start in range(min(len(rows) - 3, _TITLE_LINES)):
        three = rows[start : start + 3]
        if all(row.shape == (True,) for row in three):
            width_ns, key, _ = (row.numbers()[0] for row in three)
            if 0 < width_ns < _WIDEST_NS and not width_ns.is_integer() and key.is_integer():
                return Spectra("LT spectrum", {0: Spectrum(counts_in(rows[start + 3 :]), channel_ps=1e3 * width_ns)})
    return None


def _signed_reader(rows: Sequence[TextLine]) -> Callable[[Sequence[TextLine]], Spectra] | None:
    """That of the format whose signature one of the first lines has."""
    readers = {r"\$(spec_id|data):": _maestro, r"#channels per curve": _hydraharp, r"c0 = .*c1 = ": _compass}
    return next((readers[mark] for row in rows[:_SIGNED_LINES] for mark in readers if re.match(mark, row.text)), None)


def read_spectra(path: Path) -> Spectra:
    """The histograms in a text file, or an error that says why it has none."""
    head_lines(path)  # It refuses a file that is not text.
    with reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 20} MB, the limit for a spectrum")
        rows = spectrum_text.split_rows(path.read_text(encoding="utf-8-sig", errors="replace").split("\n"))
    try:
        reader = _signed_reader(rows)
        return reader(rows) if reader else _lt(rows) or spectrum_text.plain_spectra(rows, strict=False)
    except InputError as error:
        raise InputError(f"{path} can't be read as a spectrum: {error}") from None


def array_spectrum(given: Any) -> Spectrum:
    try:
        counts = np.asarray(given)
    except ValueError:
        counts = np.empty(0)
    if counts.ndim != 1 or counts.dtype.kind not in "iuf" or not 0 < len(counts) <= MAX_CHANNELS:
        raise InputError(f"a spectrum is one row of at most {MAX_CHANNELS:,} counts, or a table with named columns")
    if not ((counts >= 0) & (counts < 2**53) & (counts == np.floor(counts))).all():
        raise InputError("a spectrum's counts must be whole numbers from 0 up, with no scaling or subtraction")
    return Spectrum(counts.astype(np.int64))


def table_spectra(given: Any) -> Spectra:
    """Read as the lines of a file are, under a header."""
    parts = Parts(given)
    names = [one.name for one in parts.schema if pa.types.is_integer(one.type) or pa.types.is_floating(one.type)]
    try:
        if parts.table is None or not names or parts.rows > MAX_CHANNELS:
            raise InputError(f"it needs a column of counts, and at most {MAX_CHANNELS:,} rows")
        cells = zip(*(map(str, parts.table[name].to_pylist()) for name in names), strict=True)
        rows = [TextLine(line, list(row)) for line, row in enumerate(cells, 1)]
        return spectrum_text.named_spectra([name.lower() for name in names], [*range(len(names))], rows)
    except InputError as error:
        raise InputError(f"the table holds no events, and can't be read as a spectrum: {error}") from None


def _sheet(spectrum: Spectrum) -> Sheet:
    table = {"channel": spectrum.first_channel + np.arange(len(spectrum.counts)), "counts": spectrum.counts}
    return Sheet(list(table), lambda *_: iter([table]), lambda: len(spectrum.counts))


def open_spectrum(path: Path) -> Opened | None:
    """A sheet for each curve, or None if the first lines of this text file are not those of a histogram."""
    head = spectrum_text.split_rows(head_lines(path)[: spectrum_text.HEAD_LINES])
    try:
        if not (_signed_reader(head) or _lt(head)):
            spectrum_text.plain_spectra(head, strict=True)
    except InputError:
        return None
    found = read_spectra(path)
    sheets = {f"curve {n}" if len(found.curves) > 1 else "spectrum": _sheet(one) for n, one in found.curves.items()}
    return Opened(path, found.format, "spectra", sheets)
