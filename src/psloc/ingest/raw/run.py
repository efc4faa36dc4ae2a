"""A digitiser's records, through the channel map, to rows for event building."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from psloc.core.errors import InputError
from psloc.data.running.chunks import run
from psloc.data.sorting import Sorted
from psloc.ingest.formats.base import Block, Opened
from psloc.ingest.formats.compass import PILE_UP_FLAG, SATURATED_FLAGS
from psloc.ingest.raw.channel_map import Channel
from psloc.ingest.raw.reader import SPLIT, RunReader
from psloc.ingest.tally import Tally
from psloc.readout.building import FILM, ROW

OVER_THRESHOLD = (
    "a time over threshold is not proportional to energy, and psloc can't calibrate it: take the run in charge (QDC) "
    "mode, or convert the amplitudes to a linear scale first"
)


class RawRun:
    """All records of a run in the order of their times, and how many each channel of the map has.

    A row has a high end's amplitude as `second`, and any other as `first`, so that a bar's two ends are summed apart.
    """

    def __init__(
        self,
        files: Sequence[Opened],
        tables: Sequence[str],
        channels: Sequence[Channel],
        dead: Sequence[int],
        tally: Tally,
        scratch: Path | None,
    ) -> None:
        self.channels, self.counts = channels, np.zeros(len(channels), int)
        self.tally, self.reader = tally, RunReader(files, tables, tally)
        if path := self.reader.over_threshold:
            raise InputError(f"{path} was taken in PETsys's time-over-threshold mode. But {OVER_THRESHOLD}")
        boards, numbers = (np.array([getattr(one, name) for one in channels]) for name in ("board", "channel"))
        # The last row and column stand for everything beyond the map.
        self.index = np.full((boards.max() + 2, numbers.max() + 2), -1, np.intp)
        self.index[boards, numbers] = np.arange(len(channels))
        self.crystal = np.array([FILM if one.crystal is None else one.crystal for one in channels], np.int32)
        self.is_high = np.array([one.end == "high" for one in channels])
        self.is_unused, self.is_dead = np.array([one.end == "unused" for one in channels]), np.isin(self.crystal, dead)
        self.rows = Sorted((self._mapped(*item) for item in self.reader), scratch)
        if self.reader.restart:
            self.close()
            raise InputError(f"{self.reader.restart}, so records of different decays would be merged. {SPLIT}")

    def _mapped(self, file: Opened, block: Block) -> np.ndarray:
        boards, width = self.index.shape
        board, number = block["board"].astype(np.int32), block["channel"]
        channel = self.index.ravel().take(np.minimum(board, boards - 1) * width + np.minimum(number, width - 1))
        if channel.min(initial=0) < 0:
            raise InputError(
                f"{file.path} has board {board[channel.argmin()]}, channel {number[channel.argmin()]}, which the "
                "channel map lacks: add it, with the end unused if it is not wanted"
            )
        self.counts += np.bincount(channel, minlength=len(self.counts))
        amplitude, keep = np.maximum(block["amplitude"], 0), np.ones(len(channel), bool)
        flagged = block["flags"] & (PILE_UP_FLAG | SATURATED_FLAGS) > 0
        for reason, bad in (
            ("on unused channels", self.is_unused.take(channel)),
            ("in dead crystals", self.is_dead.take(channel)),
            # A flagged record spoils its event even if the digitiser gave it no energy.
            ("with no positive energy", (amplitude == 0) & ~flagged),
        ):
            self.tally.drop(reason, np.count_nonzero(bad & keep))
            keep &= ~bad
        rows, high = np.empty(len(channel), ROW), amplitude * self.is_high.take(channel)
        rows["key"], rows["first"], rows["second"] = block["time_ps"], amplitude - high, high
        rows["crystal"], rows["flagged"] = self.crystal.take(channel), flagged
        return rows if keep.all() else rows.take(np.flatnonzero(keep))

    def slabs(self, label: str) -> Iterator[np.ndarray]:
        return run(lambda slab: slab, self.rows, self.rows.rows, 1, label)

    @property
    def identity(self) -> tuple[int, int]:
        """The same for the same run, however it is split or ordered."""
        return int(self.counts.sum()), int(self.counts @ np.arange(len(self.counts)))

    def close(self) -> None:
        self.rows.close()
