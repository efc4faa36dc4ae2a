"""The record of a volume, which is a solid, a voxel map, a module or a ring, and where a ray meets the first two."""

from typing import NamedTuple

import numpy as np

from psloc.engines.fast.rays import (
    Chord,
    Span,
    between_planes,
    common,
    hollow,
    in_box,
    in_round,
    whole,
)
from psloc.kernels.jit import Record, inline
from psloc.kernels.lanes import as_float, as_int, spread
from psloc.kernels.memory import look_up
from psloc.kernels.vectors import Vector, dot

# ROUND is a cylinder or an ellipsoid. HOLLOW is the module of [crystals], and a CAN one that is a cylinder.
BOX, ROUND, TUBE, VOXELS, HOLLOW, MODULE, RING, CAN, RING_OF_CANS = map(np.uint32, range(9))
# What a deposit is scored in, where that is not a crystal's number.
UNSCORED, TRIGGER = np.int32(-2), np.int32(-1)
# The medium of a voxel that leaves what lies under it.
CLEAR = np.uint32(0xFF)
# The columns of `grid`: a count, half of it, the last index, the middle one, and the pitch and its inverse.
COUNT, HALF_COUNT, LAST, MIDDLE, PITCH, PER_PITCH = range(6)

VOLUME = np.dtype(
    [
        # A module's `medium` is its crystals', and its `channel` its first crystal. `zone` is its row of majorants.
        *((name, np.uint32) for name in ("kind", "medium", "filler", "zone")),
        ("channel", np.int32),
        *((name, np.float32, (3,)) for name in ("centre", "half", "overshoot")),
        # The arguments of `in_round`, for a round shape and for the hole or the crystal in it.
        ("rounds", np.float32, (2, 5)),
        # Of a module: half a crystal's size, half its cavity's, and by axis the rows for its crystals and its blocks.
        *((name, np.float32, (3,)) for name in ("crystal_half", "hole_half")),
        ("grid", np.float32, (2, 3, 6)),
        # How far the first copy is turned, and the step in crystal numbers to the next, or to the lower caps.
        *((name, np.float32) for name in ("turn", "cosine", "sine", "number_step")),
        # Of a ring: the middle of its first wedge in turns, the radii between which it lies, and the wedge's two walls.
        *((name, np.float32) for name in ("copies", "per_copies", "wedge_turn", "least_radius", "most_radius")),
        ("wall_normals", np.float32, (2, 2)),
        # Of like rings along z, as one volume: their row of `grid`, their step in numbers, and half their length.
        ("stack", np.float32, (6,)),
        *((name, np.float32) for name in ("stack_step", "stack_half")),
        # Of voxels, whose `half` and `overshoot` count in voxels: the map to those from their middle, their sizes in
        # mm, and the place of the first in the array of all cells.
        ("to_grid", np.float32, (3, 4)),
        ("voxel_mm", np.float32, (3,)),
        ("first_cell", np.int32),
    ],
    align=True,
)


class Frame(NamedTuple):
    """A ray along the axes of a volume, or of the one of a ring's modules that it meets first, and its span there.

    `number` is that module's first crystal, counted from the volume's.
    """

    point: Vector
    direction: Vector
    number: float
    span: Span


class Place(NamedTuple):
    """What is at a point, and how far that reaches at least: on every side, and along a ray."""

    medium: np.uint32
    channel: np.int32
    clearance: float
    to_boundary: float


@inline
def three(values: np.ndarray) -> Vector:
    return (values[0], values[1], values[2])


@inline
def from_centre(volume: Record, point: Vector) -> Vector:
    return (point[0] - volume.centre[0], point[1] - volume.centre[1], point[2] - volume.centre[2])


@inline
def in_own_box(volume: Record, point: Vector, direction: Vector, half: np.ndarray) -> Chord:
    return in_box(point, direction, three(half), three(volume.overshoot))


@inline
def in_own_round(volume: Record, point: Vector, direction: Vector, sizes: np.ndarray) -> Chord:
    return in_round(point, direction, three(sizes), sizes[3], sizes[4])


@inline
def _on_grid(volume: Record, vector: Vector, weight: float) -> Vector:
    matrix = volume.to_grid
    return (
        dot(three(matrix[0]), vector) + weight * matrix[0, 3],
        dot(three(matrix[1]), vector) + weight * matrix[1, 3],
        dot(three(matrix[2]), vector) + weight * matrix[2, 3],
    )


@inline
def _in_voxels(volume: Record, point: Vector, direction: Vector, half: Vector) -> Chord:
    """For a box and a ray that count in voxels. The result is in mm."""
    x, y, z = three(volume.voxel_mm)
    depth = min(min((half[0] - abs(point[0])) * x, (half[1] - abs(point[1])) * y), (half[2] - abs(point[2])) * z)
    _, near, far = in_box(point, direction, half, three(volume.overshoot))
    return Chord(depth, near, far)


@inline
def solid_frame(volume: Record, point: Vector, direction: Vector) -> Frame:
    none = spread(0.0, point[0])
    if volume.kind == VOXELS:
        own, way = _on_grid(volume, point, 1.0), _on_grid(volume, direction, 0.0)
        return Frame(own, way, none, whole(_in_voxels(volume, own, way, three(volume.half))))
    own = from_centre(volume, point)
    if volume.kind == BOX:
        return Frame(own, direction, none, whole(in_own_box(volume, own, direction, volume.half)))
    ends = between_planes(own[2], direction[2], volume.half[2], volume.overshoot[2])
    outer = common(in_own_round(volume, own, direction, volume.rounds[0]), ends)
    if volume.kind == ROUND:
        return Frame(own, direction, none, whole(outer))
    return Frame(own, direction, none, hollow(outer, in_own_round(volume, own, direction, volume.rounds[1])))


@inline
def _voxel_along(volume: Record, axis: int, place: float) -> tuple[int, float]:
    row = volume.grid[0, axis]
    index = min(max(as_int(place + row[HALF_COUNT]), 0), as_int(row[LAST]))
    return index, place - (as_float(index) - row[MIDDLE])


@inline
def in_voxel(volume: Record, cells: np.ndarray, frame: Frame) -> Place:
    """A cell's low byte is its medium, and the rest is how many cells that medium reaches on every side."""
    (i, x), (j, y) = _voxel_along(volume, 0, frame.point[0]), _voxel_along(volume, 1, frame.point[1])
    (k, z), row = _voxel_along(volume, 2, frame.point[2]), i * as_int(volume.grid[0, 1, COUNT]) + j
    cell = look_up(cells, (row * as_int(volume.grid[0, 2, COUNT]) + k + volume.first_cell,))
    half = as_float(cell >> 8) + 0.5
    same = _in_voxels(volume, (x, y, z), frame.direction, (half, half, half))
    return Place(cell & CLEAR, spread(UNSCORED, half), same.depth, same.far)
