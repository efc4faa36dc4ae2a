"""A run's records: read from its files, each once and with flags counted, and then mapped and sorted into rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from psloc.core.errors import InputError
from psloc.data.running.chunks import run
from psloc.data.running.progress import progress
from psloc.data.sorting import Sorted
from psloc.ingest.formats.base import SINGLES, Block, Opened, Sheet
from psloc.ingest.formats.compass import FAKE_FLAGS, LOST_FLAGS, PILE_UP_FLAG, RESET_FLAG, SATURATED_FLAGS
from psloc.ingest.formats.records import MAX_TIME_PS, Records
from psloc.ingest.raw.channel_map import Channel
from psloc.ingest.raw.one_run import SPREAD, Sample, check_copies
from psloc.ingest.tally import Tally
from psloc.readout.building import FILM, ROW

TYPES = {"board": np.uint16, "channel": np.int32, "time_ps": np.int64, "amplitude": np.float32, "flags": np.uint32}
SATURATED, AFTER_LOSS = "records_flagged_as_saturated", "records_after_lost_data"
_COUNTED = {
    SATURATED: SATURATED_FLAGS,
    AFTER_LOSS: LOST_FLAGS,
    "records_flagged_as_pile_up": PILE_UP_FLAG,
    "records_flagged_as_a_clock_reset": RESET_FLAG,
}
_LIMITS = {"board": 1 << 16, "channel": 1 << 31, "time_ps": MAX_TIME_PS, "flags": 1 << 32}
# A single's repeats follow it within a few coincidences, each of at most 510 singles.
_RECENT = 1 << 14
_NAMES_SHOWN = 12
# Of a record, near enough for a progress bar.
_TYPICAL_BYTES = 20
OVER_THRESHOLD = (
    "a time over threshold is not proportional to energy, and psloc can't calibrate it: take the run in charge (QDC) "
    "mode, or convert the amplitudes to a linear scale first"
)


def _choice(sheet: Sheet) -> str:
    return sheet.choice if isinstance(sheet, Records) else ""


def _chosen(files: Sequence[Opened], tables: Sequence[str]) -> list[tuple[int, Sheet]]:
    """The tables to read, each with its file's number: of one step of a scan, and either raw or filtered."""
    every = [(index, name, sheet) for index, file in enumerate(files) for name, sheet in file.sheets.items()]
    wanted = {name.lower().replace(" ", "") for name in tables}
    named = {id(sheet) for _, name, sheet in every if wanted & {name.lower(), (_choice(sheet) or name).lower()}}
    # A file that offers no choice is read whatever is chosen.
    taken = [
        (index, sheet)
        for index, _, sheet in every
        if not wanted or (named and not _choice(sheet)) or id(sheet) in named
    ]
    choices = list(dict.fromkeys(filter(None, (_choice(sheet) for _, sheet in taken))))
    if taken and len(choices) < 2:
        return taken
    names = choices or list(dict.fromkeys(_choice(sheet) or name for _, name, sheet in every))
    listed = " or ".join(f"--table {name}" for name in names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        listed += f", or one of {len(names) - _NAMES_SHOWN:,} more that psloc info lists"
    subject = f"{files[0].path} has" if len(files) == 1 else f"{files[0].path} and the other files have"
    if not taken:
        raise InputError(f"{subject} no table {tables[0]!r}: choose {listed}")
    what = "steps of a scan, each a run of its own" if names[0].startswith("step") else "trees of the same records"
    raise InputError(f"{subject} {len(names):,} {what}: choose one, with {listed}")


class RunReader:
    """Yields each block with its file, and then refuses them if they were not of one run."""

    def __init__(self, files: Sequence[Opened], tables: Sequence[str], tally: Tally) -> None:
        self.files, self.sheets, self.tally = files, _chosen(files, tables), tally
        check_copies(files)
        tally.note_all(note for file in files for note in file.notes)
        # Once all is read: where a file's clock starts again, in words.
        self.restart: str | None = None
        self.recent = np.empty(0, np.uint64)

    @property
    def over_threshold(self) -> Path | None:
        """A file whose amplitudes are known to be times over threshold."""
        known = (index for index, sheet in self.sheets if isinstance(sheet, Records) and sheet.over_threshold)
        return next((self.files[index].path for index in known), None)

    def __iter__(self) -> Iterator[tuple[Opened, Block]]:
        sample = Sample(self.files)
        size = sum(max(file.path.stat().st_size, 1) if file.path.is_file() else 1 for file in self.files)
        with progress("Reading", size) as show:
            for index, sheet in self.sheets:
                for given in sheet.blocks(SINGLES, self.tally):
                    if not (count := len(given["channel"])):
                        continue
                    self.tally.read += count
                    show(_TYPICAL_BYTES * self.tally.read)
                    block = self._valid(given)
                    if isinstance(sheet, Records) and sheet.repeats:
                        block = self._without(block, self._repeated(block), "repeats of a single")
                    sample.add(index, block)
                    yield self.files[index], self._flags_counted(block)
        self.restart = sample.check()
        if lost := self.tally.figures[AFTER_LOSS]:
            self.tally.note(
                f"The digitiser lost data before {lost:,} records, so rates are too low and some events may lack hits."
            )

    def _without(self, block: Block, bad: np.ndarray, reason: str) -> Block:
        self.tally.drop(reason, count := np.count_nonzero(bad))
        return {name: values[~bad] for name, values in block.items()} if count else block

    def _valid(self, given: Block) -> Block:
        """As `TYPES`, without the records that have an empty cell or a number out of range."""
        block = {name: np.ascontiguousarray(given[name]) for name in SINGLES}
        if not all(block[name].min() >= 0 and block[name].max() < limit for name, limit in _LIMITS.items()):
            good = np.all([(block[name] >= 0) & (block[name] < limit) for name, limit in _LIMITS.items()], axis=0)
            block = self._without(block, ~good, "with an impossible time, channel or flags")
        with np.errstate(over="ignore", invalid="ignore"):
            block = {name: block[name].astype(kind, copy=False) for name, kind in TYPES.items()}
        return self._without(block, ~np.isfinite(block["amplitude"]), "with an energy that is not a number")

    def _repeated(self, block: Block) -> np.ndarray:
        """A channel has one single at one time. Multiplying by a large odd number keeps the channels' keys apart."""
        own = block["time_ps"].view(np.uint64) + block["channel"].astype(np.uint64) * SPREAD
        keys = np.concatenate([self.recent, own])
        repeated = np.ones(len(keys), bool)
        repeated[np.unique(keys, return_index=True)[1]] = False
        self.recent = keys[-_RECENT:]
        return repeated[len(keys) - len(own) :]

    def _flags_counted(self, block: Block) -> Block:
        present = np.bitwise_or.reduce(block["flags"])
        for name, flags in _COUNTED.items():
            if present & flags:
                self.tally.figures[name] += int(np.count_nonzero(block["flags"] & flags))
        if present & FAKE_FLAGS:
            return self._without(block, block["flags"] & FAKE_FLAGS > 0, "flagged as fake by the digitiser")
        return block


class RawRun:
    """All records of a run in the order of their times, and how many each channel of the map has.

    A row has a high end's amplitude as `second`, and any other as `first`, so that a bar's two ends are summed apart.
    Each channel's `delays_ps` are taken off its times.
    """

    def __init__(
        self,
        files: Sequence[Opened],
        tables: Sequence[str],
        channels: Sequence[Channel],
        dead: Sequence[int],
        tally: Tally,
        scratch: Path | None,
        delays_ps: np.ndarray | None = None,
    ) -> None:
        self.delays_ps = delays_ps
        self.channels, self.counts = channels, np.zeros(len(channels), int)
        self.tally, self.reader = tally, RunReader(files, tables, tally)
        if path := self.reader.over_threshold:
            raise InputError(f"{path} was taken in PETsys's time-over-threshold mode. But {OVER_THRESHOLD}")
        boards, numbers = np.array([(one.board, one.channel) for one in channels]).T
        # The last row and column stand for everything beyond the map.
        self.index = np.full((boards.max() + 2, numbers.max() + 2), -1, np.intp)
        self.index[boards, numbers] = np.arange(len(channels))
        self.crystal = np.array([FILM if one.crystal is None else one.crystal for one in channels], np.int32)
        self.is_high = np.array([one.end == "high" for one in channels])
        self.is_unused, self.is_dead = np.array([one.end == "unused" for one in channels]), np.isin(self.crystal, dead)
        self.rows = Sorted((self._mapped(*item) for item in self.reader), scratch)
        if self.reader.restart:
            self.close()
            raise InputError(
                f"{self.reader.restart}, so records of different decays would be merged. Import the records without "
                "--calibration, split that table where time_ps falls back, and take each part as a run. Their files of "
                "events can then be joined with psloc import"
            )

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
        if self.delays_ps is not None:
            rows["key"] -= self.delays_ps.take(channel)
        return rows if keep.all() else rows.take(np.flatnonzero(keep))

    def slabs(self, label: str) -> Iterator[np.ndarray]:
        return run(lambda slab: slab, self.rows, self.rows.rows, 1, label)

    @property
    def identity(self) -> tuple[int, int]:
        """The same for the same run, however it is split or ordered."""
        return int(self.counts.sum()), int(self.counts @ np.arange(len(self.counts)))

    def close(self) -> None:
        self.rows.close()
