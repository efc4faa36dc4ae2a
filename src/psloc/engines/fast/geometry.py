"""The world as solids and arrays in gas. A point or a ray is shown to each in turn, and a later one holds."""

from typing import NamedTuple

import numpy as np

from psloc.engines.fast import volumes as v
from psloc.engines.fast.modules import FLIGHT, array_frame, in_module
from psloc.engines.fast.rays import FAR, Span
from psloc.engines.fast.volumes import Place
from psloc.engines.media import GAS
from psloc.geometry.points import SolidTable
from psloc.kernels.jit import Record, inline
from psloc.kernels.lanes import in_any_lane, spread, where
from psloc.kernels.vectors import Vector


class Geometry(NamedTuple):
    """`cells` are those of all voxel maps. `sources` say where decays happen, and a point source has none."""

    solids: np.ndarray
    arrays: np.ndarray
    cells: np.ndarray
    sources: SolidTable


class Stretch(NamedTuple):
    """Of some volumes, a ray meets one from `entry` to `exit`, and no other before `stop`."""

    zone: np.uint32
    entry: float
    exit: float
    stop: float


@inline
def in_world(world: Record, point: Vector) -> bool:
    return max(max(abs(point[0]), abs(point[1])), abs(point[2])) < world.half_mm


@inline
def _within(place: Place, clearance: float, to_boundary: float) -> Place:
    return Place(place.medium, place.channel, min(place.clearance, clearance), min(place.to_boundary, to_boundary))


@inline
def _outside(span: Span, so_far: Place) -> Place:
    return _within(so_far, -span.depth, min(span.entry, span.again))


@inline
def _inside(span: Span, own: Place) -> Place:
    return _within(own, span.depth, span.exit)


@inline
def _with_solid(volume: Record, cells: np.ndarray, point: Vector, direction: Vector, so_far: Place) -> Place:
    frame = v.solid_frame(volume, point, direction)
    span = frame.span
    if volume.kind != v.VOXELS:
        own = Place(volume.medium, volume.channel, span.depth, span.exit)
        return where(span.depth > 0.0, own, _outside(span, so_far))
    voxel = _inside(span, v.in_voxel(volume, cells, frame))
    shown = where(voxel.medium == v.CLEAR, _within(so_far, voxel.clearance, voxel.to_boundary), voxel)
    return where(span.depth > 0.0, shown, _outside(span, so_far))


@inline
def locate(geometry: Geometry, point: Vector, direction: Vector, wanted: np.uint32) -> Place:
    """Its `to_boundary` is only right if STEP is `wanted`."""
    by_arrays = by_solids = spread(Place(GAS, v.UNSCORED, FAR, FAR), point[0])
    in_any_module = spread(False, point[0])
    for volume in geometry.arrays:
        frame = array_frame(volume, point, direction, wanted)
        by_arrays, inside = where(in_any_module, by_arrays, _outside(frame.span, by_arrays)), frame.span.depth > 0.0
        if in_any_lane(inside):
            by_arrays = where(inside, _inside(frame.span, in_module(volume, frame)), by_arrays)
            in_any_module |= inside
    if not in_any_lane(~in_any_module):
        return by_arrays
    for volume in geometry.solids:
        by_solids = _with_solid(volume, geometry.cells, point, direction, by_solids)
    return where(in_any_module, by_arrays, _within(by_solids, by_arrays.clearance, by_arrays.to_boundary))


@inline
def _with_span(zone: np.uint32, span: Span, so_far: Stretch) -> Stretch:
    stop = min(so_far.stop, span.again)
    resumes = where(so_far.exit > span.exit, max(so_far.entry, span.exit), FAR)
    first = Stretch(zone, span.entry, span.exit, min(stop, resumes))
    later = Stretch(so_far.zone, so_far.entry, so_far.exit, min(stop, span.entry))
    return where((span.entry <= so_far.entry) & (span.entry < FAR), first, later)


@inline
def look_ahead(geometry: Geometry, point: Vector, direction: Vector) -> tuple[Stretch, Stretch]:
    """A ray's first stretch in a solid, and its first in a module."""
    solid = module = spread(Stretch(GAS, FAR, FAR, FAR), point[0])
    for volume in geometry.solids:
        solid = _with_span(volume.zone, v.solid_frame(volume, point, direction).span, solid)
    for volume in geometry.arrays:
        module = _with_span(volume.zone, array_frame(volume, point, direction, FLIGHT).span, module)
    return solid, module
