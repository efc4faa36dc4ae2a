"""Particles, and the banks that hold those in flight and what they leave."""

from typing import NamedTuple, cast

import numpy as np

from psloc.engines.decays import CODES, FLOATS, LATE_NS
from psloc.engines.fast.volumes import TRIGGER
from psloc.kernels.functions import log
from psloc.kernels.jit import Record, inline, single
from psloc.kernels.lanes import WIDTH, Mask, in_any_lane, where
from psloc.kernels.memory import bank_type, push
from psloc.kernels.random import bit_fraction, draw
from psloc.kernels.vectors import Vector

# Marks above a particle's row. Each of the annihilation's photons has its number, from 1, until it first deposits in a
# crystal. A positron is primary if it is the decay's own.
NUMBER_SHIFT, SPECIES_SHIFT = 16, 18
ROW_MASK, IS_POSITRON, IS_PRIMARY = (1 << NUMBER_SHIFT) - 1, 1 << SPECIES_SHIFT, 2 << SPECIES_SHIFT
# Set in the channel of an isomer's deposit.
LATE = np.int32(1 << 30)


class Particle(NamedTuple):
    """`row` is its decay's place in the batch, with the marks above, and `ns` the time since that decay."""

    row: int
    state: np.uint64
    kev: float
    point: Vector
    direction: Vector
    ns: float


class Track(NamedTuple):
    """What a charged particle carries besides. `scored` is its loss so far in this crystal, with where and when."""

    to_hinge: float
    hard_paths: float
    scored: float
    scored_at: Vector
    scored_ns: float


# An example of what each bank holds.
_INDEX, _FLOAT = cast(int, np.int32(0)), single(0)
_VECTOR = (_FLOAT, _FLOAT, _FLOAT)
PARTICLE = Particle(_INDEX, np.uint64(0), _FLOAT, _VECTOR, _VECTOR, _FLOAT)
CHARGED = (PARTICLE, Track(_FLOAT, _FLOAT, _FLOAT, _VECTOR, _FLOAT))
# A charged particle before a hard event, with its medium. A positron that has stopped, with its medium and `jump_mm`.
HARD, STOPPED = (*CHARGED, _INDEX), (PARTICLE, _INDEX, _FLOAT)
# A photon where it has landed, with its drawn rate. A positron that gives three photons, with what it formed.
LANDED, THREE = (PARTICLE, _FLOAT), (PARTICLE, _INDEX)
# A row, a channel, an energy, a time and a point. In the film, a row and an energy.
DEPOSIT, IN_FILM = (_INDEX, _INDEX, _FLOAT, _FLOAT, _VECTOR), (_INDEX, _FLOAT)
# An annihilation's row, state, delay and point. A first interaction's row, point and crystal.
END, FIRST = (_INDEX, _INDEX, _FLOAT, _VECTOR), (_INDEX, _VECTOR, _INDEX)
SPIN = _VECTOR


def work_type(decays: int, particles: int, deposits: int, steps: int) -> np.dtype:
    """The record in which a batch of decays is followed, with room for so many of each."""
    few = max(particles // 4, 3 * decays + WIDTH)
    banks = {
        "charged": (CHARGED, particles),
        "hard": (HARD, particles),
        "stopped": (STOPPED, few),
        "three": (THREE, few),
        "ends": (END, few),
        "photons": (PARTICLE, particles),
        "in_modules": (LANDED, particles),
        "elsewhere": (LANDED, particles),
        "pairs": (PARTICLE, few),
        "deposits": (DEPOSIT, deposits),
        "in_film": (IN_FILM, particles),
        "spins": (SPIN, decays),
        "firsts": (FIRST, few),
        # For a picture: a kind of particle (−1 for a photon), and where a step starts and ends.
        "steps": ((_INDEX, _VECTOR, _VECTOR), steps),
    }
    notes = [("floats", np.float32, (len(FLOATS), decays)), ("codes", np.int8, (len(CODES), decays))]
    switches = [("tracing", np.int32), ("with_firsts", np.int32)]
    return np.dtype([*((name, bank_type(*bank)) for name, bank in banks.items()), *notes, *switches], align=True)


@inline
def clear(work: Record, decays: int) -> None:
    """Make ready for a batch."""
    work.charged.count = work.hard.count = work.stopped.count = work.three.count = work.ends.count = 0
    work.photons.count = work.in_modules.count = work.elsewhere.count = work.pairs.count = 0
    work.deposits.count = work.in_film.count = work.spins.count = work.firsts.count = 0
    work.charged.overflowed = work.photons.overflowed = work.stopped.overflowed = 0
    work.pairs.overflowed = work.deposits.overflowed = 0
    for column in range(len(work.floats)):
        for row in range(decays):
            work.floats[column, row] = 0.0
    for row in range(decays):
        work.codes[0, row] = work.codes[1, row] = 0


@inline
def has_overflowed(work: Record) -> bool:
    """Any other bank is as large as the one of these that fills it."""
    particles = work.charged.overflowed | work.photons.overflowed | work.stopped.overflowed | work.pairs.overflowed
    return (particles | work.deposits.overflowed) != 0


@inline
def species_of(particle: Particle) -> int:
    return particle.row >> SPECIES_SHIFT & 1


@inline
def emit_charged(work: Record, mask: Mask, marks: int, particle: Particle, survival: float) -> None:
    """Start an electron or a positron, which goes −ln(`survival`) mean free paths to its first hard event."""
    state, bits = draw(particle.state)
    marked = Particle(particle.row | marks, state, particle.kev, particle.point, particle.direction, particle.ns)
    push(work.charged, mask, (marked, Track(bit_fraction(bits, 0, 23), -log(survival), 0.0, (0.0, 0.0, 0.0), 0.0)))


@inline
def deposit(work: Record, mask: Mask, row: int, channel: np.int32, kev: float, ns: float, point: Vector) -> None:
    mask &= kev > 0.0
    in_crystal = mask & (channel >= 0)
    if in_any_lane(in_crystal):
        marked = where(ns > single(LATE_NS), channel | LATE, channel)
        push(work.deposits, in_crystal, (row & ROW_MASK, marked, kev, ns, point))
    in_film = mask & (channel == TRIGGER)
    if in_any_lane(in_film):
        push(work.in_film, in_film, (row & ROW_MASK, kev))
