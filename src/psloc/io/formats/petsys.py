"""PETsys singles: packed, tab-separated, or in a ROOT tree. They have one board, number 0, and no flags."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from psloc.errors import InputError
from psloc.io.dataset import reading
from psloc.io.formats.base import Block, Sheet, singles_sheet
from psloc.io.tally import Tally

RECORD = np.dtype([("time", "<i8"), ("energy", "<f4"), ("channelID", "<i4")])
COLUMNS = ("time", "energy", "channelID")


def _singles(block: Block | np.ndarray, path: Path) -> Block:
    time, energy, channel = (block[name] for name in COLUMNS)
    if not (np.isfinite(energy).all() and ((channel >= 0) & (channel < 1 << 24) & (time >= 0) & (time < 2**62)).all()):
        raise InputError(f"{path} is damaged, or is not PETsys singles: it has impossible times, energies or channels")
    none = np.zeros(len(time), np.uint32)
    values: Block = {"time_ps": time.astype(np.int64), "amplitude": energy.astype(np.float32)}
    return {"board": none, "channel": channel.astype(np.int32), "flags": none} | values


def packed_sheet(path: Path) -> Sheet:
    def blocks(tally: Tally) -> Iterator[Block]:
        with reading(path), path.open("rb") as file:
            while data := file.read(RECORD.itemsize << 20):
                count, rest = divmod(len(data), RECORD.itemsize)
                if rest:
                    tally.skip("cut off in mid-record", 1)
                    tally.note(f"{path.name} is cut off {rest} bytes into a record. Its whole records were kept.")
                yield _singles(np.frombuffer(data, RECORD, count), path)

    return singles_sheet(blocks)


def from_table(table: Sheet, path: Path) -> Sheet:
    return singles_sheet(lambda tally: (_singles(block, path) for block in table.blocks(COLUMNS, tally)))
