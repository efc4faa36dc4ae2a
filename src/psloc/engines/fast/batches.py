"""The order of work on a CPU: a batch of decays advances in waves, and its deposits are summed by decay and crystal."""

from typing import Any

import numpy as np

from psloc.engines.decays import Decays
from psloc.engines.fast import particles as p
from psloc.engines.fast import waves
from psloc.engines.fast.geometry import Geometry
from psloc.engines.fast.nucleus import decay
from psloc.kernels.jit import Record, inline, kernel, routine, single
from psloc.kernels.lanes import WIDTH, lane_numbers, widened
from psloc.kernels.memory import read
from psloc.kernels.random import keyed

# Decays that are followed together. One has about three particles in flight at most, and ten deposits.
BATCH = 2048
LOG_SIZE = 512 * BATCH
# The odd sizes spread a bank's rows over the cache.
WORK = p.work_type(decays=BATCH, particles=8 * BATCH + 320, deposits=LOG_SIZE + 80, steps=1 << 14)
# A decay's hits are found in a hash table of this size, which is also the most deposits that it may have.
SLOTS = 1 << 14
SUMS = np.dtype(
    [
        *((name, np.int64) for name in ("overflowed", "with_xy")),
        # In each slot, the last decay to use it (counted from 1), with its channel and hit.
        ("last", np.uint32, (SLOTS, 4)),
        # Each decay's place in `order`, the deposits in the order of their decays, and each deposit's hit.
        ("next_of_row", np.uint32, (BATCH + 1,)),
        ("options", np.uint32, (2,)),
        *((name, np.uint32, (LOG_SIZE + 160,)) for name in ("order", "hit")),
    ],
    align=True,
)


@inline
def _row_of(log: Record, entry: int) -> Any:
    """Unsigned, so that an index made of it needs no test for a negative."""
    return np.uint32(read(log, entry, p.DEPOSIT)[0])


@inline
def _sort_by_decay(log: Record, sums: Record, rows: int) -> None:
    """A counting sort keeps each decay's order, so that its sums do not depend on the other decays."""
    ends = sums.next_of_row
    ends[: rows + 1] = 0
    for entry in range(log.count):
        ends[_row_of(log, entry) + np.uint64(1)] += 1
    for row in range(rows):
        sums.overflowed |= ends[row + 1] >= SLOTS
        ends[row + 1] += ends[row]
    for entry in range(log.count):
        row = _row_of(log, entry)
        sums.order[ends[row]] = entry
        ends[row] += 1


@inline
def _number_hits(log: Record, sums: Record, offsets: np.ndarray, first_row: np.uint32, rows: int) -> None:
    """Gives each deposit its hit, counted from the batch's first, and each decay its place in `offsets`."""
    for row in range(rows):
        offsets[row + 1] = 0
    # A deposit's hit is its crystal's last, if this decay made that, and else the next free one. The choice is made by
    # indexing, because a branch here would be guessed wrongly half the time.
    free, options = np.uint64(0), sums.options
    for index in range(log.count):
        entry = sums.order[index]
        row, channel = _row_of(log, entry), np.uint32(read(log, entry, p.DEPOSIT)[1])
        tried = channel
        slot = sums.last[tried & np.uint32(SLOTS - 1)]
        while min(np.uint32(slot[0] == first_row + row), slot[1] ^ channel):
            tried = np.uint32(tried + 1)
            slot = sums.last[tried & np.uint32(SLOTS - 1)]
        is_new = np.uint64(slot[0] != first_row + row)
        options[0], options[1] = slot[2], free
        hit = sums.hit[entry] = options[is_new]
        free += is_new
        slot[0], slot[1], slot[2] = first_row + row, channel, hit
        offsets[row + np.uint64(1)] = free
    used = 0
    for row in range(rows):
        used = max(used, offsets[row + 1])
        offsets[row + 1] = offsets[0] + used


@routine
def _sum_hits(log: Record, sums: Record, out: Decays, first: int, rows: int) -> None:
    """Append one hit for each decay and crystal of the batch that begins at row `first` of `out`."""
    _number_hits(log, sums, out.offsets[first:], np.uint32(first + 1), rows)
    start, stop = np.uint64(out.offsets[first]), np.uint64(out.offsets[first + rows])
    energy, time, x, y, z, with_xy = out.energy_kev, out.time_ns, out.x_mm, out.y_mm, out.z_mm, sums.with_xy
    energy[start:stop], z[start:stop], time[start:stop] = 0.0, 0.0, 1e30
    if with_xy:
        x[start:stop], y[start:stop] = 0.0, 0.0
    for entry in range(log.count):
        hit, (_, channel, kev, ns, point) = start + sums.hit[entry], read(log, entry, p.DEPOSIT)
        out.crystal[hit], time[hit] = channel & (p.LATE - 1), min(time[hit], ns)
        energy[hit] += kev
        z[hit] += kev * point[2]
        if with_xy:
            x[hit] += kev * point[0]
            y[hit] += kev * point[1]
    for moments in (z, x, y):
        for hit in range(start, stop):
            moments[hit] /= energy[hit]
        if not with_xy:
            break


@inline
def _copy_columns(batch: np.ndarray, whole: np.ndarray, first: int, rows: int) -> None:
    for column in range(len(batch)):
        for row in range(rows):
            whole[column, np.uint64(first + row)] = batch[column, row]


@inline
def _note_firsts(work: Record, firsts: np.ndarray) -> None:
    for index in range(work.firsts.count):
        row, point, crystal = read(work.firsts, index, p.FIRST)
        number = np.int64(row >> p.NUMBER_SHIFT)
        if number < 3:
            first = firsts[row & p.ROW_MASK, 4 * number - 4 :]
            (first[0], first[1], first[2]), first[3] = point, single(crystal)


@routine
def _start_decays(geometry: Geometry, world: Record, work: Record, key: np.uint64, first_event: int, rows: int) -> None:
    p.clear(work, rows)
    for first in range(0, rows, WIDTH):
        row = lane_numbers() + first
        decay(geometry, world, work, row, row < rows, keyed(key, widened(row) + first_event))


@kernel
def simulate_decays(
    geometry: Geometry, records: tuple[np.ndarray, ...], key: np.uint64, first_event: int, start: int, out: Decays
) -> int:
    """Fill `out` from row `start`. Returns the row reached, which is early if the hit columns or a bank are full."""
    world, rules, work, sums = records[0][0], records[1][0], records[2][0], records[3][0]
    total, lanes = len(out.offsets) - 1, lane_numbers()
    for first in range(start, total, BATCH):
        rows = min(BATCH, total - first)
        _start_decays(geometry, world, work, key, first_event + first, rows)
        while work.charged.count or work.photons.count:
            while work.charged.count:
                waves.charged_wave(geometry, world, rules, work, lanes)
            waves.annihilations(world, rules, work, lanes)
            while work.photons.count:
                waves.photon_wave(geometry, world, work, lanes)

        sums.overflowed = p.has_overflowed(work)
        _sort_by_decay(work.deposits, sums, rows)
        if sums.overflowed or out.offsets[first] + work.deposits.count > len(out.crystal):
            return first
        _sum_hits(work.deposits, sums, out, first, rows)
        _copy_columns(work.floats, out.floats, first, rows)
        _copy_columns(work.codes, out.codes, first, rows)
        _note_firsts(work, out.firsts[first:])
    return total
