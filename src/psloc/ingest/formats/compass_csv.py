"""CAEN CoMPASS list files as text."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats.base import Block, Opened
from psloc.ingest.formats.record_lines import CellKind, RecordLines, split_line
from psloc.ingest.formats.records import Records
from psloc.ingest.tally import Tally

# With one file for each channel, older versions write the channel and the digitiser only in the file's name, as in
# "CH0@DT5730_1463_Data_run.csv" and "0@DT5730 #2-11-1463_Data_run.csv".
_CHANNEL_IN_NAME = re.compile(r"(?:^|CH_?)(\d{1,3})@", re.IGNORECASE)
_DIGITISER_IN_NAME = re.compile(r"@([A-Z]+\d+[A-Z]*[ _]#?\d[\d-]*)")


class CsvHeader(NamedTuple):
    """`line` is the number of lines up to the first record."""

    names: tuple[str, ...]
    delimiter: str
    line: int


def find_header(lines: list[str]) -> CsvHeader | None:
    for number, line in enumerate(lines, 1):
        delimiter, cells = split_line(line.upper())
        if "TIMETAG" in cells and ("FLAGS" in cells or {"BOARD", "CHANNEL"} <= set(cells)):
            return CsvHeader(tuple(cell.replace(" ", "_") for cell in cells), delimiter, number)
    return None


def is_later_file(lines: list[str]) -> bool:
    """Whether it opens with a record: numbers, and then flags."""
    _, cells = split_line(lines[0])
    return bool(re.match(r"(\d[^;]*;){2,6}0x[\da-f]+(;|$)", ";".join(cells), re.IGNORECASE))


def _header_for(path: Path, headers: Mapping[Path, CsvHeader]) -> CsvHeader:
    """A later file of run.CSV is run_1.CSV."""
    first = [header for other, header in headers.items() if other.stem == re.sub(r"_\d+$", "", path.stem)]
    candidates = {header.names: header for header in first or headers.values()}
    if len(candidates) != 1:
        raise InputError(
            f"{path} has CoMPASS records and no header: give it with its run's first file, under the names that "
            "CoMPASS gave them, or copy that file's first line to its top"
        )
    return candidates.popitem()[1]


def _open(path: Path, header: CsvHeader) -> Opened:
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
    lines = RecordLines(path, header.delimiter, header.line, columns, "(?i)TIMETAG")

    def blocks(tally: Tally) -> Iterator[Block]:
        if "BOARD" not in names:
            tally.note("Records with no BOARD column are taken to be from board 0.")
        for block in lines.blocks(tally):
            count = len(block["TIMETAG"])
            yield {
                "board": block.get("BOARD", np.zeros(count, int)),
                "channel": block.get("CHANNEL", np.full(count, int(in_name[1]) if in_name else 0)),
                "time_ps": block["TIMETAG"],
                "amplitude": block[energy].astype(np.float32),
                "flags": block["FLAGS"],
            }

    return Records.of(blocks).alone_in(path, "CoMPASS CSV")


def open_csv(headers: Mapping[Path, CsvHeader], later: Mapping[Path, str]) -> list[Opened]:
    """`later` has the first line of each file that has no header."""
    every = dict(headers)
    for path, line in later.items():
        every[path] = CsvHeader(_header_for(path, headers).names, split_line(line)[0], 0)
    boardless = [_DIGITISER_IN_NAME.search(path.name) for path, header in every.items() if "BOARD" not in header.names]
    if len(digitisers := sorted({found[1] for found in boardless if found})) > 1:
        raise InputError(
            f"the files are from the digitisers {' and '.join(digitisers)}, and have no BOARD column to tell their "
            "channels apart: add one"
        )
    return [_open(path, header) for path, header in every.items()]
