"""`locate` and `look_ahead` for a tile of a bank at once: the volumes in an outer loop, and SIMD lanes in the inner."""

import numpy as np

from psloc.engines.fast import volumes as v
from psloc.engines.fast.geometry import Geometry, Stretch, all_gas, in_gas, place_with, stretch_with
from psloc.engines.fast.particles import LANES, ray
from psloc.engines.fast.volumes import Place
from psloc.kernels.jit import Record, arguments_do_not_overlap, inline, routine

# So many particles pass through every volume and then take their step, while they are in the fastest cache.
TILE = 16 * LANES
FOUND = np.dtype(
    [
        *((name, np.uint32, (TILE,)) for name in ("medium", "zone")),
        ("channel", np.int32, (TILE,)),
        *((name, np.float32, (TILE,)) for name in ("clearance", "to_boundary", "entry", "exit", "stop")),
    ]
)
# What is wanted: the place with its distance along the ray, the place alone, or the stretch.
PLACE_AHEAD, PLACE, STRETCH = map(np.uint32, range(3))


@inline
def place_at(found: Record, i: np.uint64) -> Place:
    return Place(found.medium[i], found.channel[i], found.clearance[i], found.to_boundary[i])


@inline
def stretch_at(found: Record, i: np.uint64) -> Stretch:
    return Stretch(found.zone[i], found.entry[i], found.exit[i], found.stop[i])


@inline
def _store_place(found: Record, i: np.uint64, place: Place, wanted: np.uint32) -> None:
    found.medium[i], found.channel[i], found.clearance[i] = place.medium, place.channel, place.clearance
    if wanted == PLACE_AHEAD:
        found.to_boundary[i] = place.to_boundary


@inline
def _store_stretch(found: Record, i: np.uint64, stretch: Stretch) -> None:
    found.zone[i], found.entry[i], found.exit[i], found.stop[i] = stretch


@inline
def _sweep(
    volume: Record, kind: np.uint32, cells: np.ndarray, wanted: np.uint32, bank: Record, tile: range, found: Record
) -> None:
    for group in range(0, tile.stop - tile.start, LANES):
        for lane in range(LANES):
            i = np.uint64(group + lane)
            point, direction = ray(bank, np.uint64(tile.start) + i)
            if wanted == STRETCH:
                _store_stretch(found, i, stretch_with(volume, kind, point, direction, stretch_at(found, i)))
            else:
                place = place_with(volume, kind, cells, point, direction, wanted == PLACE_AHEAD, place_at(found, i))
                _store_place(found, i, place, wanted)


@inline
def _sweep_by_kind(
    volume: Record, cells: np.ndarray, wanted: np.uint32, bank: Record, tile: range, found: Record
) -> None:
    """Each branch compiles to a loop for just that kind of volume."""
    if volume.kind == v.BOX:
        _sweep(volume, v.BOX, cells, wanted, bank, tile, found)
    elif volume.kind == v.ROUND:
        _sweep(volume, v.ROUND, cells, wanted, bank, tile, found)
    elif volume.kind == v.TUBE:
        _sweep(volume, v.TUBE, cells, wanted, bank, tile, found)
    elif volume.kind == v.VOXELS:
        _sweep(volume, v.VOXELS, cells, wanted, bank, tile, found)
    elif volume.kind == v.HOLLOW:
        _sweep(volume, v.HOLLOW, cells, wanted, bank, tile, found)
    elif volume.kind == v.MODULE:
        _sweep(volume, v.MODULE, cells, wanted, bank, tile, found)
    elif volume.kind == v.RING:
        _sweep(volume, v.RING, cells, wanted, bank, tile, found)
    elif volume.kind == v.CAN:
        _sweep(volume, v.CAN, cells, wanted, bank, tile, found)
    else:
        _sweep(volume, v.RING_OF_CANS, cells, wanted, bank, tile, found)


@routine
def _sweep_places_ahead(volume: Record, cells: np.ndarray, bank: Record, tile: range, found: Record) -> None:
    arguments_do_not_overlap()
    _sweep_by_kind(volume, cells, PLACE_AHEAD, bank, tile, found)


@routine
def _sweep_places(volume: Record, cells: np.ndarray, bank: Record, tile: range, found: Record) -> None:
    arguments_do_not_overlap()
    _sweep_by_kind(volume, cells, PLACE, bank, tile, found)


@routine
def _sweep_stretches(volume: Record, cells: np.ndarray, bank: Record, tile: range, found: Record) -> None:
    arguments_do_not_overlap()
    _sweep_by_kind(volume, cells, STRETCH, bank, tile, found)


@inline
def _start(wanted: np.uint32, tile: range, found: Record) -> None:
    for group in range(0, tile.stop - tile.start, LANES):
        for lane in range(LANES):
            if wanted == STRETCH:
                _store_stretch(found, np.uint64(group + lane), all_gas())
            else:
                _store_place(found, np.uint64(group + lane), in_gas(), wanted)


@inline
def locate_charged(geometry: Geometry, bank: Record, tile: range, found: Record) -> None:
    _start(PLACE_AHEAD, tile, found)
    for volume in geometry.volumes:
        _sweep_places_ahead(volume, geometry.cells, bank, tile, found)


@inline
def locate_photons(geometry: Geometry, bank: Record, tile: range, found: Record) -> None:
    _start(PLACE, tile, found)
    for volume in geometry.volumes:
        _sweep_places(volume, geometry.cells, bank, tile, found)


@inline
def look_ahead_of_photons(geometry: Geometry, bank: Record, tile: range, found: Record) -> None:
    _start(STRETCH, tile, found)
    for volume in geometry.volumes:
        _sweep_stretches(volume, geometry.cells, bank, tile, found)
