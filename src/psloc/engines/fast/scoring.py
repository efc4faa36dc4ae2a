"""A batch's deposits: logged as they happen, then summed by decay and crystal."""

import numpy as np

from psloc.engines.decays import DELAY_NS, TRIGGER_KEV, Decays
from psloc.engines.fast.geometry import TRIGGER
from psloc.engines.fast.particles import BANK_SIZE, BATCH, DELAYED_BIT, LOG_SIZE, ROW_MASK
from psloc.engines.fast.steps import note_fields
from psloc.kernels.jit import Record, inline, routine

# The crystal numbers of the largest array.
_CHANNELS = 2 * 128**2
_DEPOSIT = [("row", np.uint16), ("channel", np.int16), ("kev", np.float32), ("kev_z", np.float32)]

SCORES = np.dtype(
    [
        ("count", np.int64),
        ("overflowed", np.int64),
        # For a picture: whether to note each step, and those noted, as a kind (−1 for a photon), a start and an end.
        ("tracing", np.int64),
        ("traced", np.int64),
        ("steps", np.float32, (4096, 7)),
        *note_fields(BATCH),
        # Working space: the places in a bank that need attention, each decay's place in `order`, and for each
        # crystal the last decay to hit it (counted from 1) and that hit.
        ("chosen", np.uint32, (2, BANK_SIZE)),
        ("next_of_row", np.uint32, (BATCH + 1,)),
        ("last", np.uint32, (_CHANNELS, 2)),
        ("options", np.uint32, (2,)),
        # The odd sizes spread the fields over the cache.
        *((name, np.uint32, (LOG_SIZE + 160,)) for name in ("order", "hit")),
        *((name, kind, (LOG_SIZE + 352,)) for name, kind in _DEPOSIT),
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
        scores.row[entry], scores.channel[entry] = np.uint16(row), channel
        scores.kev[entry], scores.kev_z[entry] = kev, bank.scored_z[i]
        entry += np.uint64((channel != TRIGGER) & (kev > 0.0))
        scores.floats[TRIGGER_KEV, row & ROW_MASK] += kev * np.float32(channel == TRIGGER)
        bank.scored[i] = bank.scored_z[i] = 0.0
    scores.count = entry


@inline
def trace(scores: Record, bank: Record, kinds: np.ndarray, is_charged: bool, after: bool) -> None:
    """Note where the particles stand before a wave, or after it. One that had already ended gets no kind."""
    count = min(bank.count, len(scores.steps) - scores.traced)
    for i in range(count):
        step = scores.steps[scores.traced + i]
        step[1 + 3 * after], step[2 + 3 * after], step[3 + 3 * after] = bank.x[i], bank.y[i], bank.z[i]
        if not after:
            step[0] = -2 if bank.kev[i] < 0.0 else np.int64(kinds[i] & 1) if is_charged else -1
    scores.traced += after * count


@routine
def sum_hits(scores: Record, out: Decays, first: int, rows: int) -> None:
    """Append one hit for each decay and crystal of the batch that begins at row `first` of `out`.

    A counting sort groups the log by decay and keeps its order, so the sums do not depend on the other decays.
    """
    offsets, crystal, energy, z, time = out.offsets[first:], out.crystal, out.energy_kev, out.z_mm, out.time_ns
    ends, first_row = scores.next_of_row, np.uint32(first + 1)
    ends[:] = 0
    for entry in range(scores.count):
        ends[(scores.row[entry] & ROW_MASK) + np.uint64(1)] += 1
    for row in range(rows):
        ends[row + 1] += ends[row]
        offsets[row + 1] = 0
    for entry in range(scores.count):
        row = scores.row[entry] & ROW_MASK
        scores.order[ends[row]] = entry
        ends[row] += 1

    # A deposit's hit is its crystal's last, if this decay made that, and else the next free one. The choice is made by
    # indexing, because a branch here would be guessed wrongly half the time.
    free, options = np.uint64(0), scores.options
    for index in range(scores.count):
        entry = scores.order[index]
        row, channel = scores.row[entry] & ROW_MASK, np.uint16(scores.channel[entry])
        is_new = np.uint64(scores.last[channel, 0] != first_row + row)
        options[0], options[1] = scores.last[channel, 1], free
        hit = scores.hit[entry] = options[is_new]
        free += is_new
        scores.last[channel, 0], scores.last[channel, 1] = first_row + row, hit
        offsets[row + np.uint64(1)] = free
    base, used = np.uint64(offsets[0]), 0
    for row in range(rows):
        used = max(used, offsets[row + 1])
        offsets[row + 1] = np.int64(base) + used

    for hit in range(base, base + free):
        energy[hit], z[hit], time[hit] = 0.0, 0.0, 1e30
    for entry in range(scores.count):
        hit, row = base + scores.hit[entry], scores.row[entry]
        crystal[hit] = scores.channel[entry]
        energy[hit] += scores.kev[entry]
        z[hit] += scores.kev_z[entry]
        time[hit] = min(time[hit], scores.floats[DELAY_NS, row & ROW_MASK] * np.float32(np.int32(row >> DELAYED_BIT)))
    for hit in range(base, base + free):
        z[hit] /= energy[hit]
