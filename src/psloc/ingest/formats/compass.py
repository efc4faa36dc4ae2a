"""CAEN CoMPASS list files: binary versions 1 and 2, text and ROOT."""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psloc.core.errors import InputError
from psloc.core.options import MOST_BOARDS, MOST_PER_BOARD
from psloc.ingest.formats import records
from psloc.ingest.formats.base import SINGLES, Block, Opened, Sheet
from psloc.ingest.formats.records import MAX_TIME_PS, CellKind, RecordLines, Records, split_line
from psloc.ingest.tally import Tally

MAGIC = 0xCAE0
MAX_SAMPLES = 1 << 22
ENERGY, CALIBRATED, SHORT, WAVEFORM = 1, 2, 4, 8
_FIELDS = {"energy": ENERGY, "calibrated": CALIBRATED, "short": SHORT, "waveform": WAVEFORM}

# Records that stand for no pulse: a clock's roll-over, a lost PLL lock, overheating and the ADC's shutdown.
FAKE_FLAGS = 0x8 | 0x80000 | 0x100000 | 0x200000
# Saturation in the gate, or at the input.
SATURATED_FLAGS = 0x80 | 0x400
# Before this record the memory was full, or one trigger or several were lost.
LOST_FLAGS = 0x10 | 0x20 | 0x40
RESET_FLAG, PILE_UP_FLAG = 0x4, 0x8000

# Assumed to be beyond any digitiser, so that a record which reaches one is damaged, or has another layout.
_LIMITS = {"board": MOST_BOARDS, "channel": MOST_PER_BOARD, "time_ps": MAX_TIME_PS, "flags": 1 << 24}
_BRANCHES = ("Board", "Channel", "Timestamp", "Energy", "Flags")
# Numbers, and then flags.
_CSV_RECORD = re.compile(r"(\d[^;]*;){2,6}0x[\da-f]+(;|$)", re.IGNORECASE)
# With one file for each channel, older versions write the channel and the digitiser only in the file's name, as in
# "CH0@DT5730_1463_Data_run.csv" and "0@DT5730 #2-11-1463_Data_run.csv".
_CHANNEL_IN_NAME = re.compile(r"(?:^|CH_?)(\d{1,3})@", re.IGNORECASE)
_DIGITISER_IN_NAME = re.compile(r"@([A-Z]+\d+[A-Z]*[ _]#?\d[\d-]*)")


class CompassLayout(NamedTuple):
    """Which fields a record has, as the header's low four bits. Version 1 always ends in a count of samples."""

    fields: int
    version: int = 2

    def __str__(self) -> str:
        return f"compass-{self.version}:" + "+".join(name for name, bit in _FIELDS.items() if self.fields & bit)

    @property
    def head(self) -> np.dtype:
        """A record, up to its samples."""
        optional = (("energy", "<u2", ENERGY), ("calibrated", "<f8", CALIBRATED), ("short", "<u2", SHORT))
        names = [("board", "<u2"), ("channel", "<u2"), ("time_ps", "<u8")]
        names += [(name, kind) for name, kind, bit in optional if self.fields & bit] + [("flags", "<u4")]
        if self.fields & WAVEFORM:
            names += [("code", "u1"), ("samples", "<u4")] if self.version == 2 else [("samples", "<u4")]
        return np.dtype(names)

    def unpack(self, data: bytes) -> tuple[np.ndarray, int]:
        head = self.head
        if len(data) < head.itemsize:
            return np.empty(0, head), 0
        samples = int(np.frombuffer(data, head, 1)["samples"][0]) if self.fields & WAVEFORM else 0
        size = head.itemsize + 2 * samples
        alike = np.ndarray((len(data) // size,), head, data, strides=(size,))
        if not self.fields & WAVEFORM or (alike["samples"] == samples).all():
            return alike, len(alike) * size
        starts, end = [], 0
        while (after := end + head.itemsize) <= len(data):
            after += 2 * struct.unpack_from("<I", data, after - 4)[0]
            if after > len(data):
                break
            starts.append(end)
            end = after
        return records.at_bytes(data, head, starts), end

    def fits(self, data: bytes) -> bool:
        """Whether the start of a file with no header makes sense, with no more left over than a cut-off record."""
        found, used = self.unpack(data)
        if not len(found) or not _is_plausible(found) or len(data) - used > 2 * used / len(found):
            return False
        return not self.fields & CALIBRATED or bool(records.is_energy(found["calibrated"]).all())


LAYOUTS = {
    str(layout): layout
    for fields in range(WAVEFORM)
    if fields & (ENERGY | CALIBRATED)
    for layout in (CompassLayout(fields | WAVEFORM, 1), CompassLayout(fields), CompassLayout(fields | WAVEFORM))
}


def _is_plausible(found: np.ndarray) -> bool:
    return all((found[name] < limit).all() for name, limit in _LIMITS.items())


def has_header(head: bytes) -> bool:
    return int.from_bytes(head[:2], "little") & 0xFFF0 == MAGIC


def _singles(block: Block, names: Sequence[str], channel: int = 0) -> Block:
    """`names` are the file's for the SINGLES. It may lack the board, which is then 0, and the channel."""
    found = {role: block[name] for role, name in zip(SINGLES, names, strict=True) if name in block}
    count = len(found["time_ps"])
    return {"board": np.zeros(count, np.uint16), "channel": np.full(count, channel, np.int32), **found}


def _binary(path: Path, layout: CompassLayout, start: int) -> Opened:
    def blocks(tally: Tally) -> Iterator[Block]:
        count, longest = 0, layout.head.itemsize + 2 * MAX_SAMPLES
        for found in records.unpacked(path, layout.unpack, longest, [(start, path.stat().st_size)], tally):
            if not _is_plausible(found):
                raise InputError(f"{path} is damaged: the records after number {count:,} make no sense")
            count += len(found)
            block = {name: found[name] for name in ("board", "channel", "flags")}
            amplitude = found["energy" if layout.fields & ENERGY else "calibrated"]
            yield block | {"time_ps": found["time_ps"].view(np.int64), "amplitude": amplitude}

    return Records.of(blocks).alone_in(path, f"CoMPASS binary {layout.version}")


def open_binary(paths: Sequence[Path], stated: CompassLayout | None) -> list[Opened]:
    """A file with no header has the `stated` layout, or that of another file's header, or the only one that fits."""
    headed = {path: CompassLayout(head[0] & 0xF) for path in paths if has_header(head := records.head_of(path, 2))}
    for path, layout in headed.items():
        if not layout.fields & (ENERGY | CALIBRATED):
            raise InputError(f"{path} was saved without energies: have CoMPASS save them")
    known, fitting = set(headed.values()), {}
    for path in (path for path in paths if path not in headed):
        data = records.head_of(path)
        # A file that was cut off in its first record fits nothing, and is still one of the run.
        from_others = {layout for layout in known if layout.fits(data) or len(data) < layout.head.itemsize}
        if stated and not stated.fits(data):
            raise InputError(f"{path} does not have the layout {stated}")
        fitting[path] = {stated} if stated else from_others or {one for one in LAYOUTS.values() if one.fits(data)}
        if not fitting[path]:
            raise InputError(f"{path} is not a CoMPASS binary file: it has no header, and no record layout fits it")
    layouts = headed | records.settled(fitting)
    return [_binary(path, layout, 2 if path in headed else 0) for path, layout in layouts.items()]


def _tree(name: str, tree: Sheet) -> Records:
    def blocks(_: Sequence[str], tally: Tally) -> Iterator[Block]:
        return (_singles(block, _BRANCHES) for block in tree.blocks(_BRANCHES, tally))

    return Records(SINGLES, blocks, tree.rows, choice=name)


def from_trees(path: Path, trees: Mapping[str, Sheet]) -> Opened | None:
    """The trees are `Data`, `Data_R` of the raw records, and `Data_F` of those that pass the filters."""
    needed = set(_BRANCHES) - {"Board"}
    sheets: dict[str, Sheet] = {name: _tree(name, tree) for name, tree in trees.items() if needed <= set(tree.columns)}
    return Opened(path, "CoMPASS ROOT", "singles", sheets) if sheets else None


class _CsvHeader(NamedTuple):
    names: tuple[str, ...]
    delimiter: str
    skipped_lines: int


def _csv_header(lines: Sequence[str]) -> _CsvHeader | None:
    for number, line in enumerate(lines, 1):
        delimiter, cells = split_line(line.upper())
        if "TIMETAG" in cells and ("FLAGS" in cells or {"BOARD", "CHANNEL"} <= set(cells)):
            return _CsvHeader(tuple(cell.replace(" ", "_") for cell in cells), delimiter, number)
    return None


def _header_for(path: Path, headers: Mapping[Path, _CsvHeader]) -> _CsvHeader:
    """A later file of run.CSV is run_1.CSV."""
    first = [header for other, header in headers.items() if other.stem == re.sub(r"_\d+$", "", path.stem)]
    candidates = {header.names: header for header in first or headers.values()}
    if len(candidates) != 1:
        raise InputError(
            f"{path} has CoMPASS records and no header: give it with its run's first file, under the names that "
            "CoMPASS gave them, or copy that file's first line to its top"
        )
    return candidates.popitem()[1]


def _csv(path: Path, header: _CsvHeader) -> Opened:
    names = header.names
    energy = next((name for name in ("ENERGY", "CALIB_ENERGY") if name in names), None)
    if energy is None or "FLAGS" not in names:
        raise InputError(f"{path} lacks the column {'FLAGS' if energy else 'ENERGY'}")
    in_name = _CHANNEL_IN_NAME.search(path.name)
    if "CHANNEL" not in names and not in_name:
        raise InputError(f"{path} has no column CHANNEL: add one, or name the channel in the file's name, as in CH3@")
    kinds: dict[str, CellKind] = {"BOARD": "whole", "CHANNEL": "whole", "TIMETAG": "whole", "FLAGS": "flags"}
    kinds[energy] = "counts" if energy == "ENERGY" else "real"
    if twice := [name for name in kinds if names.count(name) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}")
    columns = {name: (names.index(name), kind) for name, kind in kinds.items() if name in names}
    lines = RecordLines(path, header.delimiter, header.skipped_lines, columns, "(?i)TIMETAG")

    def blocks(tally: Tally) -> Iterator[Block]:
        if "BOARD" not in names:
            tally.note("Records with no BOARD column are taken to be from board 0.")
        for block in lines.blocks(tally):
            yield _singles(block, ("BOARD", "CHANNEL", "TIMETAG", energy, "FLAGS"), int(in_name[1]) if in_name else 0)

    return Records.of(blocks).alone_in(path, "CoMPASS CSV")


def open_csv(heads: Mapping[Path, Sequence[str]]) -> list[Opened]:
    """The files whose first lines have a header, or begin with a record."""
    headers = {path: header for path, lines in heads.items() if (header := _csv_header(lines))}
    every = dict(headers)
    for path, lines in heads.items():
        delimiter, cells = split_line(lines[0])
        if path not in headers and _CSV_RECORD.match(";".join(cells)):
            every[path] = _CsvHeader(_header_for(path, headers).names, delimiter, 0)
    boardless = [_DIGITISER_IN_NAME.search(path.name) for path, header in every.items() if "BOARD" not in header.names]
    if len(digitisers := sorted({found[1] for found in boardless if found})) > 1:
        raise InputError(
            f"the files are from the digitisers {' and '.join(digitisers)}, and have no BOARD column to tell their "
            "channels apart: add one"
        )
    return [_csv(path, header) for path, header in every.items()]
