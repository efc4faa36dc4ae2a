"""CAEN CoMPASS list files: CSV, and binary versions 1 and 2."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psloc.errors import InputError
from psloc.io.dataset import reading
from psloc.io.formats.base import Block, Sheet, singles_sheet
from psloc.io.tally import Tally

MAGIC = 0xCAE0
ENERGY, CALIBRATED, SHORT, WAVEFORM = 1, 2, 4, 8
FAKE_FLAG, PILE_UP_FLAG = 0x8, 0x8000
READ_BYTES = 1 << 24
MAX_SAMPLES = 1 << 22


class Layout(NamedTuple):
    """Which fields a record has, as the header's low four bits. Version 1 always ends in a count of samples."""

    fields: int
    version: int = 2

    @property
    def head(self) -> np.dtype:
        """A record, up to its samples."""
        optional = (("energy", "<u2", ENERGY), ("calibrated", "<f8", CALIBRATED), ("short", "<u2", SHORT))
        names = [("board", "<u2"), ("channel", "<u2"), ("time_ps", "<u8")]
        names += [(name, kind) for name, kind, bit in optional if self.fields & bit] + [("flags", "<u4")]
        if self.fields & WAVEFORM:
            names += [("code", "u1")] * (self.version == 2) + [("samples", "<u4")]
        return np.dtype(names)

    def records(self, data: bytes) -> tuple[np.ndarray, int]:
        """The whole records at the start of `data`, and the bytes that they take."""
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
        return np.ndarray((len(data) - head.itemsize + 1,), head, data, strides=(1,))[starts], end


# With no header, the likeliest layouts come first.
_HEADERLESS = [Layout(fields | WAVEFORM, 1) for fields in (5, 1, 7, 3)] + [
    Layout(f) for f in (5, 13, 1, 9, 7, 15, 3, 11)
]


def _is_plausible(records: np.ndarray) -> bool:
    sane = (records["board"] < 256) & (records["channel"] < 1024) & (records["time_ps"] < 2**62)
    return bool(sane.all() and (records["flags"] < 1 << 24).all())


def find_layout(path: Path, previous: Layout | None) -> tuple[Layout, int]:
    """The layout and the header's length.

    A later file of a split run may lack the header, and has the earlier one's.
    """
    with reading(path), path.open("rb") as file:
        data = file.read(1 << 20)
    if len(data) >= 2 and (word := int.from_bytes(data[:2], "little")) & 0xFFF0 == MAGIC:
        if not word & (ENERGY | CALIBRATED):
            raise InputError(f"{path} was saved without energies: have CoMPASS save them")
        return Layout(word & 0xF), 2
    for layout in [previous] * bool(previous) + _HEADERLESS:
        assert layout
        records, used = layout.records(data)
        if len(records) and _is_plausible(records) and len(data) - used <= 2 * used / len(records):
            return layout, 0
    raise InputError(f"{path} is not a CoMPASS binary file: it has no header, and no known record layout fits it")


def binary_sheet(path: Path, layout: Layout, start: int) -> Sheet:
    def blocks(tally: Tally) -> Iterator[Block]:
        rest, count = b"", 0
        with reading(path), path.open("rb") as file:
            file.seek(start)
            while more := file.read(READ_BYTES):
                data = rest + more
                records, used = layout.records(data)
                rest = data[used:]
                if not _is_plausible(records) or len(rest) > 2 * MAX_SAMPLES + layout.head.itemsize:
                    raise InputError(f"{path} is damaged: the records after number {count:,} make no sense")
                count += len(records)
                amplitude = records["energy" if layout.fields & ENERGY else "calibrated"].astype(np.float32)
                block = {name: records[name] for name in ("board", "channel", "flags")}
                yield block | {"time_ps": records["time_ps"].astype(np.int64), "amplitude": amplitude}
        if rest:
            tally.skip("cut off in mid-record", 1)
            tally.note(
                f"{path.name} is cut off {len(rest)} bytes into a record. Its {count:,} whole records were kept."
            )

    return singles_sheet(blocks)


def is_csv_header(line: str) -> bool:
    return line.upper().replace(",", ";").startswith("BOARD;CHANNEL;TIMETAG")


def _flags(text: pa.Array) -> np.ndarray:
    encoded = text.dictionary_encode()
    return np.array([int(value, 16) for value in encoded.dictionary.to_pylist()], np.uint32)[encoded.indices.to_numpy()]


def csv_sheet(path: Path, header: str) -> Sheet:
    """Rows are split by hand, because their samples have no names and differ in number."""
    delimiter = header[len("BOARD")]
    names = header.upper().strip().split(delimiter)
    energy = next((name for name in ("ENERGY", "CALIB_ENERGY") if name in names), None)
    if energy is None or "FLAGS" not in names:
        raise InputError(f"{path} lacks the column {'FLAGS' if energy else 'ENERGY'}")
    last = max(names.index(energy), names.index("FLAGS"))

    def parsed(data: bytes) -> Block:
        lines = pc.utf8_trim_whitespace(pc.split_pattern(pa.array([data]), "\n").flatten().cast(pa.string()))
        cells = pc.split_pattern(
            lines.filter(pc.match_substring_regex(lines, r"^[^;,Bb\x{FEFF}]")), delimiter, max_splits=last + 1
        )
        column = {
            name: pc.list_element(cells, names.index(name)) for name in ("BOARD", "CHANNEL", "TIMETAG", energy, "FLAGS")
        }
        whole = [column[name].cast(pa.int64()).to_numpy() for name in ("BOARD", "CHANNEL", "TIMETAG")]
        amplitude = pc.utf8_rtrim(column[energy], " keVM").cast(pa.float32()).to_numpy()
        return dict(zip(("board", "channel", "time_ps"), whole, strict=True)) | {
            "amplitude": amplitude,
            "flags": _flags(column["FLAGS"]),
        }

    def blocks(tally: Tally) -> Iterator[Block]:
        with reading(path), path.open("rb") as file:
            while data := file.read(READ_BYTES) + file.readline():
                whole, _, rest = data.rpartition(b"\n")
                if (
                    rest.strip()
                    and rest.count(delimiter.encode()) >= last
                    and len(rest.split(delimiter.encode())[last]) > 2
                ):
                    whole, rest = data, b""
                if rest.strip():
                    tally.skip("cut off in mid-record", 1)
                    tally.note(f"{path.name} is cut off in its last line. Its whole lines were kept.")
                try:
                    yield parsed(whole)
                except (pa.ArrowException, ValueError, OverflowError) as error:
                    raise InputError(f"{path} has a line that is not a CoMPASS record ({str(error)[:200]})") from None

    return singles_sheet(blocks)
