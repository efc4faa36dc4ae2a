"""PETsys singles, groups and coincidences as text or in a ROOT tree. `petsys_packed` has the binary files.

They have one board, number 0, and no flags. A row of groups is a single, after its group's size and its place in it. A
row of coincidences is two of those. The compact forms give the sizes once, and then plain singles.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats.base import Block, Opened, Sheet
from psloc.ingest.formats.record_lines import CellKind, RecordLines, split_line
from psloc.ingest.formats.records import MAX_TIME_PS, Records
from psloc.ingest.tally import Tally

RECORD = np.dtype([("time", "<i8"), ("energy", "<f4"), ("channelID", "<i4")])
COLUMNS = ("time", "energy", "channelID")
MAX_CHANNEL = 1 << 24
MAX_STEPS = 10_000
# More impossible records than this share mean damage or another layout, and not a stray value.
_STRAY_SHARE = 1e-3
# A first column under 1 µs in every line is a histogram's channels or an amplitude, and no clock.
_LEAST_CLOCK_PS = 10**6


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
        """In the order of a row."""
        names = ("mh_n", "mh_j", *COLUMNS) if self.in_groups else COLUMNS
        return [name + side for side in self.sides for name in names]

    def format(self, form: str = "") -> str:
        remarks = ", ".join(filter(None, ["compact" if self.compact else "", form]))
        return f"PETsys {self.table} ({remarks})" if remarks else f"PETsys {self.table}"


SINGLES, GROUPS, COINCIDENCES = PetsysLayout("singles"), PetsysLayout("groups"), PetsysLayout("coincidences")
COMPACT_GROUPS, COMPACT_COINCIDENCES = PetsysLayout("groups", True), PetsysLayout("coincidences", True)
LAYOUTS = {str(one): one for one in (SINGLES, GROUPS, COINCIDENCES, COMPACT_GROUPS, COMPACT_COINCIDENCES)}


def is_possible(time: np.ndarray, channel: np.ndarray) -> np.ndarray:
    return (channel >= 0) & (channel < MAX_CHANNEL) & (time >= 0) & (time < MAX_TIME_PS)


def sheet_of(
    path: Path,
    layout: PetsysLayout,
    rows: Callable[[Tally], Iterator[Block] | Iterator[np.ndarray]],
    whole: bool = True,
) -> Records:
    """From `rows` that have the layout's columns or, unless `whole`, only its singles'."""
    counted = whole and layout.in_groups

    def blocks(tally: Tally) -> Iterator[Block]:
        largest = written = 0
        for block in rows(tally):
            for side in layout.sides if counted else ():
                largest = max(largest, int(block[f"mh_n{side}"].max(initial=0)))
                written = max(written, int(block[f"mh_j{side}"].max(initial=0)) + 1)
            columns = ([block[name + side] for side in layout.sides] for name in COLUMNS)
            time, energy, channel = (np.column_stack(sides).ravel() for sides in columns)
            if np.count_nonzero(~is_possible(time, channel)) > min(1 + _STRAY_SHARE * len(time), len(time) / 2):
                raise InputError(f"{path} is damaged, or is not {layout.format()}: it has impossible times or channels")
            none = np.zeros(len(time), np.uint32)
            yield {"board": none, "channel": channel, "time_ps": time, "amplitude": energy, "flags": none}
        if largest > written:
            tally.note(
                f"{path.name} has at most {written} hits of each group, and its groups had up to {largest}. Its events "
                "lack the others: convert the raw data again with a higher --writeMultipleHits."
            )

    return replace(Records.of(blocks, len(layout.sides)), repeats=layout != SINGLES)


def step_name(first: float, second: float) -> str:
    return f"step1={first:.7g},step2={second:.7g}"


def by_step(table: str, steps: Mapping[str, Records]) -> dict[str, Sheet]:
    """A scan has a table for each step, and any other file its one `table`. Without steps, the name is empty."""
    return {name if len(steps) > 1 else table: replace(sheet, choice=name) for name, sheet in steps.items()}


def check_steps(path: Path, count: int) -> None:
    if count > MAX_STEPS:
        raise InputError(f"{path} is a scan of over {MAX_STEPS:,} steps, which is more than psloc reads")


_WHOLE, _REAL = r"-?\d+(?:[.,]0)?", r"(?:-?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?|-?nan|-?inf)"
# Where a spreadsheet has rounded a time, the line is still recognised, so that the error can say so.
_SINGLE = rf"({_WHOLE}|\d[.,]\d+e\+\d+);({_REAL});{_WHOLE}"
_MEMBER = rf"{_WHOLE};{_WHOLE};{_SINGLE}"
_LINES = {SINGLES: _SINGLE, GROUPS: _MEMBER, COINCIDENCES: f"{_MEMBER};{_MEMBER}"}
_SIZES = {COMPACT_GROUPS: r"\d{1,3}", COMPACT_COINCIDENCES: r"\d{1,3};\d{1,3}"}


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
    return Opened(path, layout.format("text"), "singles", {layout.table: sheet_of(path, layout, text.blocks)})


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
        check_steps(path, len(counts))
    return counts


def _is_over_threshold(tree: Sheet, side: str) -> bool:
    """In that mode, the energy is the time over threshold in ns, which `tot` has in ps."""
    if f"tot{side}" not in tree.columns:
        return False
    block = next(tree.blocks([f"tot{side}", f"energy{side}"], Tally()), None)
    if block is None or not (lit := block[f"energy{side}"] > 0).any():
        return False
    return bool(np.isclose(block[f"tot{side}"][lit] / 1e3, block[f"energy{side}"][lit], rtol=1e-3).mean() > 0.5)


def from_tree(path: Path, tree: Sheet) -> Opened | None:
    layout = COINCIDENCES if "time2" in tree.columns else GROUPS if "mh_n" in tree.columns else SINGLES
    if not {name + side for name in COLUMNS for side in layout.sides} <= set(tree.columns):
        return None
    columns = [name for name in layout.columns if name in tree.columns]
    counts = _rows_by_step(path, tree) if {"step1", "step2"} <= set(tree.columns) else {}
    over_threshold = _is_over_threshold(tree, layout.sides[0])

    def of_step(key: complex, tally: Tally) -> Iterator[Block]:
        for block in tree.blocks([*columns, "step1", "step2"], tally):
            chosen = _step_keys(block) == key
            yield {name: block[name][chosen] for name in columns}

    def sheet(key: complex, count: int) -> Records:
        rows = partial(of_step, key) if len(counts) > 1 else partial(tree.blocks, columns)
        made = sheet_of(path, layout, rows, whole=columns == layout.columns)
        return replace(made, rows=lambda: count, over_threshold=over_threshold)

    steps = {step_name(key.real, key.imag): sheet(key, count) for key, count in counts.items()}
    return Opened(path, layout.format("ROOT"), "singles", by_step("data", steps or {"": sheet(0, tree.rows())}))
