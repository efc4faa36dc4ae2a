"""Whether records are of one run, each given once. It is judged on a sample of short slices of time.

A digitiser writes a channel's records in the order of their times. So two files, or two stretches of one file, that
have the same channels over the same time are two runs, unless one run's records were split between them at random.
Coincidences tell these apart: a split run has true ones between its parts, and two runs have only random ones.
"""

import filecmp
from collections.abc import Sequence

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats.base import Block, Opened
from psloc.ingest.formats.compass import RESET_FLAG
from psloc.ingest.formats.records import head_of

SAMPLE_RECORDS = 1 << 16
# A slice is 2²⁴ ps, or 17 µs, which holds whole decays.
SLICE_BITS = 24
# 2⁶⁴ over the golden ratio, which spreads successive slices evenly.
SPREAD = np.uint64(0x9E3779B97F4A7C15)
# Records this close are taken to be of one decay.
COINCIDENT_PS = 50_000
# Fewer repeated records than this are a stray line, and no second copy.
LEAST_REPEATS = 5
# Coincidences count as real beyond this many standard errors of those that come by chance.
SIGNIFICANCE = 4
# One run would have at least this many between two files, and two runs have under this share of them.
LEAST_EXPECTED, CHANCE_SHARE = 32, 0.25
# Where nothing coincides at all, two stretches must take turns on a channel this often.
LEAST_TURNS = 20
# From one decay to the next, two runs take turns about as often as the smaller has decays. Files that share a run in
# long stretches of time do so for under this share of them.
INTERLEAVED_SHARE = 0.25
# The pairs of files that are looked at, those that take turns most often first.
MOST_PAIRS = 32
# Files are compared whole only if they have the same size, and agree in this much of their start.
_COMPARED_BYTES = 4096

# `place` counts the records of all files. `sensor` is the board and the channel.
_SAMPLED = np.dtype(
    [("time", "i8"), ("place", "i8"), ("sensor", "i8"), ("amplitude", "f4"), ("file", "i4"), ("reset", "?")]
)


def check_copies(files: Sequence[Opened]) -> None:
    """Refuses two files of the same bytes, however few records they have."""
    seen: dict[tuple[int, bytes], Opened] = {}
    for file in (file for file in files if file.path.is_file()):
        size_and_start = (file.path.stat().st_size, head_of(file.path, _COMPARED_BYTES))
        first = seen.setdefault(size_and_start, file)
        is_copy = first is not file and filecmp.cmp(first.path, file.path, shallow=False)
        if is_copy and any(sheet.rows() for sheet in file.sheets.values()):
            raise InputError(f"{first.path} and {file.path} are the same data, given twice: give it once")


def _chosen(time: np.ndarray, halvings: int) -> np.ndarray:
    """The records in a fixed, scattered choice of one in 2^halvings of the slices, by Fibonacci hashing."""
    if not halvings:
        return np.arange(len(time))
    return np.flatnonzero((time >> SLICE_BITS).view(np.uint64) * SPREAD < np.uint64(2 ** (64 - halvings)))


def _beyond_chance(total: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """A lower confidence limit on a sum of so many terms of ±1: total − SIGNIFICANCE·√terms."""
    return total - SIGNIFICANCE * np.sqrt(terms)


def _excess(times: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Prompt minus delayed coincidences: for each of `times`, +1 for a partner in `others`, and −1 for a random one.

    The delayed window is half a slice away, in the same slice. `others` is sorted, and may be `times` itself.
    """
    prompt, delayed = (
        np.searchsorted(others, centre + COINCIDENT_PS) - np.searchsorted(others, centre - COINCIDENT_PS)
        for centre in (times, times ^ 2 ** (SLICE_BITS - 1))
    )
    return (prompt > (1 if others is times else 0)).astype(int) - (delayed > 0)


def _interleaved(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two sorted lists of times take turns decay by decay, while both last."""
    start, stop = max(one[0], other[0]), min(one[-1], other[-1])
    decays = min((np.diff(side[(side >= start) & (side <= stop)]) > COINCIDENT_PS).sum() for side in (one, other))
    return bool(2 * np.count_nonzero(np.diff(np.searchsorted(one, other))) >= INTERLEAVED_SHARE * decays)


class Sample:
    """Takes a run's records as they are read. Every second slice is given up whenever there are too many."""

    def __init__(self, files: Sequence[Opened]) -> None:
        self.files, self.parts = files, [np.empty(0, _SAMPLED)]
        self.halvings = self.kept = self.seen = 0

    def add(self, file: int, block: Block) -> None:
        time = block["time_ps"]
        if not self.seen:
            self.halvings = (len(time) // SAMPLE_RECORDS).bit_length()
        chosen = _chosen(time, self.halvings)
        while self.kept + len(chosen) > SAMPLE_RECORDS and self.halvings < 63:
            self.halvings += 1
            chosen = chosen[_chosen(time[chosen], self.halvings)]
            self.parts = [part[_chosen(part["time"], self.halvings)] for part in self.parts]
            self.kept = sum(map(len, self.parts))
        # A digitiser's fake record may be all that tells of a reset.
        if len(resets := np.flatnonzero(block["flags"] & RESET_FLAG)):
            chosen = np.union1d(chosen, resets)
        # There are too many still if they all lie in one slice.
        chosen = chosen[: 2 * SAMPLE_RECORDS - self.kept]
        part = np.empty(len(chosen), _SAMPLED)
        part["time"], part["place"], part["file"] = time[chosen], self.seen + chosen, file
        part["sensor"] = block["board"][chosen].astype(np.int64) << 32 | block["channel"][chosen]
        part["amplitude"], part["reset"] = block["amplitude"][chosen], block["flags"][chosen] & RESET_FLAG > 0
        self.parts.append(part)
        self.seen, self.kept = self.seen + len(time), self.kept + len(part)

    def check(self) -> str | None:
        """Refuses files that are not of one run. If the clock starts again within a file, it says where."""
        rows = np.concatenate(self.parts)
        if len(rows) < 2:
            return None
        order = _Orders(rows)
        self._check_repeats(rows, order)
        laps = order.laps()
        if _beyond_chance(order.excess.sum(), (order.excess != 0).sum()) >= LEAST_EXPECTED:
            pair = order.apart(rows["file"]) or order.apart(laps)
        else:
            falls = (np.diff(rows["time"]) < 0) | (np.diff(rows["file"]) != 0)
            pair = order.apart(np.cumulative_sum(falls, include_initial=True), need_coincidences=False)
        if pair and rows["file"][pair[0]] != rows["file"][pair[1]]:
            first, second = (self.files[rows["file"][row]].path for row in pair)
            raise InputError(
                f"{first} and {second} are two runs: they have the same channels over the same time, and no decay in "
                "common. Import each run by itself, and then join the files of events with psloc import"
            )
        row = pair[1] if pair else order.reset()
        if row is None:
            return None
        cause = "was reset" if rows["reset"].any() else "starts again, as if two runs were pasted together,"
        return f"the clock of {self.files[rows['file'][row]].path} {cause} near record {rows['place'][row] + 1:,}"

    def _check_repeats(self, rows: np.ndarray, order: "_Orders") -> None:
        first, second = rows[order.by_sensor[:-1]], rows[order.by_sensor[1:]]
        same = (first["sensor"] == second["sensor"]) & (first["time"] == second["time"]) & (first["amplitude"] > 0)
        # Another file may have the same record with its energy on another scale.
        same &= (first["amplitude"] == second["amplitude"]) | (first["file"] != second["file"])
        if len(np.unique(first["time"][same])) >= LEAST_REPEATS:
            one, other = (self.files[side["file"][same][0]] for side in (first, second))
            if one is other:
                raise InputError(f"{one.path} has the same records twice: remove the repeated rows")
            raise InputError(
                f"{one.path} and {other.path} have the same records, as a copy has, or the raw and the filtered files "
                "of one run: give each record once"
            )


class _Orders:
    """A sample's rows in the order of their times, and of their channels and times."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows, self.by_time = rows, np.argsort(rows["time"], kind="stable")
        self.by_sensor = self.by_time[np.argsort(rows["sensor"][self.by_time], kind="stable")]
        times = rows["time"][self.by_time]
        self.excess = np.empty(len(rows), int)
        self.excess[self.by_time] = _excess(times, times)
        # As they were read, channel by channel: where a file's channel begins, and where its clock falls back.
        self.as_read = np.argsort(rows["sensor"], kind="stable")
        read = rows[self.as_read]
        self.begins = np.append(True, (np.diff(read["sensor"]) != 0) | (np.diff(read["file"]) != 0))
        self.falls = np.append(False, np.diff(read["time"]) < -(1 << SLICE_BITS)) & ~self.begins

    def laps(self) -> np.ndarray:
        """A number for each row's file, and for how often its channel's clock has fallen back in that file."""
        falls = np.cumsum(self.falls)
        laps = np.empty(len(falls), np.int64)
        laps[self.as_read] = falls - np.maximum.accumulate(np.where(self.begins, falls, 0))
        return np.unique_inverse(self.rows["file"].astype(np.int64) << 32 | laps).inverse_indices

    def reset(self) -> int | None:
        """The first row at which a clock falls back, if they do so only where a reset is flagged."""
        flagged = self.rows["reset"][self.as_read]
        at_flags = self.falls & (flagged | np.roll(flagged, 1))
        if not at_flags.any() or self.falls.sum() > at_flags.sum() * len(np.unique(self.rows["sensor"])):
            return None
        return int(self.as_read[at_flags].min())

    def apart(self, label: np.ndarray, need_coincidences: bool = True) -> tuple[int, int] | None:
        """The first rows of two labels that take turns on the same channels, and do not coincide.

        With `need_coincidences`, the rows that take turns must coincide with something.
        """
        first, second = self.by_sensor[:-1], self.by_sensor[1:]
        same_sensor = np.diff(self.rows["sensor"][self.by_sensor]) == 0
        turns = same_sensor & (label[first] != label[second])
        before, after = label[first[turns]], label[second[turns]]
        pairs, pair = np.unique_inverse(np.minimum(before, after).astype(np.int64) << 32 | np.maximum(before, after))
        # Dark counts coincide with nothing, wherever they are, so only turns between two decays count.
        weight = (self.excess[first] * self.excess[second])[turns] if need_coincidences else np.ones(len(pair), int)
        # On each channel, one of those may be no more than the end of a file or of a buffer.
        counted, sensor = np.flatnonzero(weight > 0), np.cumsum(~same_sensor)[turns]
        weight[counted[np.unique((pair << 32 | sensor)[counted], return_index=True)[1]]] = 0
        counts = np.bincount(pair, weight != 0)
        expected = _beyond_chance(np.bincount(pair, weight), counts) if need_coincidences else counts
        suspects = np.flatnonzero(expected >= (LEAST_EXPECTED if need_coincidences else LEAST_TURNS))
        labels = label[self.by_time]
        for index in suspects[np.argsort(-counts[suspects])][:MOST_PAIRS]:
            members = [self.by_time[labels == side] for side in divmod(pairs[index], 1 << 32)]
            one, other = (self.rows["time"][side] for side in members)
            found = _excess(one, other).sum() + _excess(other, one).sum()
            if found < CHANCE_SHARE * expected[index] and _interleaved(one, other):
                return int(members[0].min()), int(members[1].min())
        return None
