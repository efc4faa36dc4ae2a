"""One step of an electron or a positron: a class II condensed history.

A particle flies straight from hinge to hinge, and turns at each by a whole step's multiple scattering. The way to the
next hinge is counted in steps and not in mm, so a boundary only changes what the rest of it is worth. The first hinge
falls at random. Soft losses are continuous, with straggling. Hard events (a bremsstrahlung photon, a knock-on electron,
annihilation in flight) happen one at a time, when a drawn number of their mean free paths has run out.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from psloc.engines.fast import records as r
from psloc.engines.fast.particles import Particle, Track, species_of
from psloc.engines.fast.records import row_of, unpack
from psloc.engines.fast.volumes import Place
from psloc.kernels.jit import Record, inline, single
from psloc.kernels.lanes import Mask, where
from psloc.kernels.memory import look_up, look_up_four
from psloc.kernels.random import bit_field, bit_fraction, draw
from psloc.kernels.vectors import Vector, moved, turned
from psloc.physics.constants import ELECTRON_KEV, LIGHT_MM_PER_NS

# A trapped particle ends about its RMS displacement ahead, which is this share of its reach.
RMS_PER_REACH = single(0.65)
# One that runs out of energy ends just short of its step's end, which may be the next volume.
MOST_OF_LAST_STEP = single(0.99)


class Step(NamedTuple):
    """A particle after a step, and what became of it. `jump_mm` is its range if its end has yet to be drawn."""

    particle: Particle
    track: Track
    turns: Mask
    is_hard: Mask
    stops: Mask
    jump_mm: float


@inline
def is_trapped(word: np.uint32, room_mm: float, hard_paths: float) -> bool:
    """Whether the particle will stop in its medium with no hard event, so that following it would change nothing."""
    reach_mm, hard_left = unpack(word)
    return (room_mm > abs(reach_mm)) & (hard_paths > hard_left)


@inline
def _soft_loss(world: Record, row: Any, mm: float, quantile: np.uint32) -> float:
    (per_mm, per_mm2), (xi_per_mm, kappa_per_mm) = unpack(row[r.LOSS]), unpack(row[r.STRAGGLING])
    # A step to a hard event may be −0.0 mm long, and `row_of` would take that sign for a huge exponent.
    kappa = min(abs(mm) * kappa_per_mm, 1.0)
    straggle = xi_per_mm * look_up(world.straggling, (row_of(kappa * single(1 << r.KAPPA_OCTAVES), 0), quantile))
    return max(mm * (per_mm + mm * per_mm2 + straggle), 0.0)


@inline
def _ns_per_mm(kev: float) -> float:
    mass = single(ELECTRON_KEV)
    return (kev + mass) / (single(LIGHT_MM_PER_NS) * math.sqrt(kev * (kev + 2.0 * mass)))


@inline
def _towards(start: Vector, end: Vector, share: float) -> Vector:
    return moved(start, moved(end, start, -1.0), share)


@inline
def step_charged(world: Record, particle: Particle, track: Track, place: Place) -> Step:
    """Go to the next hinge, boundary or hard event. One that stops keeps the energy that it had before the step."""
    point, direction, kev = particle.point, particle.direction, particle.kev
    (state, bits), species = draw(particle.state), species_of(particle)
    row = look_up_four(world.charged, (place.medium, species, row_of(kev, r.MEDIUM)))
    angle = (place.medium, species, row_of(kev, r.COARSE), bit_field(bits, 8, r.ANGLE_BITS))
    deflected = turned(direction, look_up(world.deflection_cosine, angle), bit_fraction(bits, 16, 16))

    step_mm, hard_per_mm = unpack(row[r.STEP_AND_HARD])
    to_hinge, to_hard = track.to_hinge * step_mm, track.hard_paths / hard_per_mm
    mm = min(min(to_hinge, place.to_boundary), to_hard)
    is_hard = to_hard < min(to_hinge, place.to_boundary)
    turns = ~is_hard & (to_hinge < place.to_boundary)
    loss = _soft_loss(world, row, mm, bit_field(bits, 0, r.ANGLE_BITS))

    reach_mm = unpack(row[r.REACH_AND_HARD_LEFT])[0]
    trapped = is_trapped(row[r.REACH_AND_HARD_LEFT], place.clearance, track.hard_paths)
    stops = trapped | (kev - loss < r.LOWEST_KEV)
    last_mm = where(trapped, RMS_PER_REACH * max(reach_mm, 0.0), mm * min(kev / max(loss, 1e-6), MOST_OF_LAST_STEP))
    mm, loss = where(stops, (last_mm, kev), (mm, loss))
    after = Particle(
        particle.row,
        state,
        where(stops, kev, kev - loss),
        moved(point, direction, mm),
        where(turns, deflected, direction),
        particle.ns + mm * _ns_per_mm(max(kev - 0.5 * loss, r.LOWEST_KEV)),
    )
    track_after = Track(
        where(turns, 1.0, max(track.to_hinge - mm / step_mm, 0.0)),
        max(track.hard_paths - mm * hard_per_mm, 0.0),
        track.scored + loss,
        _towards(track.scored_at, moved(point, direction, 0.5 * mm), loss / max(track.scored + loss, 1e-20)),
        where(track.scored > 0.0, track.scored_ns, particle.ns),
    )
    return Step(after, track_after, turns & ~stops, is_hard & ~stops, stops, where(trapped, max(-reach_mm, 0.0), 0.0))
