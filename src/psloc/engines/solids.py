"""A phantom's regions and a detector's solids, with their voxel maps read and their media numbered."""

import itertools
import logging
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psloc.core.errors import InputError
from psloc.data.nifti import Volume, read_volume
from psloc.data.output import PathLike
from psloc.engines.media import GAS, MEDIA, Medium
from psloc.geometry.lattice import Lattice
from psloc.geometry.overlaps import TOUCHING_MM, Body, Boxes
from psloc.geometry.points import CLEAR, SOLID, SolidTable, count_uncovered, fill_decay_points, paint
from psloc.geometry.shapes import POINT, SHAPES, UNIT_ML, VOXELS, Region
from psloc.kernels.random import stage_key
from psloc.physics.annihilation import Annihilation
from psloc.physics.constants import ELECTRON_KEV
from psloc.physics.materials import AIR, BODY_MATERIALS, Material
from psloc.physics.photons import attenuation
from psloc.setup.detector import Detector
from psloc.setup.source import Phantom

# An attenuation map becomes water of at most this many densities. Below the first limit it is gas.
DENSITIES, LEAST_DENSITY, MOST_DENSITY = 6, 0.03, 8.0
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


class Solid(NamedTuple):
    """`to_world` maps the unit shape. Voxels have `weights` for their activity, and `labels` that index `materials`.

    `hole` is a tube's inner radius over its outer. With a `lattice`, the solid is repeated in each of its crystals.
    """

    label: str
    shape: int
    to_world: np.ndarray
    activity_bq: float
    materials: tuple[Material, ...] = ()
    annihilation: Annihilation | None = None
    weights: np.ndarray | None = None
    labels: np.ndarray | None = None
    hole: float = 0.0
    lattice: Lattice | None = None

    @classmethod
    def of_voxels(
        cls, label: str, volume: Volume, labels: np.ndarray | None = None, materials: tuple[Material, ...] = ()
    ) -> "Solid":
        """`volume` is in Bq/ml. It is cut down to the voxels that hold something."""
        labels = np.full(volume.values.shape, CLEAR, np.int8) if labels is None else labels
        used = (volume.values > 0) | (labels != CLEAR)
        if not used.any():
            raise InputError(f"{label} is empty: all its voxels are 0")
        spans = np.array([np.flatnonzero(used.any(axis=others))[[0, -1]] for others in ((1, 2), (0, 2), (0, 1))])
        part = tuple(slice(first, last + 1) for first, last in spans)
        to_index = stretch(np.ptp(spans, axis=1) + 1, spans.mean(axis=1))
        activity_bq = float(volume.values.sum(dtype=float)) * volume.voxel_ml
        to_world = volume.affine @ to_index
        return cls(label, VOXELS, to_world, activity_bq, materials, None, volume.values[part], labels[part])

    @classmethod
    def of_attenuation(cls, path: PathLike) -> "Solid":
        """From μ at 511 keV in 1/cm."""
        volume, water = read_volume(path, "attenuation"), BODY_MATERIALS["water"]
        density = volume.values / (10 * np.sum(attenuation(water, np.array([ELECTRON_KEV]))))
        if not LEAST_DENSITY < density.max() <= MOST_DENSITY:
            raise InputError(
                f"{path} reaches {volume.values.max():g}, but it should be μ at 511 keV in 1/cm, where water is 0.096"
            )
        labels = np.where(density > LEAST_DENSITY, (DENSITIES - 1e-3) * density / density.max(), CLEAR).astype(np.int8)
        means = [density[labels == n].mean() if (labels == n).any() else 0 for n in range(DENSITIES)]
        materials = tuple(Material(water.formula, round(float(mean), 3)) if mean else AIR for mean in means)
        return cls.of_voxels(str(path), Volume(np.zeros_like(density), volume.affine), labels, materials)

    @property
    def bounds(self) -> np.ndarray:
        """The lowest and the highest corner of the box around it."""
        corners = _CORNERS @ self.to_world[:3, :3].T + self.to_world[:3, 3]
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    @property
    def body(self) -> Body:
        low, high = self.bounds
        return Body(self.label, self.shape, (low + high) / 2, (high - low) / 2, 0.0, self.hole * (high - low)[0] / 2)

    def surface_points(self) -> np.ndarray:
        """Of voxels: the corners of those that hold something and lie at the edge of what does, moved just inside."""
        assert self.labels is not None
        used = np.pad((self.labels != CLEAR) | (self.weights is not None and self.weights > 0), 1)
        buried = np.logical_and.reduce([np.roll(used, step, axis) for axis in range(3) for step in (-1, 1)])
        corners = (np.argwhere(used & ~buried)[:, None] - 0.5 + 0.4999 * _CORNERS).reshape(-1, 3)
        return (2 * corners / self.labels.shape - 1) @ self.to_world[:3, :3].T + self.to_world[:3, 3]

    def meets(self, bounds: np.ndarray) -> bool:
        return bool((self.bounds[0] < bounds[1] - 1e-6).all() and (bounds[0] < self.bounds[1] - 1e-6).all())


def stretch(sides: Sequence[float] | np.ndarray, centre: Sequence[float] | np.ndarray) -> np.ndarray:
    matrix = np.diag([*np.divide(sides, 2), 1.0])
    matrix[:3, 3] = centre
    return matrix


def solids_of(region: Region, label: str, detector: Detector | None) -> list[Solid]:
    """The detector gives the defaults for positronium."""
    fate = detector.positronium.of(region.material, region.positronium) if detector else None
    if region.file is None:
        unit, to_world = SHAPES[region.shape].unit, stretch(region.extent_mm, region.centre_mm)
        hole = region.inner_diameter_mm / (region.diameter_mm or 1)
        materials = () if unit == POINT else (region.substance,)
        volume_ml = UNIT_ML[unit] * np.linalg.det(to_world) * (1 - hole**2)
        activity_bq = region.activity_bq or (region.activity_bq_per_ml or 0) * volume_ml
        return [Solid(label, unit, to_world, activity_bq, materials, fate, hole=hole)]
    volume = read_volume(region.file, "activity")
    if region.attenuation_file:
        found = [Solid.of_attenuation(region.attenuation_file), Solid.of_voxels(region.file, volume)]
    else:
        labels = np.where(volume.values > 0, np.int8(0), np.int8(CLEAR))
        found = [Solid.of_voxels(region.file, volume, labels, (region.substance,))]
    if region.activity_bq is not None:
        found[-1] = found[-1]._replace(activity_bq=region.activity_bq)
    shift = stretch((2, 2, 2), region.centre_mm)
    return [solid._replace(to_world=shift @ solid.to_world, annihilation=fate) for solid in found]


def _first_met(solid: Solid, boxes: Boxes) -> Body | None:
    """A voxel map's box may overlap, as long as its contents do not."""
    if solid.shape != VOXELS:
        return boxes.first_met_by(solid.body)
    near = [box for box in boxes.members if Boxes([box]).first_met_by(solid.body)]
    points = solid.surface_points() if near else np.empty((0, 3))
    for box in near:
        if box.holds(points).any() or Solids([solid]).media_at(list(box.centre_mm[:, None])).any():
            return box
    return None


def require_room(solid: Solid, detector: Detector) -> None:
    """A phantom must be clear of the modules, and its matter of the film and its aerogel."""
    advice = ". For an open bore, use --detector kapae-pet" if detector.crystals and detector.film_half_mm else ""
    if met := _first_met(solid, detector.modules):
        half, reach, where = detector.geometry.cavity_half_size_mm, abs(solid.bounds).max(axis=0), ""
        if detector.crystals:
            axis = int((reach > np.add(half, TOUCHING_MM)).argmax())
            where = f": it reaches {reach[axis]:g} mm along {'xyz'[axis]}, and the cavity ends at {half[axis]:g} mm"
        raise InputError(f"{solid.label} overlaps {met.label} of {detector.name}{where}{advice}")
    if solid.materials and _first_met(solid, Boxes(detector.stack)):
        raise InputError(f"{solid.label} overlaps the film or the aerogel of {detector.name}{advice}")


class Solids:
    """Where they overlap, the later one holds. `media` begins with `first_media`, of which the first is the gas."""

    def __init__(self, members: Sequence[Solid], first_media: Sequence[Medium] = (Medium(AIR, None),)) -> None:
        self.members = tuple(members)
        own = (Medium(one, solid.annihilation) for solid in members for one in solid.materials if one != AIR)
        self.media = list(dict.fromkeys((*first_media, *own)))
        if len(self.media) > MEDIA:
            raise InputError(
                f"there are {len(self.media)} materials, and {MEDIA} are the most (an attenuation map counts for "
                f"up to {DENSITIES}, and a material counts again with other positronium)"
            )

    @classmethod
    def of(cls, phantom: Phantom, detector: Detector | None) -> "Solids":
        """Given a detector, they must fit in it."""
        members = [
            solid
            for number, region in enumerate(phantom.regions, 1)
            for solid in solids_of(
                region, f"region {number} of the phantom {phantom.name}, a {region.shape},", detector
            )
        ]
        if detector:
            for solid in members:
                require_room(solid, detector)
        return cls(members)

    def cold(self) -> list[Solid]:
        """The matter alone."""
        return [solid._replace(activity_bq=0.0, weights=None) for solid in self.members if solid.materials]

    def media_of(self, solid: Solid) -> np.ndarray:
        """By label, with CLEAR last so that it is its own index."""
        media = [GAS if one == AIR else self.media.index(Medium(one, solid.annihilation)) for one in solid.materials]
        return np.array([*media, CLEAR], np.int8)

    @cached_property
    def table(self) -> SolidTable:
        rows, media, shares = np.zeros(len(self.members), SOLID), [np.zeros(1, np.int8)], [np.zeros(1, np.uint32)]
        running = np.cumsum([solid.activity_bq for solid in self.members])
        rows["up_to"] = running / (running.max(initial=0) or 1)
        for row, solid in zip(rows, self.members, strict=True):
            row["shape"], row["medium"] = solid.shape, self.media_of(solid)[0]
            row["to_world"], row["to_unit"] = solid.to_world[:3], np.linalg.pinv(solid.to_world)[:3]
            row["hole"] = solid.hole
            if lattice := solid.lattice:
                row["ring"], row["first_turn"] = lattice.ring, lattice.angle_deg / 360
                row["counts"] = lattice.count, lattice.blocks
                row["pitches_mm"] = lattice.pitch_mm, lattice.block_pitch_mm
            if solid.labels is not None:
                row["voxels"], row["first_voxel"] = solid.labels.shape, sum(map(len, media))
                sums = np.cumsum(np.zeros(solid.labels.size) if solid.weights is None else solid.weights, dtype=float)
                media.append(self.media_of(solid)[solid.labels.ravel()])
                shares.append(np.rint(2**31 * (sums / (sums[-1] or 1))).astype(np.uint32))
        return SolidTable(rows, np.concatenate(media), np.concatenate(shares))

    @cached_property
    def _uncovered(self) -> list[float]:
        """The share of each solid's activity that no later one covers, found by trial to about a thousandth."""
        shares, trials = [], 1 << 18 if len(self.members) < 30 else 1 << 15
        for index, solid in enumerate(self.members):
            hidden = solid.activity_bq and any(later.meets(solid.bounds) for later in self.members[index + 1 :])
            shares.append(count_uncovered(self.table, index, trials) / trials if hidden else 1)
        return shares

    @property
    def activity_bq(self) -> float:
        return sum(solid.activity_bq * share for solid, share in zip(self.members, self._uncovered, strict=True))

    def require_activity(self) -> None:
        stated = sum(solid.activity_bq for solid in self.members)
        if not stated:
            raise InputError("the phantom has no activity: give a region activity_bq_per_ml or activity_bq")
        if self.activity_bq < 1e-3 * stated:
            raise InputError("later regions cover all of the phantom's activity: list the outermost region first")
        for solid in (solid for solid, share in zip(self.members, self._uncovered, strict=True) if not share):
            logging.getLogger("psloc").warning("Later regions cover all of %s so it has no decays.", solid.label)

    def decay_points(self, seed: int, events: range) -> np.ndarray:
        points = np.empty((len(events), 3), np.float32)
        fill_decay_points(self.table, stage_key(seed, "decay points"), events.start, points)
        return points

    def media_at(self, axes: Sequence[np.ndarray]) -> np.ndarray:
        """The media at the points of a grid."""
        media = np.zeros([len(axis) for axis in axes], np.uint8)
        for index, solid in enumerate(self.members):
            if solid.materials:
                near = tuple(
                    slice(*np.searchsorted(axis, ends)) for axis, ends in zip(axes, solid.bounds.T, strict=True)
                )
                block = media[near].copy()
                x, y, z = (axis[part].astype(np.float32) for axis, part in zip(axes, near, strict=True))
                paint(self.table, index, x, y, z, block)
                media[near] = block
        return media
