"""Which solids lie within which. Geant4's volumes may not overlap, and it is faster to nest them than to cut them.

Each test errs towards "they may overlap", which costs a cut that was not needed, and never gives a wrong geometry.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psloc.engines.solids import Solid
from psloc.geometry.shapes import BALL, BOX, CYLINDER

# Rounding, as a share of a solid's size.
_ROUNDING = 1e-12


class Outline(NamedTuple):
    """A unit shape, stretched and moved. `hole` is a tube's inner radius over its outer."""

    shape: int
    centre_mm: np.ndarray
    half_mm: np.ndarray
    hole: float = 0.0

    @classmethod
    def of(cls, solid: Solid) -> "Outline":
        """For voxels, it is the box around them."""
        if solid.labels is None:
            return cls(solid.shape, solid.to_world[:3, 3], np.diag(solid.to_world)[:3], solid.hole)
        low, high = solid.bounds
        return cls(BOX, (low + high) / 2, (high - low) / 2)

    def _scaled(self, other: "Outline") -> np.ndarray:
        """How far the centre of `other` is from this one's, and its half size, in this one's half sizes."""
        return np.array([abs(other.centre_mm - self.centre_mm), other.half_mm]) / self.half_mm

    def _radii_of(self, other: "Outline") -> tuple[float, float]:
        """The least and the greatest distance of `other` from this one's own z axis, in this one's radii."""
        centre, half = self._scaled(other)[:, :2]
        least, most = math.hypot(*np.maximum(centre - half, 0)), math.hypot(*(centre + half))
        if other.shape == BOX:
            return least, most
        apart = math.hypot(*centre)
        return max(least, apart - half.max(), other.hole * half.min() - apart), min(most, apart + half.max())

    def holds(self, other: "Outline") -> bool:
        centre, half = self._scaled(other)
        if (reach := centre + half).max() > 1 + _ROUNDING or self.shape == BOX:
            return bool(reach.max() <= 1 + _ROUNDING)
        least, most = self._radii_of(other)
        if self.shape == BALL:
            most = math.hypot(most, reach[2])
            if other.shape == BALL:
                most = min(most, math.hypot(*centre) + half.max())
        return most <= 1 + _ROUNDING and least >= self.hole - _ROUNDING

    def near(self, centres_mm: np.ndarray, halves_mm: np.ndarray) -> np.ndarray:
        """Whether each of these boxes overlaps the box around it."""
        return (abs(centres_mm - self.centre_mm) < (halves_mm + self.half_mm) * (1 - _ROUNDING)).all(axis=-1)

    def meets(self, other: "Outline") -> bool:
        if not self.near(other.centre_mm, other.half_mm):
            return False
        for one, two in ((self, other), (other, self)):
            if one.shape in (BALL, CYLINDER):
                least, most = one._radii_of(two)
                if least >= 1 - _ROUNDING or most <= one.hole + _ROUNDING:
                    return False
        return True


class Place(NamedTuple):
    """The solids that one lies in, innermost first, and the later ones that are cut out of it."""

    within: list[int]
    cuts: list[int]


def nest(solids: Sequence[Solid]) -> dict[int, Place]:
    """By a solid's index, without those that a later one hides. Nothing lies in a voxel map, and it hides nothing."""
    outlines = [Outline.of(solid) for solid in solids]
    met = [[n for n in range(index) if outline.meets(outlines[n])] for index, outline in enumerate(outlines)]

    def holds(outer: int, inner: int) -> bool:
        return solids[outer].labels is None and outlines[outer].holds(outlines[inner])

    hidden = {earlier for index in range(len(solids)) for earlier in met[index] if holds(index, earlier)}
    places: dict[int, Place] = {}
    for index in sorted(set(range(len(solids))) - hidden):
        earlier, within = [n for n in met[index] if n in places], []
        for mother in reversed(earlier):
            # It must lie clear of what has been cut out of its mother.
            if holds(mother, index) and all(mother in places[n].within for n in earlier if n > mother):
                within = [mother, *places[mother].within]
                break
        for other in earlier:
            if other not in within and not set(within) & set(places[other].cuts):
                places[other].cuts.append(index)
        places[index] = Place(within, [])
    return places
