"""A batch's deposits: logged as they happen, then summed by decay and crystal."""

import numpy as np

from psloc.kernels.jit import Record, inline, routine
from psloc.simulation.fast.geometry import TRIGGER
from psloc.simulation.fast.particles import BANK_SIZE, BATCH, DELAYED, LOG_SIZE
from psloc.simulation.decays import CODES, DELAY_NS, FLOATS, TRIGGER_KEV

_ROW = np.uint32(DELAYED - 1)
_CHANNELS = 2 * 128**2
_DEPOSIT = [("row", np.uint16), ("channel", np.int16), ("kev", np.float32), ("kev_z", np.float32)]

SCORES = np.dtype(
    [
        ("count", np.int64),
        ("overflowed", np.int64),
        ("spin", np.float32, (BATCH, 3)),
        # The rows of `Decays.floats` and `Decays.codes`.
        ("floats", np.float32, (len(FLOATS), BATCH)),
        ("codes", np.int8, (len(CODES), BATCH)),
        # Working space: the places in a bank that need attention, each decay's place in `order`, each crystal's hit.
        ("chosen", np.uint32, (2, BANK_SIZE)),
        ("next_of_row", np.uint32, (BATCH + 1,)),
        ("hit_of_channel", np.int32, (_CHANNELS + 1,)),
        ("order", np.uint32, (LOG_SIZE,)),
        *((name, kind, (LOG_SIZE + 64,)) for name, kind in _DEPOSIT),
    ],
    align=True,
)


@inline
def score(scores: Record, bank: Record, places: np.ndarray, count: int) -> None:
    """Move what the particles at `places` have deposited into the log."""
    if scores.count + count > LOG_SIZE:
        scores.overflowed = 1
        return
    entry = np.uint64(scores.count)
    for index in range(count):
        i = places[np.uint64(index)]
        row, channel, kev = bank.row[i], bank.channel[i], bank.scored[i]
        scores.row[entry], scores.channel[entry] = row, channel
        scores.kev[entry], scores.kev_z[entry] = kev, bank.scored_z[i]
        entry += np.uint64((channel != TRIGGER) & (kev > 0.0))
        scores.floats[TRIGGER_KEV, row & _ROW] += kev * np.float32(channel == TRIGGER)
        bank.scored[i] = bank.scored_z[i] = 0.0
    scores.count = entry


@routine
def sum_hits(
    scores: Record, offsets: np.ndarray, crystal: np.ndarray, energy: np.ndarray, z: np.ndarray, time: np.ndarray
) -> None:
    """Append one hit for each decay and crystal. `offsets[0]` is where they start, and the rest of it is filled.

    A counting sort groups the log by decay and keeps its order, so the sums do not depend on the other decays.
    """
    rows, ends = len(offsets) - 1, scores.next_of_row
    ends[:] = 0
    for entry in range(scores.count):
        ends[(scores.row[entry] & _ROW) + np.uint64(1)] += 1
    for row in range(rows):
        ends[row + 1] += ends[row]
        offsets[row + 1] = 0
    for entry in range(scores.count):
        row = scores.row[entry] & _ROW
        scores.order[ends[row]] = entry
        ends[row] += 1

    first = free = np.int64(offsets[0])
    for hit in range(first, first + scores.count):
        energy[np.uint64(hit)], z[np.uint64(hit)], time[np.uint64(hit)] = 0.0, 0.0, 1e30
    previous = -1
    for index in range(scores.count):
        entry = scores.order[index]
        row, channel = scores.row[entry] & _ROW, np.uint16(scores.channel[entry])
        first = free if row != previous else first
        previous = row
        # Hits are remembered one up, so that a fresh zero is none. An earlier decay's hit lies before `first`.
        hit = scores.hit_of_channel[channel] - 1
        is_new = hit < first
        hit += is_new * (free - hit)
        free += is_new
        scores.hit_of_channel[channel] = hit + 1
        crystal[np.uint64(hit)] = channel
        energy[np.uint64(hit)] += scores.kev[entry]
        z[np.uint64(hit)] += scores.kev_z[entry]
        delay = scores.floats[DELAY_NS, row] * np.float32(scores.row[entry] >= DELAYED)
        time[np.uint64(hit)] = min(time[np.uint64(hit)], delay)
        offsets[row + np.uint64(1)] = free
    for hit in range(offsets[0], free):
        z[np.uint64(hit)] /= energy[np.uint64(hit)]
    for row in range(rows):
        offsets[row + 1] = max(offsets[row + 1], offsets[row])
