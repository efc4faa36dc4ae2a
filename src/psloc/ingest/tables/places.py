"""What the positions in a table of hits lie in: a crystal, the film, or something else."""

from collections.abc import Sequence

import numpy as np

from psloc.geometry.crystals import CrystalTable
from psloc.geometry.lattice import NO_CRYSTAL
from psloc.geometry.shapes import BALL, BOX, CYLINDER, SHAPES, Region
from psloc.readout.building import FILM
from psloc.setup.detector import Detector
from psloc.setup.source import Source

# In place of a crystal's number: in a module's filler, a square array's cavity or the aerogel; outside the modules; and
# in a solid or the phantom.
PASSIVE, OUTSIDE, IN_MATTER = -2, -3, -4
# A step's end lies on a face, give or take the file's rounding.
TOLERANCE_MM = 2e-3
# Blurring puts a single up to so many σ beyond its module, along an axis that is measured.
BLURRED_SIGMAS = 5
# Within this share of the bore's radius, hits are taken to be in a phantom. Those of another ring lie further out.
CORE = 0.7


def _in_regions(regions: Sequence[Region], points_mm: np.ndarray, tolerance_mm: np.ndarray) -> np.ndarray:
    inside = np.zeros(len(points_mm), bool)
    for region in regions:
        if (unit := SHAPES[region.shape].unit) not in (BALL, CYLINDER, BOX):
            continue
        offset = abs(points_mm - region.centre_mm)
        x, y, z = ((offset - tolerance_mm).clip(0) / (region.extent_mm / 2)).T
        across = np.maximum(x, y) if unit == BOX else x * x + y * y + z * z * (unit == BALL)
        in_hole = np.hypot(*(offset + tolerance_mm)[:, :2].T) < region.inner_diameter_mm / 2
        inside |= (across <= 1) & (z <= 1) & ~in_hole
    return inside


def _in_modules(
    geometry: CrystalTable, points_mm: np.ndarray, tolerance_mm: np.ndarray, reach_mm: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For points near a module: the nearest crystal, and how far outside they are. `reach_mm` is by array and axis."""
    found, least = np.full(len(points_mm), NO_CRYSTAL), np.full(len(points_mm), np.inf)
    for start, lattice, reach in zip(geometry.starts, geometry.lattices, reach_mm, strict=False):
        for ring in lattice.rings():
            number = start + lattice.nearest(points_mm, ring)
            own = np.einsum("nij,nj->ni", geometry.module_axes[geometry.module[number]], points_mm) - lattice.centre_mm
            if lattice.is_round:
                own[:, 1:] = np.hypot(own[:, 1], own[:, 2])[:, None]
            beyond = abs(own) - lattice.half_size_mm - tolerance_mm.max(axis=1, keepdims=True)
            better = (beyond <= reach).all(axis=1) & (beyond.max(axis=1) < least)
            found, least = np.where(better, number, found), np.where(better, beyond.max(axis=1), least)
    return found, least


class Places:
    """With `are_measured`, a position may be a centroid or be blurred, so one in the filler gets the nearest crystal.

    `blurred` counts those that were given one from outside their module.
    """

    def __init__(self, detector: Detector, source: Source | None, are_measured: bool) -> None:
        self.detector, self.are_measured, self.blurred = detector, are_measured, 0
        self.matter = [*detector.solids, *(source.regions if source and source.kind == "phantom" else ())]
        sigmas_mm = np.nan_to_num([readout.sigmas_mm for readout in detector.readouts], posinf=0)
        self.reach_mm = BLURRED_SIGMAS * sigmas_mm * are_measured

    def __call__(self, points_mm: np.ndarray, rounding: float) -> np.ndarray:
        """Each point's crystal, or FILM, PASSIVE, OUTSIDE or IN_MATTER. `rounding` is its relative error."""
        tolerance_mm = TOLERANCE_MM + rounding * abs(points_mm) if rounding else TOLERANCE_MM
        number = self.detector.geometry.crystal_at(points_mm, tolerance_mm)
        missed = np.flatnonzero(number == NO_CRYSTAL)
        number[missed] = self._of_others(points_mm[missed], np.broadcast_to(tolerance_mm, points_mm.shape)[missed])
        return number

    def _of_others(self, points_mm: np.ndarray, tolerance_mm: np.ndarray) -> np.ndarray:
        detector, geometry = self.detector, self.detector.geometry
        x, y, z = (nearest := abs(points_mm) - tolerance_mm).T
        on_stack = np.maximum(x, y) <= detector.trigger.side_mm / 2
        in_film = on_stack & (z <= detector.film_half_mm) & (detector.film_half_mm > 0)
        in_matter = _in_regions(self.matter, points_mm, tolerance_mm)
        if detector.crystals:
            outside = (nearest > geometry.half_size_mm).any(axis=1)
            return np.select([in_film, in_matter, outside], [FILM, IN_MATTER, OUTSIDE], PASSIVE)
        in_matter |= np.hypot(x, y) < CORE * geometry.cavity_half_size_mm[0]
        in_matter |= on_stack & (z <= max(map(abs, detector.stack_z_mm))) & any(detector.aerogel.thickness_mm)
        crystal, beyond_mm = _in_modules(geometry, points_mm, tolerance_mm, self.reach_mm)
        choices = [in_film, beyond_mm <= 0, in_matter, crystal != NO_CRYSTAL]
        self.blurred += int(np.count_nonzero(choices[-1] & ~np.any(choices[:-1], axis=0)))
        return np.select(choices, [FILM, crystal if self.are_measured else PASSIVE, IN_MATTER, crystal], OUTSIDE)
