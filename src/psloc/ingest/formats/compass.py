"""CAEN CoMPASS list files: binary versions 1 and 2, and ROOT. `compass_csv` has the text."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats.base import Block, Opened, Sheet
from psloc.ingest.formats.records import MAX_TIME_PS, Records, at_bytes, head_of, is_energy, settled, unpacked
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
_LIMITS = {"board": 256, "channel": 1024, "time_ps": MAX_TIME_PS, "flags": 1 << 24}
_BRANCHES = {"board": "Board", "channel": "Channel", "time_ps": "Timestamp", "amplitude": "Energy", "flags": "Flags"}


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
        return at_bytes(data, head, starts), end

    def fits(self, data: bytes) -> bool:
        """Whether the start of a file with no header makes sense, with no more left over than a cut-off record."""
        found, used = self.unpack(data)
        if not len(found) or not _is_plausible(found) or len(data) - used > 2 * used / len(found):
            return False
        return not self.fields & CALIBRATED or bool(is_energy(found["calibrated"]).all())


_WITH_ENERGY = [fields for fields in range(WAVEFORM) if fields & (ENERGY | CALIBRATED)]
LAYOUTS = {
    str(layout): layout
    for fields in _WITH_ENERGY
    for layout in (CompassLayout(fields | WAVEFORM, 1), CompassLayout(fields), CompassLayout(fields | WAVEFORM))
}


def _is_plausible(found: np.ndarray) -> bool:
    return all((found[name] < limit).all() for name, limit in _LIMITS.items())


def has_header(head: bytes) -> bool:
    return int.from_bytes(head[:2], "little") & 0xFFF0 == MAGIC


def _binary(path: Path, layout: CompassLayout, start: int) -> Opened:
    def blocks(tally: Tally) -> Iterator[Block]:
        count, longest = 0, layout.head.itemsize + 2 * MAX_SAMPLES
        for found in unpacked(path, [(start, path.stat().st_size)], layout.unpack, longest, tally):
            if not _is_plausible(found):
                raise InputError(f"{path} is damaged: the records after number {count:,} make no sense")
            count += len(found)
            with np.errstate(over="ignore", invalid="ignore"):
                amplitude = found["energy" if layout.fields & ENERGY else "calibrated"].astype(np.float32)
            block = {name: found[name] for name in ("board", "channel", "flags")}
            yield block | {"time_ps": found["time_ps"].astype(np.int64), "amplitude": amplitude}

    return Records.of(blocks).alone_in(path, f"CoMPASS binary {layout.version}")


def open_binary(paths: Sequence[Path], stated: CompassLayout | None) -> list[Opened]:
    """A file with no header has the `stated` layout, or that of another file's header, or the only one that fits."""
    headed = {path: CompassLayout(head[0] & 0xF) for path in paths if has_header(head := head_of(path, 2))}
    for path, layout in headed.items():
        if not layout.fields & (ENERGY | CALIBRATED):
            raise InputError(f"{path} was saved without energies: have CoMPASS save them")
    opened = [_binary(path, layout, 2) for path, layout in headed.items()]
    known, fitting = set(headed.values()), {}
    for path in (path for path in paths if path not in headed):
        data = head_of(path)
        # A file that was cut off in its first record fits nothing, and is still one of the run.
        from_others = {layout for layout in known if layout.fits(data) or len(data) < layout.head.itemsize}
        if stated and not stated.fits(data):
            raise InputError(f"{path} does not have the layout {stated}")
        fitting[path] = {stated} if stated else from_others or {one for one in LAYOUTS.values() if one.fits(data)}
        if not fitting[path]:
            raise InputError(f"{path} is not a CoMPASS binary file: it has no header, and no record layout fits it")
    return opened + [_binary(path, layout, 0) for path, layout in settled(fitting).items()]


def _tree(name: str, tree: Sheet) -> Records:
    present = {role: branch for role, branch in _BRANCHES.items() if branch in tree.columns}

    def blocks(tally: Tally) -> Iterator[Block]:
        for block in tree.blocks(list(present.values()), tally):
            found = {role: block[branch] for role, branch in present.items()}
            yield {"board": np.zeros(len(found["channel"]), np.uint16)} | found

    return replace(Records.of(blocks), rows=tree.rows, choice=name)


def from_trees(path: Path, trees: Mapping[str, Sheet]) -> Opened | None:
    """The trees are `Data`, `Data_R` of the raw records, and `Data_F` of those that pass the filters."""
    needed = set(_BRANCHES.values()) - {"Board"}
    sheets: dict[str, Sheet] = {name: _tree(name, tree) for name, tree in trees.items() if needed <= set(tree.columns)}
    return Opened(path, "CoMPASS ROOT", "singles", sheets) if sheets else None
