"""PETsys singles, groups and coincidences as text, in a ROOT tree, or packed in .ldat files.

They have one board, number 0, and no flags. A row of groups is a single, after its group's size and its place in it. A
row of coincidences is two of those. The compact forms give the sizes once, and then plain singles.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats import records
from psloc.ingest.formats.base import Block, Opened, Sheet, rows_where
from psloc.ingest.formats.records import MAX_TIME_PS, CellKind, RecordLines, Records, head_of, split_line
from psloc.ingest.tally import Tally

RECORD = np.dtype([("time", "<i8"), ("energy", "<f4"), ("channelID", "<i4")])
COLUMNS = ("time", "energy", "channelID")
MAX_CHANNEL = 1 << 24
MAX_STEPS = 10_000
# More impossible records than this share mean damage or another layout, and not a stray value.
_STRAY_SHARE = 1e-3
# A first column under 1 µs in every line is a histogram's channels or an amplitude, and no clock.
_LEAST_CLOCK_PS = 10**6
# The start of a packed file from which its layout is told: 3,600 coincidences.
_HEAD_BYTES = 1 << 17
# Of its records, this share must make sense. In a wrong layout, only those that happen to be aligned do.
_SANE_SHARE = 0.9
# In groups, this share of the hits must follow on from the one before, which leaves room for damage.
_IN_ORDER_SHARE = 0.99
# No coincidence window is longer.
_WINDOW_PS = 2 * 10**6
# So many groups of one hit do not fall into pairs by chance.
_LEAST_PAIRS = 8
# A compact coincidence of two full groups.
_LONGEST_BYTES = 2 + 2 * 255 * RECORD.itemsize
_MAX_INDEX_BYTES = 1 << 24


class PetsysLayout(NamedTuple):
    table: str
    compact: bool = False

    def __str__(self) -> str:
        return f"petsys-compact-{self.table}" if self.compact else f"petsys-{self.table}"

    @property
    def sides(self) -> tuple[str, ...]:
        """The endings of the columns of a row's singles."""
        return ("1", "2") if self.table == "coincidences" and not self.compact else ("",)

    @property
    def in_groups(self) -> bool:
        """Whether each single comes after its group's size and its place in it."""
        return self.table != "singles" and not self.compact

    @property
    def columns(self) -> list[str]:
        names = ("mh_n", "mh_j", *COLUMNS) if self.in_groups else COLUMNS
        return [name + side for side in self.sides for name in names]

    def format(self, form: str = "") -> str:
        remarks = ", ".join(filter(None, ["compact" if self.compact else "", form]))
        return f"PETsys {self.table} ({remarks})" if remarks else f"PETsys {self.table}"


SINGLES, GROUPS, COINCIDENCES = PetsysLayout("singles"), PetsysLayout("groups"), PetsysLayout("coincidences")
COMPACT_GROUPS, COMPACT_COINCIDENCES = PetsysLayout("groups", True), PetsysLayout("coincidences", True)
LAYOUTS = {str(one): one for one in (SINGLES, GROUPS, COINCIDENCES, COMPACT_GROUPS, COMPACT_COINCIDENCES)}

_WHOLE, _REAL = r"-?\d+(?:[.,]0)?", r"(?:-?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?|-?nan|-?inf)"
# Where a spreadsheet has rounded a time, the line is still recognised, so that the error can say so.
_SINGLE = rf"({_WHOLE}|\d[.,]\d+e\+\d+);({_REAL});{_WHOLE}"
_IN_GROUP = rf"{_WHOLE};{_WHOLE};{_SINGLE}"
_LINES = {SINGLES: _SINGLE, GROUPS: _IN_GROUP, COINCIDENCES: f"{_IN_GROUP};{_IN_GROUP}"}
_SIZES = {COMPACT_GROUPS: r"\d{1,3}", COMPACT_COINCIDENCES: r"\d{1,3};\d{1,3}"}
_MEMBER = np.dtype([("mh_n", "u1"), ("mh_j", "u1"), *RECORD.descr])
_PAIR = np.dtype([(name + side, _MEMBER[name]) for side in "12" for name in _MEMBER.names or ()])
_ROWS = {SINGLES: RECORD, GROUPS: _MEMBER, COINCIDENCES: _PAIR}
_SIZE_BYTES = {COMPACT_GROUPS: 1, COMPACT_COINCIDENCES: 2}


def _is_possible(time: np.ndarray, channel: np.ndarray) -> np.ndarray:
    return (channel >= 0) & (channel < MAX_CHANNEL) & (time >= 0) & (time < MAX_TIME_PS)


def _sheet(path: Path, layout: PetsysLayout, rows: Callable[[Tally], Iterator[Any]], whole: bool = True) -> Records:
    """From blocks or record arrays that have the layout's columns or, unless `whole`, only its singles'."""

    def blocks(tally: Tally) -> Iterator[Block]:
        largest = written = 0
        for block in rows(tally):
            for side in layout.sides if whole and layout.in_groups else ():
                largest = max(largest, int(block[f"mh_n{side}"].max(initial=0)))
                written = max(written, int(block[f"mh_j{side}"].max(initial=0)) + 1)
            columns = ([block[name + side] for side in layout.sides] for name in COLUMNS)
            time, energy, channel = (np.column_stack(sides).ravel() for sides in columns)
            if np.count_nonzero(~_is_possible(time, channel)) > min(1 + _STRAY_SHARE * len(time), len(time) / 2):
                raise InputError(f"{path} is damaged, or is not {layout.format()}: it has impossible times or channels")
            none = np.zeros(len(time), np.uint32)
            yield {"board": none, "channel": channel, "time_ps": time, "amplitude": energy, "flags": none}
        if largest > written:
            tally.note(
                f"{path.name} has at most {written} hits of each group, and its groups had up to {largest}. Its events "
                "lack the others: convert the raw data again with a higher --writeMultipleHits."
            )

    return replace(Records.of(blocks, len(layout.sides)), repeats=layout != SINGLES)


def _step_name(first: float, second: float) -> str:
    return f"step1={first:.7g},step2={second:.7g}"


def _by_step(table: str, steps: Mapping[str, Records]) -> dict[str, Sheet]:
    """A scan has a table for each step, and any other file its one `table`. Without steps, the name is empty."""
    return {name if len(steps) > 1 else table: replace(sheet, choice=name) for name, sheet in steps.items()}


def _check_steps(path: Path, count: int) -> None:
    if count > MAX_STEPS:
        raise InputError(f"{path} is a scan of over {MAX_STEPS:,} steps, which is more than psloc reads")


def _text_layout(rows: Sequence[str]) -> tuple[PetsysLayout, list[re.Match[str]]] | None:
    """The layout, and the lines that are its records, which most must be. Semicolons part their cells."""
    compact = {layout: _SINGLE for layout, sizes in _SIZES.items() if re.fullmatch(sizes, rows[0])}
    for layout, pattern in (compact | _LINES).items():
        matches = [found for row in rows if (found := re.fullmatch(pattern, row))]
        if matches and 2 * len(matches) >= len(rows) - 1:
            return layout, matches
    return None


def open_text(path: Path, lines: Sequence[str], stated: PetsysLayout | None) -> Opened | None:
    """The file has no header, so it must show two of three signs: a clock, tabs, and PETsys's six decimals."""
    split = [(number, *split_line(line.lower())) for number, line in enumerate(lines)]
    filled = [(number, mark, [cell for cell in cells if cell]) for number, mark, cells in split if any(cells)]
    body = [line for line in filled if 2 * sum(bool(re.fullmatch(_REAL, cell)) for cell in line[2]) > len(line[2])]
    if not body or not (found := _text_layout([";".join(cells) for *_, cells in body])):
        return None
    layout, matches = found
    start, delimiter = body[0][0], body[1 if layout.compact else 0][1]
    has_header = any(
        number < start and len(names) >= len(layout.columns) and mark == delimiter for number, mark, names in filled
    )
    has_clock = any(float(match[1].replace(",", ".")) >= _LEAST_CLOCK_PS for match in matches)
    signs = [has_clock, delimiter == "\t", all(re.search(r"[.,]\d{6}$|n", match[2]) for match in matches)]
    if layout != stated and (stated or has_header or sum(signs) < 2):
        return None
    columns: dict[str, tuple[int, CellKind]] = {
        name: (place, "real" if name.startswith("energy") else "whole") for place, name in enumerate(layout.columns)
    }
    text = RecordLines(path, delimiter, start, columns, r"^\d+([\s;,|]+\d+)?[\s;,|]*$" if layout.compact else None)
    return Opened(path, layout.format("text"), "singles", {layout.table: _sheet(path, layout, text.blocks)})


def _step_keys(block: Block) -> np.ndarray:
    """Both steps' values as one number for each row."""
    return np.nan_to_num(block["step1"]) + 1j * np.nan_to_num(block["step2"])


def _rows_by_step(path: Path, tree: Sheet) -> Counter[complex]:
    counts: Counter[complex] = Counter()
    for block in tree.blocks(["step1", "step2"], Tally()):
        keys = _step_keys(block)
        starts = np.flatnonzero(np.diff(keys, prepend=np.inf))
        for key, count in zip(keys[starts].tolist(), np.diff(starts, append=len(keys)).tolist(), strict=True):
            counts[key] += count
        _check_steps(path, len(counts))
    return counts


def _is_over_threshold(tree: Sheet, side: str) -> bool:
    """In that mode, the energy is the time over threshold in ns, which `tot` has in ps."""
    tot, energy = f"tot{side}", f"energy{side}"
    block = next(tree.blocks([tot, energy], Tally()), None) if tot in tree.columns else None
    if block is None or not (lit := block[energy] > 0).any():
        return False
    return bool(np.isclose(block[tot][lit] / 1e3, block[energy][lit], rtol=1e-3).mean() > 0.5)


def from_tree(path: Path, tree: Sheet) -> Opened | None:
    layout = COINCIDENCES if "time2" in tree.columns else GROUPS if "mh_n" in tree.columns else SINGLES
    if not {name + side for name in COLUMNS for side in layout.sides} <= set(tree.columns):
        return None
    columns = [name for name in layout.columns if name in tree.columns]
    counts = _rows_by_step(path, tree) if {"step1", "step2"} <= set(tree.columns) else {}
    over_threshold = _is_over_threshold(tree, layout.sides[0])

    def of_step(key: complex, tally: Tally) -> Iterator[Block]:
        for block in tree.blocks([*columns, "step1", "step2"], tally):
            yield rows_where(block, _step_keys(block) == key)

    def sheet(key: complex, count: int) -> Records:
        rows = partial(of_step, key) if len(counts) > 1 else partial(tree.blocks, columns)
        made = _sheet(path, layout, rows, whole=columns == layout.columns)
        return replace(made, rows=lambda: count, over_threshold=over_threshold)

    steps = {_step_name(key.real, key.imag): sheet(key, count) for key, count in counts.items()}
    return Opened(path, layout.format("ROOT"), "singles", _by_step("data", steps or {"": sheet(0, tree.rows())}))


def _unpack(layout: PetsysLayout, data: bytes) -> tuple[np.ndarray, int]:
    if not layout.compact:
        rows = np.frombuffer(data, _ROWS[layout], len(data) // _ROWS[layout].itemsize)
        return rows, rows.nbytes
    header, size = _SIZE_BYTES[layout], RECORD.itemsize
    starts: list[int] = []
    end = 0
    while (first := end + header) <= len(data) and (after := first + size * sum(data[end:first])) <= len(data):
        if 0 in data[end:first]:
            break
        starts += range(first, after, size)
        end = after
    return records.at_bytes(data, RECORD, starts), end


def _makes_sense(layout: PetsysLayout, data: bytes) -> bool:
    """A row of coincidences is taken as two of groups here."""
    rows, used = _unpack(GROUPS if layout == COINCIDENCES else layout, data)
    if len(rows) < len(layout.sides):
        return False
    # No group is empty, and no more is left over than one that is cut off.
    if layout.compact and (0 in data[used : used + _SIZE_BYTES[layout]] or len(data) - used > used):
        return False
    with np.errstate(invalid="ignore"):
        sane = ~np.isfinite(rows["energy"]) | records.is_energy(rows["energy"])
    sane &= _is_possible(rows["time"], rows["channelID"])
    if layout.in_groups:
        sane &= rows["mh_j"] < rows["mh_n"]
    return bool(sane.mean() >= _SANE_SHARE)


def _groups_or_coincidences(data: bytes) -> set[PetsysLayout]:
    """A group's hits count up from 0. A coincidence pairs each hit of one group with the first of the other."""
    members, pairs = _unpack(GROUPS, data)[0], _unpack(COINCIDENCES, data)[0]
    size, place = members["mh_n"], members["mh_j"]
    counts_up = ((place[1:] == 0) | ((place[1:] == place[:-1] + 1) & (size[1:] == size[:-1]))).mean() > _IN_ORDER_SHARE
    together = abs(pairs["time1"] - pairs["time2"]) < _WINDOW_PS
    if not counts_up:
        with_a_first = ((pairs["mh_j1"] == 0) | (pairs["mh_j2"] == 0)).all()
        return {COINCIDENCES if together.mean() >= _SANE_SHARE or with_a_first else GROUPS}
    # By default, PETsys writes only each group's first hit. Then only the times tell.
    if place.any() or not together.all():
        return {GROUPS}
    return {COINCIDENCES} if len(pairs) >= _LEAST_PAIRS else {GROUPS, COINCIDENCES}


def _fitting(path: Path) -> set[PetsysLayout]:
    data = head_of(path, _HEAD_BYTES)
    layouts = {layout for layout in LAYOUTS.values() if _makes_sense(layout, data)}
    if COINCIDENCES in layouts:
        layouts = layouts - {GROUPS, COINCIDENCES} | _groups_or_coincidences(data)
    if not layouts:
        raise InputError(f"{path} is damaged, or is not PETsys singles, groups or coincidences: no layout fits it")
    # In a short file, a layout that leaves bytes over has fitted by chance if another leaves none.
    whole = {layout for layout in layouts if _unpack(layout, data)[1] == path.stat().st_size}
    return whole or layouts


def _steps(path: Path) -> dict[str, list[tuple[int, int]]]:
    """Each step's spans of bytes. A line of the .lidx index has a span's start and end, and its step's two values."""
    index, size = path.with_suffix(".lidx"), path.stat().st_size
    steps: dict[str, list[tuple[int, int]]] = {}
    end, text = 0, head_of(index, _MAX_INDEX_BYTES).decode("utf-8-sig", "replace") if index.is_file() else ""
    for line in filter(str.strip, text.splitlines()):
        try:
            start, stop, first, second = line.split()
            span, name = (int(start), int(stop)), _step_name(float(first), float(second))
            if not end == span[0] <= span[1]:
                raise ValueError
        except ValueError:
            raise InputError(
                f"{index} is not an index of {path.name}: it has the line {line[:80]!r}. Move it away to read the "
                "file as one step"
            ) from None
        steps.setdefault(name, []).append((min(span[0], size), min(span[1], size)))
        _check_steps(index, len(steps))
        end = span[1]
    # The index gets a step's line only when the step is over.
    if steps and end < size:
        steps["unfinished"] = [(end, size)]
    return steps or {"": [(0, size)]}


def _packed(path: Path, layout: PetsysLayout) -> Opened:
    rows = partial(records.unpacked, path, partial(_unpack, layout), _LONGEST_BYTES)
    steps = {name: _sheet(path, layout, partial(rows, spans)) for name, spans in _steps(path).items()}
    return Opened(path, layout.format(), "singles", _by_step(layout.table, steps))


def open_packed(paths: Sequence[Path], stated: PetsysLayout | None) -> list[Opened]:
    """The files do not say how they are laid out, so without a `stated` layout it is the one that makes sense."""
    if stated and (strangers := [path for path in paths if not _makes_sense(stated, head_of(path, _HEAD_BYTES))]):
        raise InputError(f"{strangers[0]} does not have the layout {stated}")
    layouts = records.settled({path: {stated} if stated else _fitting(path) for path in paths})
    return [_packed(path, layout) for path, layout in layouts.items()]
