"""The table of crystals, which everything outside the engines asks about a detector's geometry."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from psloc.physics.materials import Material

NO_CRYSTAL = -1

Triple = tuple[float, float, float]


@dataclass(frozen=True, eq=False, repr=False)
class CrystalTable(ABC):
    """Each array has a row for every crystal number. A number that no crystal has is False in `exists`."""

    exists: np.ndarray
    centre_mm: np.ndarray
    # A crystal's own x, y and z, as rows in the detector's frame, and its size along each.
    axes: np.ndarray
    size_mm: np.ndarray
    # An index into `materials`.
    material: np.ndarray
    # With 2, one at each end, a crystal measures z. With 1, a hit is at its centre.
    sensors: np.ndarray
    # Crystals that lie behind one another along z share a pixel, which has the number of the first of them.
    pixel: np.ndarray
    materials: tuple[Material, ...]
    # The reflections and turns that carry the crystals onto one another, as matrices, the identity first.
    symmetries: np.ndarray
    # The distance between neighbours.
    pitch_mm: float
    # Half the sides of the box around all crystals, and of the empty box in their middle.
    half_size_mm: Triple
    cavity_half_size_mm: Triple

    @abstractmethod
    def crystal_at(self, points_mm: np.ndarray, tolerance_mm: np.ndarray | float = 0.0) -> np.ndarray:
        """The crystal that each row of x, y and z lies in, or NO_CRYSTAL. The tolerance is along each axis."""

    def __len__(self) -> int:
        return len(self.exists)

    def has(self, crystal: int) -> bool:
        return 0 <= crystal < len(self) and bool(self.exists[crystal])

    @cached_property
    def numbers(self) -> np.ndarray:
        """Those of the crystals that exist."""
        return np.flatnonzero(self.exists)

    @cached_property
    def one_sensor(self) -> np.ndarray:
        return self.sensors == 1

    @cached_property
    def pixels(self) -> int:
        return int(self.pixel.max()) + 1

    @cached_property
    def extent_mm(self) -> np.ndarray:
        """Each crystal's size along the detector's x, y and z."""
        return np.einsum("ci,cij->cj", self.size_mm, abs(self.axes))

    @property
    def length_mm(self) -> float:
        """Of the whole detector, along z."""
        return 2 * self.half_size_mm[2]

    def hit_points(self, crystal: np.ndarray, z_mm: np.ndarray) -> np.ndarray:
        """Where hits are measured to be: at their crystal's centre, but for z."""
        return np.concatenate([self.centre_mm[crystal, :2], z_mm[..., None]], axis=-1)

    def images(self, symmetry: np.ndarray) -> np.ndarray:
        """The crystal that one of `symmetries` carries each crystal to."""
        return self.crystal_at(self.centre_mm @ symmetry.T).astype(np.int32)
