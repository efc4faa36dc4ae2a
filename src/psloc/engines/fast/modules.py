"""Where a point or a ray lies among modules and their crystals.

A ring is folded into one module by a point's angle, and a module into one crystal by rounding. So neither costs more
for having more crystals.
"""

import math

import numpy as np

from psloc.engines.fast.rays import (
    FAR,
    Chord,
    Span,
    between_planes,
    common,
    entry_of,
    hollow,
    per_mm,
    whole,
)
from psloc.engines.fast.volumes import (
    CAN,
    COUNT,
    HALF_COUNT,
    HOLLOW,
    LAST,
    MIDDLE,
    PER_PITCH,
    PITCH,
    RING,
    RING_OF_CANS,
    UNSCORED,
    Frame,
    Place,
    from_centre,
    in_own_box,
    in_own_round,
)
from psloc.kernels.functions import turned_by, turns_of
from psloc.kernels.jit import Record, inline, single
from psloc.kernels.lanes import as_int, floor, in_any_lane, spread, where
from psloc.kernels.vectors import Vector, moved

# What is wanted of an array: only a point's depth, also the distance to a boundary near it, or a ray's whole span.
DEPTH, STEP, FLIGHT = map(np.uint32, range(3))
# A charged particle further from a ring than this only needs to know how far that is.
NEAR_MM = single(2.0)


@inline
def _turned_back(vector: Vector, cosine: float, sine: float) -> Vector:
    return (cosine * vector[0] + sine * vector[1], cosine * vector[1] - sine * vector[0], vector[2])


@inline
def _in_can(volume: Record, point: Vector, direction: Vector, half: np.ndarray, sizes: np.ndarray) -> Chord:
    ends = between_planes(point[0], direction[0], half[0], volume.overshoot[0])
    return common(in_own_round(volume, point, direction, sizes), ends)


@inline
def _module_frame(volume: Record, point: Vector, direction: Vector, number: float) -> Frame:
    """For a ray that has been turned back to the module's axes."""
    own = from_centre(volume, point)
    if volume.kind >= CAN:
        return Frame(own, direction, number, whole(_in_can(volume, own, direction, volume.half, volume.rounds[0])))
    return Frame(own, direction, number, whole(in_own_box(volume, own, direction, volume.half)))


@inline
def _nearest(row: np.ndarray, number: float, place: float) -> tuple[float, float]:
    """Finds the nearest along a `row` of the grid. Its index joins `number`, and the place then counts from it."""
    if row[LAST] == 0.0:
        return number, place
    index = floor(min(max(place * row[PER_PITCH] + row[HALF_COUNT], 0.0), row[LAST]))
    return number * row[COUNT] + index, place - (index - row[MIDDLE]) * row[PITCH]


@inline
def _nearest_in(rows: np.ndarray, number: float, point: Vector) -> tuple[float, Vector]:
    number, z = _nearest(rows[2], number, point[2])
    number, y = _nearest(rows[1], number, point[1])
    number, x = _nearest(rows[0], number, point[0])
    return number, (x, y, z)


@inline
def _in_annulus(volume: Record, point: Vector, direction: Vector) -> Chord:
    """From where a ray first is between a ring's radii and its ends, to where it has left them for good."""
    x, y, z = point
    slowness = 1.0 / max(direction[0] * direction[0] + direction[1] * direction[1], 1e-20)
    along, moment = -(x * direction[0] + y * direction[1]) * slowness, x * direction[1] - y * direction[0]
    squared, radius = moment * moment * slowness, math.sqrt(x * x + y * y)
    in_bore = math.sqrt(max(volume.least_radius * volume.least_radius - squared, 0.0) * slowness)
    in_all = math.sqrt(max(volume.most_radius * volume.most_radius - squared, 0.0) * slowness)
    ends = between_planes(z - volume.centre[2], direction[2], volume.stack_half, volume.overshoot[2])
    depth = min(min(radius - volume.least_radius, volume.most_radius - radius), ends.depth)
    start = max(max(along - in_all, ends.near), 0.0)
    start = where(depth > 0.0, 0.0, where(abs(start - along) < in_bore, along + in_bore, start))
    return Chord(depth, min(start, 1e6), min(along + in_all, ends.far))


@inline
def _wall(volume: Record, side: int, point: Vector, direction: Vector) -> tuple[float, float]:
    """The distance to a wall of the wedge, and that along the ray, with room for the error in a point's angle."""
    x, y = volume.wall_normals[side, 0], volume.wall_normals[side, 1]
    distance, opening = x * point[0] + y * point[1], x * direction[0] + y * direction[1]
    return distance, where(opening < 0.0, (distance + 1e-5 * volume.most_radius) * per_mm(opening), FAR)


@inline
def _ring_frame(volume: Record, point: Vector, direction: Vector, wanted: np.uint32) -> Frame:
    """A ray that misses the module of its wedge may meet the next, once it has crossed the wedge's wall."""
    annulus, far = _in_annulus(volume, point, direction), spread(FAR, point[0])
    if wanted == FLIGHT:
        is_near, afar = annulus.near < annulus.far, Span(annulus.depth, far, far, far)
    else:
        is_near, afar = annulus.depth > -NEAR_MM, Span(annulus.depth, far, far, -annulus.depth)
    if not in_any_lane(is_near):
        return Frame(point, direction, far, afar)

    x, y, z = moved(point, direction, annulus.near) if wanted == FLIGHT else point
    turn = turns_of(x, y) - volume.wedge_turn
    copy = floor((turn - floor(turn)) * volume.copies + 0.5)
    copy = where(copy < volume.copies, copy, 0.0)
    cosine, sine = turned_by(volume.turn + copy * volume.per_copies)
    point, direction = _turned_back(point, cosine, sine), _turned_back(direction, cosine, sine)
    left, right = _wall(volume, 0, point, direction), _wall(volume, 1, point, direction)
    number, to_wall, again = copy * volume.number_step, min(left[0], right[0]), min(left[1], right[1])
    if volume.stack[LAST] > 0.0:
        ring, from_ring = _nearest(volume.stack, spread(0.0, z), z - volume.centre[2])
        level = point[2] - z + from_ring
        number, point = number + ring * volume.stack_step, (point[0], point[1], level + volume.centre[2])
        cell = between_planes(level, direction[2], 0.5 * abs(volume.stack[PITCH]), 2.0 * volume.overshoot[2])
        to_wall, again = min(to_wall, abs(cell.depth)), min(again, where(cell.far > 0.0, cell.far, FAR))
    own, _, _, span = _module_frame(volume, point, direction, number)
    again = max(again, volume.overshoot[0])
    if wanted == FLIGHT:
        again = where(again < annulus.far, max(again, annulus.near), FAR)
    depth = where(span.depth > 0.0, span.depth, max(span.depth, -abs(to_wall)))
    return Frame(own, direction, number, where(is_near, Span(depth, span.entry, span.exit, again), afar))


@inline
def array_frame(volume: Record, point: Vector, direction: Vector, wanted: np.uint32) -> Frame:
    first = spread(0.0, point[0])
    if volume.kind == HOLLOW:
        outer = in_own_box(volume, point, direction, volume.half)
        return Frame(point, direction, first, hollow(outer, in_own_box(volume, point, direction, volume.hole_half)))
    if (volume.kind == RING) | (volume.kind == RING_OF_CANS):
        return _ring_frame(volume, point, direction, wanted)
    cosine, sine = volume.cosine, volume.sine
    return _module_frame(volume, _turned_back(point, cosine, sine), _turned_back(direction, cosine, sine), first)


@inline
def _to_next_layer(volume: Record, axis: int, place: float, heading: float) -> float:
    """The least distance before a ray in the filler is level with a crystal along one axis."""
    half = volume.crystal_half[axis]
    gap, leaves = abs(place) - half, place * heading >= 0.0
    ahead = where(leaves, max(gap, volume.grid[0, axis, PITCH] - half - abs(place)), gap)
    return where(gap >= 0.0, (ahead + volume.overshoot[axis]) * per_mm(heading), 0.0)


@inline
def in_module(volume: Record, frame: Frame) -> Place:
    """For a point inside the module, whose own surface is left out."""
    (x, y, z), way, number = frame.point, frame.direction, frame.number
    if volume.kind >= CAN:
        crystal = _in_can(volume, frame.point, way, volume.crystal_half, volume.rounds[1])
        to_crystal = entry_of(crystal)
    else:
        if volume.kind == HOLLOW:
            number = where((max(abs(x), abs(y)) < volume.hole_half[0]) & (z < 0.0), volume.number_step, 0.0)
        index, point = _nearest_in(volume.grid[1], spread(0.0, x), frame.point)
        index, (x, y, z) = _nearest_in(volume.grid[0], index, point)
        number, crystal = number + index, in_own_box(volume, (x, y, z), way, volume.crystal_half)
        to_crystal = max(_to_next_layer(volume, 0, x, way[0]), _to_next_layer(volume, 1, y, way[1]))
        to_crystal = max(to_crystal, _to_next_layer(volume, 2, z, way[2]))
    inside = Place(volume.medium, as_int(number) + volume.channel, crystal.depth, crystal.far)
    return where(crystal.depth > 0.0, inside, Place(volume.filler, UNSCORED, -crystal.depth, to_crystal))
