"""The order of work on a GPU: one thread follows one decay to its end, with its particles on two small stacks.

This is ordinary kernel code, which compiles for a CPU as well. Only `gpu.py` knows of CUDA.
"""

from typing import Any, NamedTuple

import numpy as np

from psloc.engines.decays import CODES, FLOATS, TRIGGER_KEV
from psloc.engines.fast import particles as p
from psloc.engines.fast import steps
from psloc.engines.fast.geometry import Geometry, locate, look_ahead
from psloc.engines.fast.scoring import LATE, late_or_prompt
from psloc.engines.fast.volumes import TRIGGER
from psloc.kernels.jit import Record, inline, routine
from psloc.kernels.vectors import Vector

STACK = 32
CHARGED_STACK, PHOTON_STACK = p.bank_types(STACK)
NOTES = np.dtype(steps.note_fields(1), align=True)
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
def _score(bank: Record, i: np.uint64, at: Vector, ns: float, notes: Record, out: Slots, row: int, hits: int) -> int:
    """Add a particle's deposit to its crystal's hit. Returns the number of hits."""
    channel, kev = late_or_prompt(bank.channel[i], ns), bank.scored[i]
    bank.scored[i] = 0.0
    if channel == TRIGGER:
        notes.floats[TRIGGER_KEV, 0] += kev
    if (channel == TRIGGER) | (kev <= 0.0) | (hits > len(out.crystal)):
        return hits
    slot = 0
    while slot < hits and out.crystal[slot, row] != channel:
        slot += 1
    if slot < len(out.crystal):
        is_new = slot == hits
        out.crystal[slot, row] = channel
        out.time_ns[slot, row] = ns if is_new else min(out.time_ns[slot, row], ns)
        out.energy_kev[slot, row] = kev + (0.0 if is_new else out.energy_kev[slot, row])
        for axis in range(3):
            out.moments[axis, slot, row] = kev * at[axis] + (0.0 if is_new else out.moments[axis, slot, row])
    return max(hits, slot + 1)


@routine
def follow_decay(
    geometry: Geometry,
    records: tuple[np.ndarray, ...],
    key: np.uint64,
    first_event: int,
    row: int,
    out: Slots,
) -> None:
    """Charged particles and photons take turns, so that the threads of a warp mostly run the same code."""
    world, rules, charged, photons, notes = records[0][0], records[1][0], records[2][0], records[3][0], records[4][0]
    charged.count = charged.overflowed = photons.count = photons.overflowed = hits = 0
    steps.start_decay(geometry, world, charged, photons, notes, 0, key, first_event + row)
    while charged.count or photons.count:
        while charged.count:
            i = np.uint64(charged.count - 1)
            point, direction = p.ray(charged, i)
            steps.advance_charged(world, charged, i, locate(geometry, point, direction))
            if charged.todo[i] & p.SCORE:
                track = p.load_track(charged, i)
                hits = _score(charged, i, track.scored_at, track.scored_ns, notes, out, row, hits)
            if charged.todo[i] & (p.SPECIAL | p.RARE):
                steps.after_charged(world, rules, charged, photons, notes, i)
            if charged.kev[i] < 0.0:
                charged.count -= 1
                p.store_track(charged, i, p.load_track(charged, np.uint64(charged.count)))
                p.store(charged, i, p.load(charged, np.uint64(charged.count)))
        while photons.count and charged.count < STACK // 2:
            i = np.uint64(photons.count - 1)
            point, direction = p.ray(photons, i)
            steps.move_photon(world, photons, i, look_ahead(geometry, point, direction))
            point = p.ray(photons, i)[0]
            steps.land_photon(world, photons, i, locate(geometry, point, direction))
            if photons.todo[i] & p.SCORE:
                hits = _score(photons, i, point, photons.ns[i], notes, out, row, hits)
            if photons.todo[i] & (p.SPECIAL | p.RARE):
                steps.after_photon(world, charged, photons, i)
            photons.count -= photons.kev[i] < 0.0
    out.hits[row] = OVERFLOWED if charged.overflowed | photons.overflowed else hits
    for column in range(_FLOATS):
        out.floats[column, row] = notes.floats[column, 0]
    for column in range(_CODES):
        out.codes[column, row] = notes.codes[column, 0]


@routine
def pack_hits(slots: Slots, row: int, offsets: np.ndarray, packed: Any) -> None:
    """Move one decay's hits to their places in the columns crystal, energy, z, time, x and y."""
    for slot in range(slots.hits[row]):
        hit, kev = offsets[row] + slot, slots.energy_kev[slot, row]
        packed[0][hit], packed[1][hit] = slots.crystal[slot, row] & (LATE - 1), kev
        packed[2][hit], packed[3][hit] = slots.moments[2, slot, row] / kev, slots.time_ns[slot, row]
        packed[4][hit], packed[5][hit] = slots.moments[0, slot, row] / kev, slots.moments[1, slot, row] / kev
