"""The volumes that a world is made of: solids, voxel maps, modules and rings of modules.

A ring is folded into one module by a point's angle, and a module into one crystal by rounding. So neither costs more
for having more crystals. A volume's `kind` is passed beside it, so that a loop can be compiled for just that kind.
"""

import math
from typing import NamedTuple

import numpy as np

from psloc.engines.fast.rays import (
    FAR,
    Chord,
    Span,
    between_planes,
    closest_approach,
    common,
    entry_of,
    hollow,
    in_box,
    in_round,
    per_mm,
    whole,
)
from psloc.kernels.functions import turned_by, turns_of
from psloc.kernels.jit import Record, inline, single
from psloc.kernels.vectors import Vector, dot, moved

# ROUND is a cylinder or an ellipsoid. HOLLOW is the module of [crystals], and a CAN one that is a cylinder.
BOX, ROUND, TUBE, VOXELS, HOLLOW, MODULE, RING, CAN, RING_OF_CANS = map(np.uint32, range(9))
# What a deposit is scored in, where that is not a crystal's number.
UNSCORED, TRIGGER = np.int32(-2), np.int32(-1)
# The medium of a voxel that leaves what lies under it.
CLEAR = np.uint32(0xFF)

VOLUME = np.dtype(
    [
        # A module's `medium` is its crystals', and its `channel` its first crystal. `zone` is its row of majorants.
        *((name, np.uint32) for name in ("kind", "medium", "filler", "zone")),
        ("channel", np.int32),
        *((name, np.float32, (3,)) for name in ("centre", "half", "overshoot")),
        # Of a round shape: 1/radius along each axis, and the least radius. A tube's hole has `inner_radius`.
        ("per_radius", np.float32, (3,)),
        *((name, np.float32) for name in ("radius", "inner_radius")),
        # Of a module: half a crystal's size, half its cavity's, and rows for its crystals and for its blocks.
        *((name, np.float32, (3,)) for name in ("crystal_half", "hole_half")),
        *((name, np.float32, (2, 3)) for name in ("counts", "pitches", "per_pitch")),
        # How far the first copy is turned, and the step in crystal numbers to the next, or to the lower caps.
        *((name, np.float32) for name in ("turn", "cosine", "sine", "number_step")),
        # Of a ring: the middle of its first wedge in turns, the radii between which it lies, and the wedge's two walls.
        *((name, np.float32) for name in ("copies", "wedge_turn", "least_radius", "most_radius")),
        ("wall_normals", np.float32, (2, 2)),
        # Of voxels, whose `half` and `overshoot` count in voxels: the map to those from their middle, their sizes in
        # mm, and the place of the first in the array of all cells.
        ("to_grid", np.float32, (3, 4)),
        ("voxel_mm", np.float32, (3,)),
        ("first_cell", np.int32),
    ],
    align=True,
)


class Frame(NamedTuple):
    """A ray along the axes of a volume, or of the one of a ring's modules that it meets first, and its span there."""

    point: Vector
    direction: Vector
    copy: float
    span: Span


class Place(NamedTuple):
    """What is at a point, and how far that reaches at least: on every side, and along a ray."""

    medium: np.uint32
    channel: np.int32
    clearance: float
    to_boundary: float


@inline
def _three(values: np.ndarray) -> Vector:
    return (values[0], values[1], values[2])


@inline
def _from_centre(volume: Record, point: Vector) -> Vector:
    return (point[0] - volume.centre[0], point[1] - volume.centre[1], point[2] - volume.centre[2])


@inline
def _turned_back(vector: Vector, cosine: float, sine: float) -> Vector:
    return (cosine * vector[0] + sine * vector[1], cosine * vector[1] - sine * vector[0], vector[2])


@inline
def _in_own_box(volume: Record, point: Vector, direction: Vector, half: np.ndarray) -> Chord:
    return in_box(point, direction, _three(half), _three(volume.overshoot))


@inline
def _in_can(volume: Record, point: Vector, direction: Vector, half: np.ndarray) -> Chord:
    side = in_round(point, direction, (0.0, 1.0 / half[1], 1.0 / half[1]), half[1], volume.overshoot[1])
    return common(side, between_planes(point[0], direction[0], half[0], volume.overshoot[0]))


@inline
def _module_frame(volume: Record, is_can: bool, point: Vector, direction: Vector, copy: float) -> Frame:
    """For a ray that has been turned back to the module's axes."""
    own = _from_centre(volume, point)
    chord = _in_can(volume, own, direction, volume.half) if is_can else _in_own_box(volume, own, direction, volume.half)
    return Frame(own, direction, copy, whole(chord))


@inline
def _in_annulus(volume: Record, point: Vector, direction: Vector) -> Chord:
    """From where a ray first is between a ring's radii and its ends, to where it has left them for good."""
    across = (point[0], point[1], 0.0)
    along, squared, slowness = closest_approach(across, (direction[0], direction[1], 0.0))
    in_bore = math.sqrt(max(volume.least_radius * volume.least_radius - squared, 0.0) * slowness)
    in_all = math.sqrt(max(volume.most_radius * volume.most_radius - squared, 0.0) * slowness)
    ends = between_planes(point[2] - volume.centre[2], direction[2], volume.half[2], volume.overshoot[2])
    start, radius = max(max(along - in_all, ends.near), 0.0), math.sqrt(dot(across, across))
    depth = min(min(radius - volume.least_radius, volume.most_radius - radius), ends.depth)
    start = 0.0 if depth > 0.0 else along + in_bore if abs(start - along) < in_bore else start
    return Chord(depth, min(start, 1e6), min(along + in_all, ends.far))


@inline
def _wall(volume: Record, side: int, point: Vector, direction: Vector) -> tuple[float, float]:
    """The distance to a wall of the wedge, and that along the ray, with room for the error in a point's angle."""
    x, y = volume.wall_normals[side, 0], volume.wall_normals[side, 1]
    distance, closing = x * point[0] + y * point[1], -x * direction[0] - y * direction[1]
    return distance, (distance + 1e-5 * volume.most_radius) * per_mm(closing) if closing > 0.0 else FAR


@inline
def _ring_frame(volume: Record, is_can: bool, point: Vector, direction: Vector, is_moving: bool) -> Frame:
    """A ray that misses the module of its wedge may meet the next, once it has crossed the wedge's wall."""
    annulus = _in_annulus(volume, point, direction)
    x, y, _ = moved(point, direction, annulus.near) if is_moving else point
    turn = turns_of(x, y) - volume.wedge_turn
    copy = np.floor((turn - np.floor(turn)) * volume.copies + 0.5)
    copy = copy if copy < volume.copies else 0.0
    cosine, sine = turned_by(volume.turn + copy * (1.0 / volume.copies))
    point, direction = _turned_back(point, cosine, sine), _turned_back(direction, cosine, sine)
    own, _, _, span = _module_frame(volume, is_can, point, direction, copy)
    left, right = _wall(volume, 0, point, direction), _wall(volume, 1, point, direction)
    leaves = max(min(left[1], right[1]), annulus.near + volume.overshoot[0])
    outside = annulus.depth if annulus.depth < 0.0 else max(span.depth, -abs(min(left[0], right[0])))
    depth = span.depth if span.entry == 0.0 else outside
    return Frame(own, direction, copy, Span(depth, span.entry, span.exit, leaves if leaves < annulus.far else FAR))


@inline
def _on_grid(volume: Record, vector: Vector, weight: float) -> Vector:
    matrix = volume.to_grid
    return (
        dot(_three(matrix[0]), vector) + weight * matrix[0, 3],
        dot(_three(matrix[1]), vector) + weight * matrix[1, 3],
        dot(_three(matrix[2]), vector) + weight * matrix[2, 3],
    )


@inline
def _in_voxels(volume: Record, point: Vector, direction: Vector, half: Vector) -> Chord:
    """For a box and a ray that count in voxels. The result is in mm."""
    x, y, z = _three(volume.voxel_mm)
    depth = min(min((half[0] - abs(point[0])) * x, (half[1] - abs(point[1])) * y), (half[2] - abs(point[2])) * z)
    _, near, far = in_box(point, direction, half, _three(volume.overshoot))
    return Chord(depth, near, far)


@inline
def frame_of(volume: Record, kind: np.uint32, point: Vector, direction: Vector, is_moving: bool) -> Frame:
    """Without `is_moving`, only the point's depth is wanted, and no distance along the ray."""
    if (kind == RING) | (kind == RING_OF_CANS):
        return _ring_frame(volume, kind == RING_OF_CANS, point, direction, is_moving)
    if (kind == MODULE) | (kind == CAN):
        cosine, sine = volume.cosine, volume.sine
        point, direction = _turned_back(point, cosine, sine), _turned_back(direction, cosine, sine)
        return _module_frame(volume, kind == CAN, point, direction, 0.0)
    if kind == VOXELS:
        own, way = _on_grid(volume, point, 1.0), _on_grid(volume, direction, 0.0)
        return Frame(own, way, 0.0, whole(_in_voxels(volume, own, way, _three(volume.half))))
    if kind == HOLLOW:
        outer = _in_own_box(volume, point, direction, volume.half)
        return Frame(point, direction, 0.0, hollow(outer, _in_own_box(volume, point, direction, volume.hole_half)))
    own = _from_centre(volume, point)
    if kind == BOX:
        return Frame(own, direction, 0.0, whole(_in_own_box(volume, own, direction, volume.half)))
    side = in_round(own, direction, _three(volume.per_radius), volume.radius, volume.overshoot[0])
    outer = common(side, between_planes(own[2], direction[2], volume.half[2], volume.overshoot[2]))
    if kind == ROUND:
        return Frame(own, direction, 0.0, whole(outer))
    per_radius = 1.0 / volume.inner_radius
    hole = in_round(own, direction, (per_radius, per_radius, 0.0), volume.inner_radius, volume.overshoot[0])
    return Frame(own, direction, 0.0, hollow(outer, hole))


@inline
def _nearest(volume: Record, level: int, axis: int, place: float) -> tuple[float, float]:
    """The index of the nearest crystal (level 0) or block (level 1) along an axis, and the place from its centre."""
    count = volume.counts[level, axis]
    index = np.floor(min(max(place * volume.per_pitch[level, axis] + 0.5 * count, 0.0), count - 1.0))
    return index, place - (index - 0.5 * (count - 1.0)) * volume.pitches[level, axis]


@inline
def _to_next_layer(volume: Record, axis: int, place: float, heading: float) -> float:
    """The least distance before a ray in the filler is level with a crystal along one axis."""
    half = volume.crystal_half[axis]
    gap = abs(place) - half
    ahead = gap if (place > 0.0) != (heading > 0.0) else max(gap, volume.pitches[0, axis] - 2.0 * half - gap)
    return (ahead + volume.overshoot[axis]) * per_mm(heading) if gap >= 0.0 else 0.0


@inline
def _in_lattice(volume: Record, kind: np.uint32, frame: Frame) -> Place:
    (x, y, z), way, block, layer = frame.point, frame.direction, 0.0, 0.0
    if kind != HOLLOW:
        (i, x), (j, y), (k, z) = _nearest(volume, 1, 0, x), _nearest(volume, 1, 1, y), _nearest(volume, 1, 2, z)
        block = (k * volume.counts[1, 1] + j) * volume.counts[1, 0] + i
        layer, z = _nearest(volume, 0, 2, z)
    else:
        in_bore = max(abs(x), abs(y)) < volume.hole_half[0]
        layer = 1.0 if in_bore & (z < 0.0) else 0.0
    (column, x), (row, y) = _nearest(volume, 0, 0, x), _nearest(volume, 0, 1, y)
    number = ((block * volume.counts[0, 2] + layer) * volume.counts[0, 1] + row) * volume.counts[0, 0] + column
    crystal = _in_own_box(volume, (x, y, z), way, volume.crystal_half)
    if crystal.depth > 0.0:
        channel = np.int32(volume.channel + np.int32(number + frame.copy * volume.number_step))
        return Place(volume.medium, channel, crystal.depth, crystal.far)
    to_crystal = max(_to_next_layer(volume, 0, x, way[0]), _to_next_layer(volume, 1, y, way[1]))
    to_crystal = to_crystal if kind == HOLLOW else max(to_crystal, _to_next_layer(volume, 2, z, way[2]))
    return Place(volume.filler, UNSCORED, -crystal.depth, to_crystal)


@inline
def _in_voxel(volume: Record, cells: np.ndarray, frame: Frame) -> Place:
    """A cell's low byte is its medium, and the rest is how many cells that medium reaches on every side."""
    (i, x), (j, y) = _nearest(volume, 0, 0, frame.point[0]), _nearest(volume, 0, 1, frame.point[1])
    k, z = _nearest(volume, 0, 2, frame.point[2])
    row = np.int32(np.int32(i) * np.int32(volume.counts[0, 1]) + np.int32(j))
    cell = cells[np.uint32(volume.first_cell + row * np.int32(volume.counts[0, 2]) + np.int32(k))]
    half = single(np.int32(cell >> 8)) + 0.5
    same = _in_voxels(volume, (x, y, z), frame.direction, (half, half, half))
    return Place(np.uint32(cell & 0xFF), UNSCORED, same.depth, same.far)


@inline
def place_within(volume: Record, kind: np.uint32, cells: np.ndarray, frame: Frame) -> Place:
    """For a point inside the volume, whose own surface is left out."""
    if kind == VOXELS:
        return _in_voxel(volume, cells, frame)
    if kind < VOXELS:
        return Place(volume.medium, volume.channel, FAR, FAR)
    if kind < CAN:
        return _in_lattice(volume, kind, frame)
    crystal = _in_can(volume, frame.point, frame.direction, volume.crystal_half)
    if crystal.depth > 0.0:
        channel = np.int32(volume.channel + np.int32(frame.copy * volume.number_step))
        return Place(volume.medium, channel, crystal.depth, crystal.far)
    return Place(volume.filler, UNSCORED, -crystal.depth, entry_of(crystal))
