"""One step of an electron or a positron: a class II condensed history.

A particle flies straight from hinge to hinge, and turns at each by a whole step's multiple scattering. The way to the
next hinge is counted in steps and not in mm, so a boundary only changes what the rest of it is worth. The first hinge
falls at random. Soft losses are continuous, with straggling. Hard events (a bremsstrahlung photon, a knock-on electron,
annihilation in flight) happen one at a time, when a drawn number of their mean free paths has run out.
"""

import math

import numpy as np

from psloc.engines.fast import records as r
from psloc.engines.fast.geometry import in_world
from psloc.engines.fast.particles import ENDED, MEDIUM_SHIFT, NOTHING, RARE, SCORE, SPECIAL, Particle, Track
from psloc.engines.fast.records import row_of, unpack
from psloc.engines.fast.volumes import UNSCORED, Place
from psloc.kernels.jit import Record, inline, single
from psloc.kernels.random import bit_field, bit_fraction, draw
from psloc.kernels.vectors import Vector, moved, turned
from psloc.physics.constants import ELECTRON_KEV, LIGHT_MM_PER_NS

# A trapped particle ends about its RMS displacement ahead, which is this share of its reach.
RMS_PER_REACH = single(0.65)
# One that runs out of energy ends just short of its step's end, which may be the next volume.
MOST_OF_LAST_STEP = single(0.99)


@inline
def is_trapped(row: np.ndarray, room_mm: float, hard_paths: float) -> bool:
    """Whether the particle will stop in its medium with no hard event, so that following it would change nothing."""
    reach_mm, hard_left = unpack(row[r.REACH_AND_HARD_LEFT])
    return (room_mm > reach_mm) & (hard_paths > hard_left)


@inline
def _soft_loss(world: Record, row: np.ndarray, mm: float, quantile: np.uint32) -> float:
    (per_mm, per_mm2), (xi_per_mm, kappa_per_mm) = unpack(row[r.LOSS]), unpack(row[r.STRAGGLING])
    # A step to a hard event may be −0.0 mm long, and `row_of` would take that sign for a huge exponent.
    kappa = min(abs(mm) * kappa_per_mm, 1.0)
    straggle = xi_per_mm * world.straggling[row_of(kappa * single(1 << r.KAPPA_OCTAVES), 0), quantile]
    return max(mm * (per_mm + mm * per_mm2 + straggle), 0.0)


@inline
def _ns_per_mm(kev: float) -> float:
    mass = single(ELECTRON_KEV)
    return (kev + mass) / (single(LIGHT_MM_PER_NS) * math.sqrt(kev * (kev + 2.0 * mass)))


@inline
def _towards(start: Vector, end: Vector, share: float) -> Vector:
    return moved(start, moved(end, start, -1.0), share)


@inline
def step_charged(world: Record, particle: Particle, track: Track, place: Place) -> tuple[Particle, Track, np.uint32]:
    """Go to the next hinge, boundary or hard event. Also returns what is left to do, with the medium.

    SPECIAL is a positron that has stopped, and RARE a hard event.
    """
    point, direction, kev = particle.point, particle.direction, particle.kev
    state, bits = draw(particle.state)
    medium, channel, clearance, to_boundary = place
    row = world.charged[medium, track.species, row_of(kev, r.MEDIUM)]
    step_mm, hard_per_mm = unpack(row[r.STEP_AND_HARD])

    to_hinge, to_hard = track.to_hinge * step_mm, track.hard_paths / hard_per_mm
    mm = min(min(to_hinge, to_boundary), to_hard)
    crosses, is_hard = mm == to_boundary, mm < min(to_hinge, to_boundary)
    turns = not (crosses | is_hard)
    loss = _soft_loss(world, row, mm, bit_field(bits, 0, r.ANGLE_BITS))
    cosine = world.deflection_cosine[medium, track.species, row_of(kev, r.COARSE), bit_field(bits, 8, r.ANGLE_BITS)]
    deflected = turned(direction, cosine, bit_fraction(bits, 16, 16))

    trapped = is_trapped(row, clearance, track.hard_paths)
    spent = kev - loss < r.LOWEST_KEV
    stops, lost = trapped | spent, not in_world(world, point)
    if stops:
        ahead = RMS_PER_REACH * unpack(row[r.REACH_AND_HARD_LEFT])[0]
        mm, loss = (ahead if trapped else mm * min(kev / max(loss, 1e-6), MOST_OF_LAST_STEP)), kev
    ends = stops | lost
    after = Particle(
        particle.row,
        state,
        -1.0 if ends else kev - loss,
        moved(point, direction, mm),
        deflected if turns else direction,
        particle.ns + mm * _ns_per_mm(max(kev - 0.5 * loss, r.LOWEST_KEV)),
    )
    scored = (track.scored + loss) if channel != UNSCORED else 0.0
    track_after = Track(
        track.species,
        track.is_primary,
        1.0 if turns else max(track.to_hinge - mm / step_mm, 0.0),
        max(track.hard_paths - mm * hard_per_mm, 0.0),
        scored,
        _towards(track.scored_at, moved(point, direction, 0.5 * mm), loss / max(track.scored + loss, 1e-20)),
        track.scored_ns if track.scored > 0.0 else particle.ns,
    )
    makes_more = (SPECIAL if stops & (not lost) & (track.species == r.POSITRON) else NOTHING) | (
        RARE if is_hard & (not ends) else NOTHING
    )
    todo = np.uint32(
        (SCORE if (channel != UNSCORED) & (stops | (not turns)) else NOTHING)
        | (ENDED if ends else NOTHING)
        | (makes_more | medium << MEDIUM_SHIFT if makes_more else NOTHING)
    )
    return after, track_after, todo
