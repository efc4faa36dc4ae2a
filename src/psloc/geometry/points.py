"""Kernels that say which solid a point lies in, and that draw points in solids."""

import math
from typing import NamedTuple

import numpy as np

from psloc.geometry.shapes import BALL, BOX, CYLINDER, POINT, VOXELS
from psloc.kernels.functions import on_circle, turned_by
from psloc.kernels.jit import Record, inline, kernel, single
from psloc.kernels.lanes import as_float, as_int, floor, in_any_lane, spread, where
from psloc.kernels.memory import look_up
from psloc.kernels.random import bit_field, bit_fraction, draw, keyed
from psloc.kernels.vectors import Vector, isotropic, scaled

# In place of a medium: the solid adds its activity here, and leaves what was there before it.
CLEAR = -1

SOLID = np.dtype(
    [
        *((name, np.int32) for name in ("shape", "first_voxel")),
        ("medium", np.int8),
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
    across = x * x + y * y + (1.0 if shape == BALL else 0.0) * z * z
    within = ((across >= hole * hole) & (across < 1.0)) | (shape == BOX) | (shape == VOXELS)
    return (max(max(abs(x), abs(y)), abs(z)) < 1.0) & within


@inline
def _voxel_along(solid: Record, axis: int, unit: float) -> int:
    return max(min(as_int((unit + 1.0) * (0.5 * single(solid.voxels[axis]))), solid.voxels[axis] - 1), 0)


@inline
def _medium_at(table: SolidTable, solid: Record, point: Vector) -> int:
    x, y, z = unit = _mapped(solid.to_unit, point)
    inside = in_unit_shape(solid.shape, solid.hole, unit)
    if solid.shape != VOXELS:
        return where(inside, solid.medium, CLEAR)
    row = _voxel_along(solid, 0, x) * solid.voxels[1] + _voxel_along(solid, 1, y)
    voxel = solid.first_voxel + row * solid.voxels[2] + _voxel_along(solid, 2, z)
    return where(inside, look_up(table.voxel_medium, (voxel,)), CLEAR)


@inline
def _in_a_voxel(table: SolidTable, solid: Record, within: Vector, bits: np.uint64) -> Vector:
    """A point of the unit box, in a voxel that is drawn by its activity."""
    rows, columns, layers = solid.voxels[0], solid.voxels[1], solid.voxels[2]
    choice, left = bit_field(bits, 0, 31), rows * columns * layers
    voxel = spread(0, choice)
    while left > 1:
        half = left >> 1
        is_beyond = look_up(table.up_to_voxel, (solid.first_voxel + voxel + half - 1,)) <= choice
        voxel, left = where(is_beyond, voxel + half, voxel), left - half
    line = voxel // layers
    row = line // columns
    x, y, z = (
        within[0] + as_float(row),
        within[1] + as_float(line - row * columns),
        within[2] + as_float(voxel - line * layers),
    )
    return (2.0 * x / single(rows) - 1.0, 2.0 * y / single(columns) - 1.0, 2.0 * z / single(layers) - 1.0)


@inline
def _offset_along(solid: Record, axis: int, bits: np.uint64) -> float:
    crystals, blocks = solid.counts[0, axis], solid.counts[1, axis]
    crystal = min(floor(bit_fraction(bits, 0, 23) * crystals), crystals - 1.0) - 0.5 * (crystals - 1.0)
    block = min(floor(bit_fraction(bits, 32, 23) * blocks), blocks - 1.0) - 0.5 * (blocks - 1.0)
    return crystal * solid.pitches_mm[0, axis] + block * solid.pitches_mm[1, axis]


@inline
def _in_any_crystal(solid: Record, point: Vector, state: np.uint64) -> Vector:
    """The same place as `point` has in a crystal at the module's centre, in a crystal drawn from all the copies."""
    state, x_bits = draw(state)
    state, y_bits = draw(state)
    state, z_bits = draw(state)
    x, y = point[0] + _offset_along(solid, 0, x_bits), point[1] + _offset_along(solid, 1, y_bits)
    copy = floor(bit_fraction(draw(state)[1], 0, 23) * single(solid.ring))
    cosine, sine = turned_by(solid.first_turn + copy / single(solid.ring))
    return (cosine * x - sine * y, sine * x + cosine * y, point[2] + _offset_along(solid, 2, z_bits))


@inline
def _fractions(bits: np.uint64) -> Vector:
    return (bit_fraction(bits, 0, 21), bit_fraction(bits, 21, 21), bit_fraction(bits, 42, 21))


@inline
def _point_in(table: SolidTable, solid: Record, bits: np.uint64, more_bits: np.uint64) -> Vector:
    """Drawn by the solid's own activity."""
    x, y, z = _fractions(bits)
    if solid.shape == VOXELS:
        unit = _in_a_voxel(table, solid, (x, y, z), more_bits)
    elif solid.shape == BALL:
        # The largest of three even draws is spread as r², as a ball's radii are.
        unit = scaled(isotropic(more_bits), max(max(x, y), z))
    elif solid.shape == CYLINDER:
        radius, (cosine, sine) = math.sqrt(x + (1.0 - x) * (solid.hole * solid.hole)), on_circle(y)
        unit = (radius * cosine, radius * sine, 2.0 * z - 1.0)
    else:
        unit = (2.0 * x - 1.0, 2.0 * y - 1.0, 2.0 * z - 1.0)
    point = _mapped(solid.to_world, unit)
    return _in_any_crystal(solid, point, more_bits) if solid.ring else point


@inline
def _tried_point(table: SolidTable, choice: float, wanted: bool, state: np.uint64) -> tuple[Vector, bool]:
    """A point in the solid that `choice` falls on, and whether a later one covers it, as none does a point source."""
    state, bits = draw(state)
    point, placed, more_bits = spread((0.0, 0.0, 0.0), choice), spread(False, choice), draw(state)[1]
    fills = covered = placed
    for solid in table.solids:
        if in_any_lane(fills) & ((solid.medium != CLEAR) | (solid.shape == VOXELS)):
            covered |= fills & (_medium_at(table, solid, point) != CLEAR)
        chosen = wanted & ~placed & (choice <= solid.up_to)
        if in_any_lane(chosen):
            point = where(chosen, _point_in(table, solid, bits, more_bits), point)
            placed, fills = placed | chosen, fills | (chosen & (solid.shape != POINT))
    return point, covered


@inline
def decay_point(table: SolidTable, state: np.uint64) -> Vector:
    point, wanted = spread((0.0, 0.0, 0.0), state), spread(True, state)
    while in_any_lane(wanted):
        state, bits = draw(state)
        tried, covered = _tried_point(table, bit_fraction(bits, 0, 23), wanted, bits)
        point, wanted = where(wanted, tried, point), covered
    return point


@kernel
def fill_decay_points(table: SolidTable, key: np.uint64, first_event: int, points: np.ndarray) -> None:
    for row in range(len(points)):
        points[row, 0], points[row, 1], points[row, 2] = decay_point(table, keyed(key, first_event + row))


@kernel
def count_uncovered(table: SolidTable, index: int, trials: int) -> int:
    count = 0
    for trial in range(trials):
        count += not _tried_point(table, table.solids[index].up_to, trial >= 0, keyed(np.uint64(index), trial))[1]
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
