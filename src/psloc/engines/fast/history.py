"""The order of work on a GPU: one thread follows one decay to its end, in waves that are one lane wide.

This is ordinary kernel code, which compiles for a CPU as well. Only `gpu.py` knows of CUDA.
"""

from typing import Any, NamedTuple

import numpy as np

from psloc.engines.decays import CODES, FLOATS
from psloc.engines.fast import waves
from psloc.engines.fast.geometry import Geometry
from psloc.engines.fast.nucleus import decay
from psloc.engines.fast.particles import DEPOSIT, LATE, clear, has_overflowed, work_type
from psloc.kernels.jit import Record, inline, routine
from psloc.kernels.memory import read
from psloc.kernels.random import keyed

THREAD_WORK = work_type(decays=1, particles=32, deposits=32, steps=1)
OVERFLOWED = -1
_FLOATS, _CODES = len(FLOATS), len(CODES)


class Slots(NamedTuple):
    """Arrays whose last index is the decay, so that neighbouring threads write neighbouring words.

    `hits` is how many crystals a decay hit, which may be more than there are slots, or OVERFLOWED.
    """

    hits: np.ndarray
    crystal: np.ndarray
    energy_kev: np.ndarray
    # By axis, the sum of energy times position.
    moments: np.ndarray
    time_ns: np.ndarray
    floats: np.ndarray
    codes: np.ndarray


@inline
def _score(work: Record, out: Slots, row: int, hits: int) -> int:
    """Add a wave's deposits to their crystals' hits. Returns the number of hits."""
    for index in range(work.deposits.count if hits <= len(out.crystal) else 0):
        _, channel, kev, ns, at = read(work.deposits, index, DEPOSIT)
        slot = 0
        while slot < hits and out.crystal[slot, row] != channel:
            slot += 1
        is_new, hits = slot == hits, max(hits, slot + 1)
        if slot == len(out.crystal):
            break
        out.crystal[slot, row] = channel
        out.time_ns[slot, row] = ns if is_new else min(out.time_ns[slot, row], ns)
        out.energy_kev[slot, row] = kev + (0.0 if is_new else out.energy_kev[slot, row])
        for axis in range(3):
            out.moments[axis, slot, row] = kev * at[axis] + (0.0 if is_new else out.moments[axis, slot, row])
    work.deposits.count = 0
    return hits


@routine
def follow_decay(
    geometry: Geometry, records: tuple[np.ndarray, ...], key: np.uint64, first_event: int, row: int, out: Slots
) -> None:
    """Charged particles and photons take turns, so that the threads of a warp mostly run the same code."""
    world, rules, work, lane, hits = records[0][0], records[1][0], records[2][0], np.int32(0), 0
    work.tracing = work.with_firsts = 0
    clear(work, 1)
    decay(geometry, world, work, lane, lane == 0, keyed(key, first_event + row))
    while work.charged.count or work.photons.count:
        while work.charged.count:
            waves.charged_wave(geometry, world, rules, work, lane)
            hits = _score(work, out, row, hits)
        waves.annihilations(world, rules, work, lane)
        waves.photon_wave(geometry, world, work, lane)
        hits = _score(work, out, row, hits)
    out.hits[row] = OVERFLOWED if has_overflowed(work) else hits
    for column in range(_FLOATS):
        out.floats[column, row] = work.floats[column, 0]
    for column in range(_CODES):
        out.codes[column, row] = work.codes[column, 0]


@routine
def pack_hits(slots: Slots, row: int, offsets: np.ndarray, packed: Any) -> None:
    """Move one decay's hits to their places in the columns crystal, energy, z, time, x and y."""
    for slot in range(slots.hits[row]):
        hit, kev = offsets[row] + slot, slots.energy_kev[slot, row]
        packed[0][hit], packed[1][hit] = slots.crystal[slot, row] & (LATE - 1), kev
        packed[2][hit], packed[3][hit] = slots.moments[2, slot, row] / kev, slots.time_ns[slot, row]
        packed[4][hit], packed[5][hit] = slots.moments[0, slot, row] / kev, slots.moments[1, slot, row] / kev
