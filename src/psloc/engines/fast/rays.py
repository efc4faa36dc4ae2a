"""Where a ray meets boxes, cylinders and ellipsoids that are centred on the origin.

Every distance overshoots its surface by a few rounding errors, so that a particle always arrives on the other side.
"""

import math
from typing import NamedTuple

from psloc.kernels.jit import inline, single
from psloc.kernels.lanes import spread, where
from psloc.kernels.vectors import Vector, dot, moved

# The distance to what a ray never meets, in mm.
FAR = single(1e9)


class Chord(NamedTuple):
    """Of a convex shape. The point lies at least `depth` inside it or, if that is negative, so far outside."""

    depth: float
    near: float
    far: float


class Span(NamedTuple):
    """The first stretch of a ray in a shape. `entry` is 0 from inside, and `again` is where a later one may begin."""

    depth: float
    entry: float
    exit: float
    again: float


@inline
def per_mm(heading: float) -> float:
    return 1.0 / max(abs(heading), 1e-20)


@inline
def between_planes(place: float, heading: float, half: float, overshoot: float) -> Chord:
    ahead = overshoot - where(heading > 0.0, place, -place)
    # From between them there is no way in, however short, on which a particle at an edge could stall.
    near = where(abs(place) < half, -FAR, (ahead - half) * per_mm(heading))
    return Chord(half - abs(place), near, (ahead + half) * per_mm(heading))


@inline
def common(a: Chord, b: Chord) -> Chord:
    return Chord(min(a.depth, b.depth), max(a.near, b.near), min(a.far, b.far))


@inline
def in_box(point: Vector, direction: Vector, half: Vector, overshoot: Vector) -> Chord:
    x = between_planes(point[0], direction[0], half[0], overshoot[0])
    y = between_planes(point[1], direction[1], half[1], overshoot[1])
    return common(common(x, y), between_planes(point[2], direction[2], half[2], overshoot[2]))


@inline
def closest_approach(point: Vector, direction: Vector) -> tuple[float, float, float]:
    """How far along a ray it is nearest to the origin, the square of that distance, and 1/|direction|²."""
    slowness = 1.0 / max(dot(direction, direction), 1e-20)
    along = -dot(point, direction) * slowness
    nearest = moved(point, direction, along)
    return along, dot(nearest, nearest), slowness


@inline
def in_round(point: Vector, direction: Vector, per_radius: Vector, least_radius: float, skin: float) -> Chord:
    """An ellipsoid, or an endless cylinder along the axis whose `per_radius` is 0. `skin` is the overshoot in r²."""
    x, y, z = per_radius
    unit = (point[0] * x, point[1] * y, point[2] * z)
    along, squared, slowness = closest_approach(unit, (direction[0] * x, direction[1] * y, direction[2] * z))
    depth, inner = (1.0 - math.sqrt(dot(unit, unit))) * least_radius, 1.0 - squared - skin
    near = where(inner > 0.0, along - math.sqrt(max(inner, 0.0) * slowness), FAR)
    return Chord(depth, where(depth > 0.0, -FAR, near), along + math.sqrt(max(1.0 - squared + skin, 0.0) * slowness))


@inline
def entry_of(chord: Chord) -> float:
    return where(
        chord.depth > 0.0, 0.0, where((chord.near > 0.0) & (chord.near < chord.far), min(chord.near, FAR), FAR)
    )


@inline
def whole(chord: Chord) -> Span:
    return Span(chord.depth, entry_of(chord), chord.far, spread(FAR, chord.far))


@inline
def hollow(outer: Chord, hole: Chord) -> Span:
    start, into_hole = entry_of(outer), entry_of(hole)
    far_wall = where((hole.far < outer.far) & (start < FAR), hole.far, FAR)
    starts_in_hole = (into_hole <= start) & (start < hole.far)
    meets_hole = (into_hole > start) & (into_hole < outer.far)
    return Span(
        min(outer.depth, 1e-30 - hole.depth),
        where(starts_in_hole, far_wall, start),
        where(meets_hole, into_hole, outer.far),
        where(meets_hole, far_wall, FAR),
    )
