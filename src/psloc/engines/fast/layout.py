"""An experiment's matter, laid out as the volumes that the kernels read."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from psloc.engines.fast import volumes as v
from psloc.engines.fast.geometry import Geometry
from psloc.engines.matter import FilledLattice, Matter
from psloc.engines.media import GAS
from psloc.engines.solids import Solid, Solids
from psloc.geometry import shapes
from psloc.geometry.points import CLEAR

# A smaller ring is quicker to follow as single modules.
FEWEST_IN_RING = 4
# The rounding error of a coordinate, with room to spare: as a share of it, and at least.
ROUNDING, LEAST_OVERSHOOT_MM = 6e-7, 1e-6
ENDLESS_MM = 1e6

# The media among which a photon's flight through a volume may end.
Zone = frozenset[int]


def _volume(**fields: object) -> np.ndarray:
    volume = np.zeros((), v.VOLUME)
    for name, value in fields.items():
        volume[name] = value
    return volume


def _overshoot(reach_mm: np.ndarray) -> np.ndarray:
    return ROUNDING * reach_mm + LEAST_OVERSHOOT_MM


def _round(half: np.ndarray, curved: tuple[int, int, int], overshoot_mm: np.ndarray) -> list[float]:
    """A row of `rounds`, for a shape that is curved along some of the axes."""
    chosen = np.array(curved, bool)
    radius = half[chosen].min()
    return [*(chosen / half), radius, min(2 * overshoot_mm[chosen].max() / radius, 0.5)]


def _grid(counts: Any, pitches: Any) -> np.ndarray:
    """Rows of `grid`."""
    counts, pitches = np.broadcast_arrays(np.array(counts, float), pitches)
    return np.stack([counts, counts / 2, counts - 1, (counts - 1) / 2, pitches, 1 / pitches], axis=-1)


def _shape_volume(solid: Solid) -> np.ndarray:
    half, overshoot = np.diag(solid.to_world)[:3], _overshoot(abs(solid.bounds).max(axis=0))
    volume = _volume(kind=v.BOX, centre=solid.to_world[:3, 3], half=half, overshoot=overshoot)
    if solid.shape != shapes.BOX:
        curved = (1, 1, solid.shape == shapes.BALL)
        volume["kind"] = v.TUBE if solid.hole else v.ROUND
        volume["rounds"] = _round(half, curved, overshoot), _round(half * (solid.hole or 1), curved, overshoot)
    return volume


def _voxel_volume(solid: Solid, shape: tuple[int, ...]) -> np.ndarray:
    to_grid = np.linalg.inv(solid.to_world)[:3] * np.array(shape)[:, None] / 2
    voxel_mm = 1 / np.linalg.norm(to_grid[:, :3], axis=1)
    overshoot = 2 * _overshoot(abs(solid.bounds).max()) / voxel_mm
    sizes = {"half": np.divide(shape, 2), "grid": _grid(shape, 1.0)}
    return _volume(kind=v.VOXELS, to_grid=to_grid, voxel_mm=voxel_mm, overshoot=overshoot, **sizes)


def _cells(media: np.ndarray) -> np.ndarray:
    """Each voxel's medium, with how many voxels that medium reaches on every side."""
    from scipy import ndimage

    media = media.view(np.uint8)
    at_edge = ndimage.maximum_filter(media, 3) != ndimage.minimum_filter(media, 3)
    reach = ndimage.distance_transform_cdt(~at_edge) if at_edge.any() else np.full(media.shape, max(media.shape))
    return (reach.astype(np.uint32) << 8 | media).ravel()


def _stacks(lattices: list[FilledLattice]) -> Iterator[list[FilledLattice]]:
    """Arrays that follow one another, and are the same ring at even steps along z, are followed as one."""

    def but_for_z(filled: FilledLattice) -> tuple[Any, ...]:
        return replace(filled.lattice, label="", centre_mm=(*filled.lattice.centre_mm[:2], 0)), *filled[2:]

    for _, group in itertools.groupby(lattices, but_for_z):
        stack = list(group)
        steps = np.diff([filled.lattice.centre_mm[2] for filled in stack])
        if len(steps) and np.ptp(steps) < 1e-6 and stack[0].lattice.rings(FEWEST_IN_RING)[0].copies > 1:
            yield stack
        else:
            yield from ([filled] for filled in stack)


def _module_volumes(stack: list[FilledLattice]) -> Iterator[np.ndarray]:
    filled, places = stack[0], np.array([one.lattice.centre_mm[2] for one in stack])
    lattice, (middle, _) = filled.lattice, filled.lattice.wedge_rad
    for first, stride, copies in lattice.rings(FEWEST_IN_RING):
        angle, walls = lattice.angles_rad[first], middle + np.array([1, -1]) * (math.pi / copies - math.pi / 2)
        single, ring = (v.CAN, v.RING_OF_CANS) if lattice.is_round else (v.MODULE, v.RING)
        volume = _volume(
            kind=ring if copies > 1 else single,
            medium=filled.crystal_medium,
            filler=filled.filler_medium,
            channel=filled.first_crystal + first * lattice.per_module,
            centre=(*lattice.centre_mm[:2], places.mean()),
            half=lattice.half_size_mm,
            overshoot=_overshoot(np.array([lattice.radii_mm[1]] * 2 + [abs(places).max() + lattice.half_size_mm[2]])),
            crystal_half=np.divide(lattice.crystal_mm, 2),
            grid=_grid((lattice.count, lattice.blocks), (lattice.pitch_mm, lattice.block_pitch_mm)),
            turn=angle / (2 * math.pi),
            cosine=math.cos(angle),
            sine=math.sin(angle),
            number_step=stride * lattice.per_module,
            copies=copies,
            per_copies=1 / copies,
            wedge_turn=(angle + middle) / (2 * math.pi),
            least_radius=lattice.radii_mm[0],
            most_radius=lattice.radii_mm[1],
            stack=_grid(len(stack), places[1] - places[0] if len(stack) > 1 else 1.0),
            stack_step=len(lattice),
            stack_half=np.ptp(places) / 2 + lattice.half_size_mm[2],
            wall_normals=np.column_stack([np.cos(walls), np.sin(walls)]),
        )
        if lattice.is_round:
            volume["rounds"] = [_round(volume[key], (0, 1, 1), volume["overshoot"]) for key in ("half", "crystal_half")]
        if lattice.hollow_mm and all(lattice.hollow_mm):
            is_open = lattice.hollow_mm[2] >= lattice.half_size_mm[2]
            volume["kind"], volume["hole_half"] = v.HOLLOW, lattice.hollow_mm
            volume["hole_half"][2] = ENDLESS_MM if is_open else lattice.hollow_mm[2]
        yield volume


def lay_out(matter: Matter, sources: Solids | None) -> tuple[Geometry, list[Zone]]:
    """The geometry, and the zones that its volumes name. The first zone is the gas."""
    volumes, cells, zones = [], [np.zeros(1, np.uint32)], {frozenset([int(GAS)]): 0}
    solids = matter.solids
    held = [frozenset(solids.media_of(solid).tolist()) - {CLEAR} for solid in solids.members]
    # What lies under a voxel map shows through its empty voxels. All maps share one zone.
    maps = [solid for solid in solids.members if solid.labels is not None]
    under = (media for one, media in zip(solids.members, held, strict=True) if any(one.meets(m.bounds) for m in maps))
    in_maps = frozenset([int(GAS)]).union(*under)
    for index, solid in enumerate(solids.members):
        media = solids.media_of(solid)
        if solid.labels is None:
            volume, zone = _shape_volume(solid), held[index]
            volume["medium"], volume["channel"] = media[0], v.TRIGGER if index == matter.film else v.UNSCORED
        else:
            volume, zone = _voxel_volume(solid, solid.labels.shape), in_maps
            volume["first_cell"] = sum(map(len, cells))
            cells.append(_cells(media[solid.labels]))
        volume["zone"] = zones.setdefault(zone, len(zones))
        volumes.append(volume)
    for stack in _stacks(matter.lattices):
        for volume in _module_volumes(stack):
            volume["zone"] = zones.setdefault(frozenset([stack[0].crystal_medium, stack[0].filler_medium]), len(zones))
            volumes.append(volume)
    count, table = len(solids.members), np.stack(volumes)
    return Geometry(table[:count], table[count:], np.concatenate(cells), (sources or Solids([])).table), list(zones)
