"""The world as a list of volumes in gas, of which a later one holds. A point or a ray is shown to each in turn."""

from typing import NamedTuple

import numpy as np

from psloc.engines.fast.rays import FAR
from psloc.engines.fast.volumes import CLEAR, UNSCORED, VOXELS, Place, frame_of, place_within
from psloc.engines.media import GAS
from psloc.geometry.points import SolidTable
from psloc.kernels.jit import Record, inline
from psloc.kernels.vectors import Vector


class Geometry(NamedTuple):
    """`cells` are those of all voxel maps. `sources` say where decays happen, and a point source has none."""

    volumes: np.ndarray
    cells: np.ndarray
    sources: SolidTable


class Stretch(NamedTuple):
    """A ray runs through gas, from `entry` to `exit` through one volume, and through gas again, as far as `stop`."""

    zone: np.uint32
    entry: float
    exit: float
    stop: float


@inline
def in_gas() -> Place:
    return Place(GAS, UNSCORED, FAR, FAR)


@inline
def all_gas() -> Stretch:
    return Stretch(GAS, FAR, FAR, FAR)


@inline
def in_world(world: Record, point: Vector) -> bool:
    return max(max(abs(point[0]), abs(point[1])), abs(point[2])) < world.half_mm


@inline
def place_with(
    volume: Record, kind: np.uint32, cells: np.ndarray, point: Vector, direction: Vector, is_moving: bool, so_far: Place
) -> Place:
    """The place, given one more volume."""
    frame = frame_of(volume, kind, point, direction, is_moving)
    span, own = frame.span, place_within(volume, kind, cells, frame)
    inside = span.depth > 0.0
    clearance = min(span.depth, own.clearance) if inside else -span.depth
    to_boundary = min(span.exit, own.to_boundary) if inside else min(span.entry, span.again)
    if inside & ((kind != VOXELS) | (own.medium != CLEAR)):
        return Place(own.medium, own.channel, clearance, to_boundary)
    return Place(so_far.medium, so_far.channel, min(so_far.clearance, clearance), min(so_far.to_boundary, to_boundary))


@inline
def stretch_with(volume: Record, kind: np.uint32, point: Vector, direction: Vector, so_far: Stretch) -> Stretch:
    """The first stretch, given one more volume."""
    span = frame_of(volume, kind, point, direction, True).span
    stop = min(so_far.stop, span.again)
    if span.entry <= so_far.entry:
        resumes = max(so_far.entry, span.exit) if so_far.exit > span.exit else FAR
        return Stretch(volume.zone, span.entry, span.exit, min(stop, resumes))
    return Stretch(so_far.zone, so_far.entry, so_far.exit, min(stop, span.entry))


@inline
def locate(geometry: Geometry, point: Vector, direction: Vector) -> Place:
    place = in_gas()
    for volume in geometry.volumes:
        place = place_with(volume, volume.kind, geometry.cells, point, direction, True, place)
    return place


@inline
def look_ahead(geometry: Geometry, point: Vector, direction: Vector) -> Stretch:
    stretch = all_gas()
    for volume in geometry.volumes:
        stretch = stretch_with(volume, volume.kind, point, direction, stretch)
    return stretch
