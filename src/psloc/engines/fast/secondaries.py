"""The interactions that make new particles, one at a time."""

import math

import numpy as np

from psloc.engines.fast import records as r
from psloc.engines.fast.particles import IS_POSITRON, NUMBER_SHIFT, ROW_MASK, Particle, emit_charged, species_of
from psloc.engines.fast.records import row_of, unpack_chances
from psloc.engines.positronium import Photon
from psloc.kernels.functions import log
from psloc.kernels.jit import Record, inline, routine, single
from psloc.kernels.lanes import Mask
from psloc.kernels.memory import push
from psloc.kernels.random import bit_fraction, draw, uniform
from psloc.kernels.vectors import Vector, from_quantiles, recoil, turned
from psloc.physics import constants

ELECTRON_KEV = single(constants.ELECTRON_KEV)


@inline
def child(parent: Particle, state: np.uint64, kev: float, direction: Vector) -> tuple[np.uint64, Particle]:
    """The parent's next state, and a particle that starts where it is, with random numbers of its own."""
    state, own = draw(state)
    return state, Particle(parent.row & ROW_MASK, own, kev, parent.point, direction, parent.ns)


@inline
def emit_photon(work: Record, mask: Mask, parent: Particle, state: np.uint64, made: Photon, number: int) -> np.uint64:
    """Start one of an annihilation's photons. Returns the parent's next state."""
    state, own = draw(state)
    row = parent.row & ROW_MASK | number << NUMBER_SHIFT
    push(work.photons, mask, Particle(row, own, made[0], parent.point, made[1], parent.ns))
    return state


@inline
def _annihilate_in_flight(work: Record, positron: Particle, state: np.uint64) -> None:
    """Heitler's distribution of one photon's share of the energy, drawn from 1/share by rejection."""
    gamma = 1.0 + positron.kev / ELECTRON_KEV
    root = math.sqrt(gamma * gamma - 1.0)
    least = 1.0 / (gamma + 1.0 + root)
    while True:
        state, bits = draw(state)
        share = least * math.exp(bit_fraction(bits, 0, 22) * log((1.0 - least) / least))
        weight = 1.0 - share + (2.0 * gamma * share - 1.0) / (share * (gamma + 1.0) * (gamma + 1.0))
        if bit_fraction(bits, 22, 22) <= weight:
            break
    total = positron.kev + 2.0 * ELECTRON_KEV
    first = turned(
        positron.direction, min(max((gamma + 1.0 - 1.0 / share) / root, -1.0), 1.0), bit_fraction(bits, 44, 20)
    )
    second = recoil(positron.direction, root * ELECTRON_KEV, first, share * total)
    state = emit_photon(work, True, positron, state, (share * total, first), 0)
    emit_photon(work, True, positron, state, ((1.0 - share) * total, second), 0)


@inline
def _secondary_kev(table: np.ndarray, row: tuple[int, ...], cut: float, most: float, fraction: float) -> float:
    return cut * math.exp(log(most / cut) * from_quantiles(table, row, fraction)) if most > cut else 0.0


@routine
def hard_event(
    world: Record, work: Record, particle: Particle, medium: int, may_annihilate: bool
) -> tuple[np.uint64, float]:
    """Make the secondary. Returns the particle's state and energy, which is −1 if it has annihilated."""
    kev, species = particle.kev, species_of(particle)
    row = (medium, species, row_of(kev, r.COARSE))
    state, choice = uniform(particle.state)
    state, bits = draw(state)
    fraction, azimuth, spare = bit_fraction(bits, 0, 22), bit_fraction(bits, 22, 20), bit_fraction(bits, 42, 22)
    up_to_brems, up_to_knock_on = unpack_chances(world.hard_shares[medium, species, row_of(kev, r.MEDIUM)])
    taken, choice = 0.0, choice * single(r.CERTAIN)
    if choice < up_to_brems:
        taken = _secondary_kev(world.brems, row, world.brems_cut_kev[medium], kev, fraction)
        if taken > 0.0:
            # Isotropic in the electron's frame, which gives the leading term 1/(1 − β cos θ)².
            beta, cosine = math.sqrt(kev * (kev + 2.0 * ELECTRON_KEV)) / (kev + ELECTRON_KEV), 2.0 * spare - 1.0
            way = turned(particle.direction, (cosine + beta) / (1.0 + beta * cosine), azimuth)
            state = emit_photon(work, True, particle, state, (taken, way), 0)
    elif choice < up_to_knock_on:
        most = kev if species == r.POSITRON else 0.5 * kev
        taken = _secondary_kev(world.knock_on, row, world.knock_on_cut_kev[medium], most, fraction)
        if taken > 0.0:
            # The primary's own deflection is already part of its multiple scattering.
            cosine = math.sqrt(min(taken * (kev + 2.0 * ELECTRON_KEV) / (kev * (taken + 2.0 * ELECTRON_KEV)), 1.0))
            state, electron = child(particle, state, taken, turned(particle.direction, cosine, azimuth))
            emit_charged(work, True, 0, electron, spare)
    elif may_annihilate & (species == r.POSITRON):
        _annihilate_in_flight(work, particle, state)
        return state, -1.0
    return state, max(kev - taken, 0.0)


@routine
def produce_pair(work: Record, photon: Particle) -> None:
    """Within 3 MeV of the threshold, the energy is shared almost evenly over its whole range."""
    state, bits = draw(photon.state)
    spare, share = max(photon.kev - 2.0 * ELECTRON_KEV, 0.0), bit_fraction(bits, 0, 20)
    state, electron = child(photon, state, share * spare, photon.direction)
    state, positron = child(photon, state, (1.0 - share) * spare, photon.direction)
    emit_charged(work, True, 0, electron, bit_fraction(bits, 20, 22))
    emit_charged(work, True, IS_POSITRON, positron, bit_fraction(bits, 42, 22))
