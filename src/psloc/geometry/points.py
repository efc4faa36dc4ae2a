"""Kernels that say which solid a point lies in, and that draw points in solids."""

import math
from typing import NamedTuple

import numpy as np

from psloc.geometry.shapes import BALL, BOX, POINT, VOXELS
from psloc.kernels.functions import on_circle, turned_by
from psloc.kernels.jit import Record, inline, kernel, routine, single
from psloc.kernels.random import bit_field, bit_fraction, draw, keyed
from psloc.kernels.vectors import Vector

# In place of a medium: the solid adds its activity here, and leaves what was there before it.
CLEAR = -1

SOLID = np.dtype(
    [
        *((name, np.int32) for name in ("shape", "medium", "first_voxel")),
        ("voxels", np.int32, (3,)),
        # The share of all activity in this solid and those before it, as if no later solid covered any.
        ("up_to", np.float32),
        # A tube's inner radius over its outer.
        ("hole", np.float32),
        # A solid with a `ring` stands for every crystal of a lattice. The two rows are for crystals and for blocks.
        ("ring", np.int32),
        ("first_turn", np.float32),
        *((name, np.float32, (2, 3)) for name in ("counts", "pitches_mm")),
        *((name, np.float32, (3, 4)) for name in ("to_world", "to_unit")),
    ],
    align=True,
)


class SolidTable(NamedTuple):
    """The voxels of all solids stand end to end. Each has its running share of its solid's activity, out of 2³¹."""

    solids: np.ndarray
    voxel_medium: np.ndarray
    up_to_voxel: np.ndarray


@inline
def _mapped(matrix: np.ndarray, point: Vector) -> Vector:
    x, y, z = point
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z + matrix[0, 3],
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z + matrix[1, 3],
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z + matrix[2, 3],
    )


@inline
def in_unit_shape(shape: int, hole: float, point: Vector) -> bool:
    x, y, z = point
    across = x * x + y * y + (z * z if shape == BALL else 0.0)
    within = (shape == BOX) | (shape == VOXELS) | (hole * hole <= across < 1.0)
    return (max(max(abs(x), abs(y)), abs(z)) < 1.0) & within


@inline
def _medium_at(table: SolidTable, solid: Record, point: Vector) -> int:
    unit = _mapped(solid.to_unit, point)
    if not in_unit_shape(solid.shape, solid.hole, unit):
        return CLEAR
    if solid.shape != VOXELS:
        return solid.medium
    voxel = 0
    for axis in range(3):
        count = solid.voxels[axis]
        voxel = voxel * count + min(np.int32(0.5 * (unit[axis] + 1.0) * single(count)), count - 1)
    return table.voxel_medium[solid.first_voxel + voxel]


@inline
def _offset_along(solid: Record, axis: int, bits: np.uint64) -> float:
    offset = 0.0
    for level in range(2):
        count = solid.counts[level, axis]
        index = min(np.floor(bit_fraction(bits, 32 * level, 23) * count), count - 1.0)
        offset += (index - 0.5 * (count - 1.0)) * solid.pitches_mm[level, axis]
    return offset


@inline
def _in_any_crystal(solid: Record, point: Vector, state: np.uint64) -> tuple[np.uint64, Vector]:
    """The same place as `point` has in a crystal at the module's centre, in a crystal drawn from all the copies."""
    state, x_bits = draw(state)
    state, y_bits = draw(state)
    state, z_bits = draw(state)
    state, bits = draw(state)
    x, y = point[0] + _offset_along(solid, 0, x_bits), point[1] + _offset_along(solid, 1, y_bits)
    turn = solid.first_turn + np.floor(bit_fraction(bits, 0, 23) * single(solid.ring)) / single(solid.ring)
    cosine, sine = turned_by(turn)
    return state, (cosine * x - sine * y, sine * x + cosine * y, point[2] + _offset_along(solid, 2, z_bits))


@inline
def _point_in(table: SolidTable, solid: Record, state: np.uint64) -> tuple[np.uint64, Vector]:
    """Drawn by the solid's own activity."""
    while True:
        state, bits = draw(state)
        x, y, z = bit_fraction(bits, 0, 21), bit_fraction(bits, 21, 21), bit_fraction(bits, 42, 21)
        if solid.shape == VOXELS:
            state, bits = draw(state)
            rows, columns, layers = solid.voxels[0], solid.voxels[1], solid.voxels[2]
            low, high = np.int64(0), np.int64(rows * columns * layers - 1)
            while low < high:
                middle = (low + high) >> 1
                if table.up_to_voxel[solid.first_voxel + middle] > bit_field(bits, 0, 31):
                    high = middle
                else:
                    low = middle + 1
            x = (x + single(low // (columns * layers))) / single(rows)
            y, z = (y + single(low // layers % columns)) / single(columns), (z + single(low % layers)) / single(layers)
        unit = (2.0 * x - 1.0, 2.0 * y - 1.0, 2.0 * z - 1.0)
        if solid.hole > 0.0:
            # Drawn directly, since trials would seldom meet a thin wall.
            radius, (cosine, sine) = math.sqrt(x + (1.0 - x) * solid.hole * solid.hole), on_circle(y)
            return state, _mapped(solid.to_world, (radius * cosine, radius * sine, unit[2]))
        if (solid.shape == VOXELS) | in_unit_shape(solid.shape, 0.0, unit):
            point = _mapped(solid.to_world, unit)
            return _in_any_crystal(solid, point, state) if solid.ring else (state, point)


@inline
def _is_covered(table: SolidTable, index: int, point: Vector) -> bool:
    """By a later solid. A point source is never covered, since it fills no volume."""
    if table.solids[index].shape != POINT:
        for later in range(index + 1, len(table.solids)):
            if _medium_at(table, table.solids[later], point) != CLEAR:
                return True
    return False


@routine
def decay_point(table: SolidTable, state: np.uint64) -> tuple[np.uint64, Vector]:
    while True:
        state, bits = draw(state)
        index = 0
        while bit_fraction(bits, 0, 23) > table.solids[index].up_to:
            index += 1
        state, point = _point_in(table, table.solids[index], state)
        if not _is_covered(table, index, point):
            return state, point


@kernel
def fill_decay_points(table: SolidTable, key: np.uint64, first_event: int, points: np.ndarray) -> None:
    for row in range(len(points)):
        points[row, 0], points[row, 1], points[row, 2] = decay_point(table, keyed(key, first_event + row))[1]


@kernel
def count_uncovered(table: SolidTable, index: int, trials: int) -> int:
    state, count = np.uint64(index), 0
    for _ in range(trials):
        state, point = _point_in(table, table.solids[index], state)
        count += not _is_covered(table, index, point)
    return count


@kernel
def paint(table: SolidTable, index: int, x: np.ndarray, y: np.ndarray, z: np.ndarray, media: np.ndarray) -> None:
    """Give one solid's medium to the points of a grid that lie in it."""
    for i in range(len(x)):
        for j in range(len(y)):
            for k in range(len(z)):
                medium = _medium_at(table, table.solids[index], (x[i], y[j], z[k]))
                if medium != CLEAR:
                    media[i, j, k] = medium
