"""Particles, and the banks that hold those in flight: one array for each field, so that a loop takes many at once."""

from typing import NamedTuple

import numpy as np

from psloc.engines.fast.geometry import Geometry, chord, in_array
from psloc.kernels.functions import log
from psloc.kernels.jit import Record, inline
from psloc.kernels.random import bit_fraction, draw
from psloc.kernels.vectors import Vector, moved

# Decays that are followed together, and particles that one vectorised loop takes.
BATCH = 2048
LANES = 16
# A decay has about three particles in flight at most, and ten deposits. The odd size spreads fields over the cache.
BANK_SIZE = 8 * BATCH + 3 * LANES
LOG_SIZE = 512 * BATCH

# What a step leaves to be done, as bits.
NOTHING, SCORE, ENDED, SPECIAL, RARE = map(np.uint32, (0, 1, 2, 4, 8))
MEDIUM_SHIFT = 4
# Set in the row of the annihilation's photons and of all that they make, whose deposits come late.
DELAYED_BIT = 15
DELAYED = np.uint32(1 << DELAYED_BIT)
ROW_MASK = np.uint32(DELAYED - 1)
# Above that, each of the annihilation's photons has its number, from 1, until it first deposits in a crystal.
NUMBER_SHIFT = 16
UNNUMBERED = np.uint32((1 << NUMBER_SHIFT) - 1)


class Particle(NamedTuple):
    """`row` is its decay's place in the batch, perhaps with the marks above. It has ended when `kev` is negative."""

    row: np.uint32
    state: np.uint64
    kev: float
    point: Vector
    direction: Vector


class Track(NamedTuple):
    """What a charged particle carries besides. `scored` is its loss so far in this box, and `scored_z` that times z."""

    species: np.uint32
    is_primary: bool
    to_hinge: float
    hard_paths: float
    scored: float
    scored_z: float


def bank_types(size: int) -> tuple[np.dtype, np.dtype]:
    """The records that hold `size` charged particles, and as many photons."""

    def fields(kind: type, names: str) -> list[tuple[str, type, tuple[int]]]:
        return [(name, kind, (size,)) for name in names.split()]

    common = [
        *((name, np.int64, ()) for name in ("count", "ended", "overflowed")),
        ("rest_of_cache_line", np.int64, (5,)),
        # The state is in halves, since one 64-bit field would halve the lanes.
        *fields(np.uint32, "state_low state_high row todo"),
        *fields(np.int32, "channel"),
        *fields(np.float32, "kev x y z u v w scored scored_z"),
    ]
    return (
        np.dtype([*common, *fields(np.uint32, "kind"), *fields(np.float32, "to_hinge hard_paths")], align=True),
        np.dtype([*common, *fields(np.float32, "electron_kev electron_u electron_v electron_w draw")], align=True),
    )


@inline
def load(bank: Record, i: np.uint64) -> Particle:
    point, direction = (bank.x[i], bank.y[i], bank.z[i]), (bank.u[i], bank.v[i], bank.w[i])
    state = np.uint64(bank.state_high[i]) << np.uint64(32) | np.uint64(bank.state_low[i])
    return Particle(bank.row[i], state, bank.kev[i], point, direction)


@inline
def store_state(bank: Record, i: np.uint64, state: np.uint64) -> None:
    bank.state_high[i], bank.state_low[i] = state >> np.uint64(32), state


@inline
def store(bank: Record, i: np.uint64, particle: Particle) -> None:
    store_state(bank, i, particle.state)
    bank.row[i], bank.kev[i] = particle.row, particle.kev
    bank.x[i], bank.y[i], bank.z[i] = particle.point
    bank.u[i], bank.v[i], bank.w[i] = particle.direction


@inline
def load_track(bank: Record, i: np.uint64) -> Track:
    species, is_primary = np.uint32(bank.kind[i] & 1), bank.kind[i] > 1
    return Track(species, is_primary, bank.to_hinge[i], bank.hard_paths[i], bank.scored[i], bank.scored_z[i])


@inline
def store_track(bank: Record, i: np.uint64, track: Track) -> None:
    bank.kind[i] = track.species + 2 * track.is_primary
    bank.to_hinge[i], bank.hard_paths[i] = track.to_hinge, track.hard_paths
    bank.scored[i], bank.scored_z[i] = track.scored, track.scored_z


@inline
def _new_place(bank: Record) -> np.uint64:
    place = bank.count
    bank.overflowed |= place == len(bank.kev) - 1
    bank.count = min(place + 1, len(bank.kev) - 1)
    return np.uint64(place)


@inline
def emit_photon(geometry: Geometry, photons: Record, photon: Particle) -> None:
    """Start a photon. One from outside the array is carried to it, or dropped if it misses."""
    if not in_array(geometry, photon.point):
        entry, across = chord(photon.point, photon.direction, geometry.half_array, geometry.half_length)
        if across == 0.0:
            return
        point = moved(photon.point, photon.direction, entry)
        photon = Particle(photon.row, photon.state, photon.kev, point, photon.direction)
    store(photons, _new_place(photons), photon)


@inline
def emit_charged(charged: Record, species: np.uint32, is_primary: bool, particle: Particle, survival: float) -> None:
    """Start an electron or a positron, which goes −ln(`survival`) mean free paths to its first hard event."""
    state, bits = draw(particle.state)
    place = _new_place(charged)
    store(charged, place, Particle(particle.row, state, particle.kev, particle.point, particle.direction))
    store_track(charged, place, Track(species, is_primary, bit_fraction(bits, 0, 23), -log(survival), 0.0, 0.0))
