"""Particles, and the banks that hold those in flight: one array for each field, so that a loop takes many at once."""

from typing import NamedTuple

import numpy as np

from psloc.kernels.functions import log
from psloc.kernels.jit import Record, inline
from psloc.kernels.random import bit_fraction, draw
from psloc.kernels.vectors import Vector

# Decays that are followed together, and particles that one vectorised loop takes.
BATCH = 2048
LANES = 16
# A decay has about three particles in flight at most, and ten deposits. The odd size spreads fields over the cache.
BANK_SIZE = 8 * BATCH + 3 * LANES
LOG_SIZE = 512 * BATCH

# What a step leaves to be done, as bits.
NOTHING, SCORE, ENDED, SPECIAL, RARE = map(np.uint32, (0, 1, 2, 4, 8))
MEDIUM_SHIFT = 4
# Above its row, each of the annihilation's photons has its number, from 1, until it first deposits in a crystal.
NUMBER_SHIFT = 16
ROW_MASK = np.uint32((1 << NUMBER_SHIFT) - 1)


class Particle(NamedTuple):
    """`row` is its decay's place in the batch, and `ns` the time since it. It has ended when `kev` is negative."""

    row: np.uint32
    state: np.uint64
    kev: float
    point: Vector
    direction: Vector
    ns: float


class Track(NamedTuple):
    """What a charged particle carries besides. `scored` is its loss so far in this crystal, with where and when."""

    species: np.uint32
    is_primary: bool
    to_hinge: float
    hard_paths: float
    scored: float
    scored_at: Vector
    scored_ns: float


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
        *fields(np.float32, "kev x y z u v w ns scored"),
    ]
    of_track = fields(np.float32, "to_hinge hard_paths scored_x scored_y scored_z scored_ns")
    return (
        np.dtype([*common, *fields(np.uint32, "kind"), *of_track], align=True),
        np.dtype([*common, *fields(np.float32, "electron_kev electron_u electron_v electron_w draw")], align=True),
    )


@inline
def ray(bank: Record, i: np.uint64) -> tuple[Vector, Vector]:
    return (bank.x[i], bank.y[i], bank.z[i]), (bank.u[i], bank.v[i], bank.w[i])


@inline
def load(bank: Record, i: np.uint64) -> Particle:
    point, direction = ray(bank, i)
    state = np.uint64(bank.state_high[i]) << np.uint64(32) | np.uint64(bank.state_low[i])
    return Particle(bank.row[i], state, bank.kev[i], point, direction, bank.ns[i])


@inline
def store_state(bank: Record, i: np.uint64, state: np.uint64) -> None:
    bank.state_high[i], bank.state_low[i] = state >> np.uint64(32), state


@inline
def store(bank: Record, i: np.uint64, particle: Particle) -> None:
    store_state(bank, i, particle.state)
    bank.row[i], bank.kev[i], bank.ns[i] = particle.row, particle.kev, particle.ns
    bank.x[i], bank.y[i], bank.z[i] = particle.point
    bank.u[i], bank.v[i], bank.w[i] = particle.direction


@inline
def load_track(bank: Record, i: np.uint64) -> Track:
    species, is_primary = np.uint32(bank.kind[i] & 1), bank.kind[i] > 1
    at = (bank.scored_x[i], bank.scored_y[i], bank.scored_z[i])
    return Track(species, is_primary, bank.to_hinge[i], bank.hard_paths[i], bank.scored[i], at, bank.scored_ns[i])


@inline
def store_track(bank: Record, i: np.uint64, track: Track) -> None:
    bank.kind[i] = track.species + 2 * track.is_primary
    bank.to_hinge[i], bank.hard_paths[i] = track.to_hinge, track.hard_paths
    bank.scored[i], bank.scored_ns[i] = track.scored, track.scored_ns
    bank.scored_x[i], bank.scored_y[i], bank.scored_z[i] = track.scored_at


@inline
def _new_place(bank: Record) -> np.uint64:
    place = bank.count
    bank.overflowed |= place == len(bank.kev) - 1
    bank.count = min(place + 1, len(bank.kev) - 1)
    return np.uint64(place)


@inline
def emit_photon(photons: Record, photon: Particle) -> None:
    store(photons, _new_place(photons), photon)


@inline
def emit_charged(charged: Record, species: np.uint32, is_primary: bool, particle: Particle, survival: float) -> None:
    """Start an electron or a positron, which goes −ln(`survival`) mean free paths to its first hard event."""
    state, bits = draw(particle.state)
    place = _new_place(charged)
    store(charged, place, particle)
    store_state(charged, place, state)
    track = Track(species, is_primary, bit_fraction(bits, 0, 23), -log(survival), 0.0, (0.0, 0.0, 0.0), 0.0)
    store_track(charged, place, track)
