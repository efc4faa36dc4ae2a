"""The detector as boxes. Every point lies in a box of one medium, and a particle crosses one box at a time."""

from typing import NamedTuple

import numpy as np

from psloc.engines.media import AEROGEL, CRYSTAL, FILM, GAS, WRAP
from psloc.geometry.points import SolidTable
from psloc.kernels.jit import inline, single
from psloc.kernels.vectors import Vector

# The lowest and highest x, then y, then z.
Box = tuple[float, float, float, float, float, float]

# What a deposit is scored in, where that is not a crystal's number.
UNSCORED, TRIGGER = np.int32(-2), np.int32(-1)


class Body(NamedTuple):
    """A phantom: its solids, and its matter as a grid of cells over `box`, with z running fastest.

    A cell's low byte is its medium, and the rest is how many cells that medium reaches on every side.
    """

    box: Box
    shape: Vector
    cell_mm: Vector
    per_cell_mm: Vector
    cells: np.ndarray
    solids: SolidTable


class Geometry(NamedTuple):
    """Sizes in mm, all float32. The stack is the film with its aerogel."""

    bars: float
    pitch: float
    per_pitch: float
    half_width: float
    half_array: float
    half_length: float
    half_bore: float
    half_cavity: float
    half_side: float
    half_film: float
    stack_low: float
    stack_high: float
    half_world: float
    # The engine is compiled apart for None, so a point source pays nothing for phantoms.
    body: Body | None


@inline
def _centred(half_width: float, half_length: float) -> Box:
    return (-half_width, half_width, -half_width, half_width, -half_length, half_length)


@inline
def _inside(point: Vector, half_width: float, half_length: float) -> bool:
    return (max(abs(point[0]), abs(point[1])) < half_width) & (abs(point[2]) < half_length)


@inline
def in_array(geometry: Geometry, point: Vector) -> bool:
    """Whether `point` is within the box around the array, cavity included."""
    return _inside(point, geometry.half_array, geometry.half_length)


@inline
def in_world(geometry: Geometry, point: Vector) -> bool:
    return _inside(point, geometry.half_world, geometry.half_world)


@inline
def _part_of(point: Vector, inner: Box, outer: Box) -> tuple[bool, Box]:
    """`inner` if `point` is in it, and else the slab that holds `point`, of the six that fill `outer` around it."""
    x, y, z = point
    above, below = z >= inner[5], z <= inner[4]
    level = not (above | below)
    right, left = level & (x >= inner[1]), level & (x <= inner[0])
    between = level & (not (right | left))
    behind, before = between & (y >= inner[3]), between & (y <= inner[2])
    if between & (not (behind | before)):
        return True, inner
    return False, (
        inner[1] if right else outer[0],
        inner[0] if left else outer[1],
        inner[3] if behind else outer[2],
        inner[2] if before else outer[3],
        inner[5] if above else outer[4],
        inner[4] if below else outer[5],
    )


@inline
def _overlap(a: Box, b: Box) -> Box:
    return (max(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), min(a[3], b[3]), max(a[4], b[4]), min(a[5], b[5]))


@inline
def _cell_along(body: Body, point: Vector, axis: int) -> float:
    place = (point[axis] - body.box[2 * axis]) * body.per_cell_mm[axis]
    return single(np.int32(min(max(place, 0.0), body.shape[axis] - 1.0)))


@inline
def _in_free_space(body: Body | None, point: Vector, space: Box) -> tuple[np.uint32, Box]:
    """The medium and the box at a point in a part of the cavity that the detector leaves empty."""
    if body is None:
        return GAS, space
    within, box = _part_of(point, body.box, space)
    i, j, k = _cell_along(body, point, 0), _cell_along(body, point, 1), _cell_along(body, point, 2)
    cell = body.cells[np.uint32(np.int32((i * body.shape[1] + j) * body.shape[2] + k))]
    reach, (dx, dy, dz) = single(np.int32(cell >> 8)), body.cell_mm
    x, y, z = body.box[0] + i * dx, body.box[2] + j * dy, body.box[4] + k * dz
    onward = reach + 1.0
    if within:
        box = _overlap(
            box, (x - reach * dx, x + onward * dx, y - reach * dy, y + onward * dy, z - reach * dz, z + onward * dz)
        )
    return np.uint32(cell & 0xFF) if within else GAS, _overlap(box, space)


@inline
def locate(geometry: Geometry, point: Vector) -> tuple[np.uint32, np.int32, Box]:
    """The medium at `point`, what a deposit there is scored in, and the box around it.

    Each of the three regions is a box in a box: the array in the world, the stack in the cavity, a crystal in its wrap.
    """
    g, (x, y, z) = geometry, point
    ix = single(np.int32(min(max(x * g.per_pitch + 0.5 * g.bars, 0.0), g.bars - 1.0)))
    iy = single(np.int32(min(max(y * g.per_pitch + 0.5 * g.bars, 0.0), g.bars - 1.0)))
    cx, cy = (ix + 0.5 - 0.5 * g.bars) * g.pitch, (iy + 0.5 - 0.5 * g.bars) * g.pitch
    in_bore = max(abs(cx), abs(cy)) < g.half_bore
    lower_cap, upper_cap = in_bore & (z < 0.0), in_bore & (z >= 0.0)
    outside, in_cavity = not in_array(g, point), in_bore & (abs(z) < g.half_cavity)

    if outside:
        inner, outer = _centred(g.half_array, g.half_length), _centred(g.half_world, g.half_world)
    elif in_cavity:
        inner = (-g.half_side, g.half_side, -g.half_side, g.half_side, g.stack_low, g.stack_high)
        outer = _centred(g.half_bore, g.half_cavity)
    else:
        low, high = (g.half_cavity if upper_cap else -g.half_length), (-g.half_cavity if lower_cap else g.half_length)
        half_width, half_pitch = g.half_width, 0.5 * g.pitch
        inner = (cx - half_width, cx + half_width, cy - half_width, cy + half_width, low, high)
        outer = (cx - half_pitch, cx + half_pitch, cy - half_pitch, cy + half_pitch, low, high)
    within, box = _part_of(point, inner, outer)

    if outside | (in_cavity & (not within)):
        medium, free_box = _in_free_space(g.body, point, box)
        return medium, UNSCORED, free_box
    if in_cavity:
        if abs(z) < g.half_film:
            return FILM, TRIGGER, (box[0], box[1], box[2], box[3], -g.half_film, g.half_film)
        low, high = (g.half_film, box[5]) if z >= 0.0 else (box[4], -g.half_film)
        return AEROGEL, UNSCORED, (box[0], box[1], box[2], box[3], low, high)
    if within:
        return CRYSTAL, np.int32((iy + (g.bars if lower_cap else 0.0)) * g.bars + ix), box
    return WRAP, UNSCORED, box


@inline
def clearance(point: Vector, box: Box) -> float:
    """The distance to the nearest face."""
    x, y, z = point
    return min(min(min(x - box[0], box[1] - x), min(y - box[2], box[3] - y)), min(z - box[4], box[5] - z))


@inline
def _distance_to_face(place: float, heading: float, low: float, high: float) -> float:
    """It overshoots by a few rounding errors, so that the particle always arrives in the next box."""
    face = high if heading > 0.0 else low
    return (abs(face - place) + 3e-7 * abs(face) + 1e-6) / max(abs(heading), 1e-20)


@inline
def distance_to_boundary(point: Vector, direction: Vector, box: Box) -> float:
    x = _distance_to_face(point[0], direction[0], box[0], box[1])
    y = _distance_to_face(point[1], direction[1], box[2], box[3])
    return min(min(x, y), _distance_to_face(point[2], direction[2], box[4], box[5]))


@inline
def _between_planes(place: float, heading: float, half: float) -> tuple[float, float]:
    per_mm, ahead = 1.0 / max(abs(heading), 1e-20), (-place if heading > 0.0 else place)
    return (ahead - half) * per_mm, (ahead + half) * per_mm


@inline
def chord(point: Vector, direction: Vector, half_width: float, half_length: float) -> tuple[float, float]:
    """Where a ray enters a centred box and how far it runs inside it, which is 0 if it misses."""
    x, y = _between_planes(point[0], direction[0], half_width), _between_planes(point[1], direction[1], half_width)
    z = _between_planes(point[2], direction[2], half_length)
    entry = max(max(x[0], y[0]), max(z[0], 0.0))
    return entry, max(min(min(x[1], y[1]), z[1]) - entry, 0.0)
