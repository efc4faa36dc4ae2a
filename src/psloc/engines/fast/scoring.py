"""A batch's deposits: logged as they happen, then summed by decay and crystal."""

import numpy as np

from psloc.engines.decays import LATE_NS, TRIGGER_KEV, Decays
from psloc.engines.fast.particles import BANK_SIZE, BATCH, LOG_SIZE, ROW_MASK
from psloc.engines.fast.steps import note_fields
from psloc.engines.fast.volumes import TRIGGER
from psloc.kernels.jit import Record, inline, routine, single

# A decay's hits are found in a hash table of this size, which is also the most deposits that it may have.
SLOTS = 1 << 14
# Set in the channel of an isomer's deposit.
LATE = np.int32(1 << 30)
_DEPOSIT = [("row", np.uint16), ("channel", np.int32), *((name, np.float32) for name in ("kev", "x", "y", "z", "ns"))]

# The arrays of a bank that have a deposit's x, y, z and time.
Whereabouts = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

SCORES = np.dtype(
    [
        ("count", np.int64),
        ("overflowed", np.int64),
        ("with_xy", np.int64),
        # For a picture: whether to note each step, and those noted, as a kind (−1 for a photon), a start and an end.
        ("tracing", np.int64),
        ("traced", np.int64),
        ("steps", np.float32, (4096, 7)),
        *note_fields(BATCH),
        # Working space: the places in a bank that need attention, each decay's place in `order`, and in each
        # slot the last decay to use it (counted from 1), with its channel and hit.
        ("chosen", np.uint32, (2, BANK_SIZE)),
        ("next_of_row", np.uint32, (BATCH + 1,)),
        ("last", np.uint32, (SLOTS, 4)),
        ("options", np.uint32, (2,)),
        # The odd sizes spread the fields over the cache.
        *((name, np.uint32, (LOG_SIZE + 160,)) for name in ("order", "hit")),
        *((name, kind, (LOG_SIZE + 352,)) for name, kind in _DEPOSIT),
    ],
    align=True,
)


@inline
def late_or_prompt(channel: np.int32, ns: float) -> np.int32:
    return np.int32(channel | LATE * np.int32(ns > single(LATE_NS)))


@inline
def score(scores: Record, bank: Record, where: Whereabouts, places: np.ndarray, count: int) -> None:
    """Move what the particles at `places` have deposited into the log."""
    if scores.count + count > LOG_SIZE:
        scores.overflowed = 1
        return
    entry, (x, y, z, ns) = np.uint64(scores.count), where
    for index in range(count):
        i = places[np.uint64(index)]
        row, channel, kev = bank.row[i], bank.channel[i], bank.scored[i]
        scores.row[entry], scores.channel[entry] = np.uint16(row), late_or_prompt(channel, ns[i])
        scores.kev[entry], scores.z[entry], scores.ns[entry] = kev, z[i], ns[i]
        if scores.with_xy:
            scores.x[entry], scores.y[entry] = x[i], y[i]
        entry += np.uint64((channel != TRIGGER) & (kev > 0.0))
        if channel == TRIGGER:
            scores.floats[TRIGGER_KEV, row & ROW_MASK] += kev
        bank.scored[i] = 0.0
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


@inline
def _weighted_means(scores: Record, logged: np.ndarray, hits: range, energy: np.ndarray, means: np.ndarray) -> None:
    for hit in hits:
        means[hit] = 0.0
    for entry in range(scores.count):
        means[hits.start + scores.hit[entry]] += scores.kev[entry] * logged[entry]
    for hit in hits:
        means[hit] /= energy[hit]


@routine
def sum_hits(scores: Record, out: Decays, first: int, rows: int) -> None:
    """Append one hit for each decay and crystal of the batch that begins at row `first` of `out`.

    A counting sort groups the log by decay and keeps its order, so the sums do not depend on the other decays.
    """
    offsets, crystal, energy, time = out.offsets[first:], out.crystal, out.energy_kev, out.time_ns
    ends, first_row = scores.next_of_row, np.uint32(first + 1)
    ends[:] = 0
    for entry in range(scores.count):
        ends[scores.row[entry] + np.uint64(1)] += 1
    for row in range(rows):
        if ends[row + 1] >= SLOTS:
            scores.overflowed = 1
            return
        ends[row + 1] += ends[row]
        offsets[row + 1] = 0
    for entry in range(scores.count):
        row = scores.row[entry]
        scores.order[ends[row]] = entry
        ends[row] += 1

    # A deposit's hit is its crystal's last, if this decay made that, and else the next free one. The choice is made by
    # indexing, because a branch here would be guessed wrongly half the time.
    free, options = np.uint64(0), scores.options
    for index in range(scores.count):
        entry = scores.order[index]
        row, channel = scores.row[entry], np.uint32(scores.channel[entry])
        slot = scores.last[channel & np.uint32(SLOTS - 1)]
        tried = channel
        while min(np.uint32(slot[0] == first_row + row), slot[1] ^ channel):
            tried = np.uint32(tried + 1)
            slot = scores.last[tried & np.uint32(SLOTS - 1)]
        is_new = np.uint64(slot[0] != first_row + row)
        options[0], options[1] = slot[2], free
        hit = scores.hit[entry] = options[is_new]
        free += is_new
        slot[0], slot[1], slot[2] = first_row + row, channel, hit
        offsets[row + np.uint64(1)] = free
    base, used = np.uint64(offsets[0]), 0
    for row in range(rows):
        used = max(used, offsets[row + 1])
        offsets[row + 1] = np.int64(base) + used

    hits = range(base, base + free)
    for hit in hits:
        energy[hit], time[hit] = 0.0, 1e30
    for entry in range(scores.count):
        hit = base + scores.hit[entry]
        crystal[hit] = scores.channel[entry] & (LATE - 1)
        energy[hit] += scores.kev[entry]
        time[hit] = min(time[hit], scores.ns[entry])
    _weighted_means(scores, scores.z, hits, energy, out.z_mm)
    if scores.with_xy:
        _weighted_means(scores, scores.x, hits, energy, out.x_mm)
        _weighted_means(scores, scores.y, hits, energy, out.y_mm)
