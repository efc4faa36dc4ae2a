"""A module of identical crystals and its copies round z, of which every detector is made."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from psloc.physics.materials import Material

NO_CRYSTAL = -1

Triple = tuple[float, float, float]
Counts = tuple[int, int, int]


class Ring(NamedTuple):
    """Every `stride`th copy of a module from `first` on. If there are several, each has a wedge of angle to itself."""

    first: int
    stride: int
    copies: int


def turns(angle_rad: np.ndarray | float) -> np.ndarray:
    """For each turn about z, the turned x, y and z axes as rows."""
    cos, sin = np.cos(angle_rad).round(15), np.sin(angle_rad).round(15)
    zero, one = np.zeros_like(cos), np.ones_like(cos)
    return np.stack([cos, sin, zero, -sin, cos, zero, zero, zero, one], -1).reshape(*np.shape(cos), 3, 3) + 0.0


@dataclass(frozen=True)
class Lattice:
    """Sizes are along the module's own axes. A round one is a cylinder along x. A `filler` of None is the gas.

    `hollow_mm` is half the size of a cavity in the module's middle. The crystals that it cuts in two are caps. Such a
    lattice has a second set of numbers after the first, for the caps on the −z side.
    """

    label: str
    material: Material
    filler: Material | None
    crystal_mm: Triple
    count: Counts
    pitch_mm: Triple
    blocks: Counts
    block_pitch_mm: Triple
    centre_mm: Triple = (0.0, 0.0, 0.0)
    ring: int = 1
    angle_deg: float = 0.0
    is_round: bool = False
    hollow_mm: Triple | None = None
    # The axes along which the readout measures a hit's position.
    measured: tuple[bool, bool, bool] = (False, False, False)

    @property
    def per_block(self) -> int:
        return math.prod(self.count)

    @property
    def per_module(self) -> int:
        return self.per_block * math.prod(self.blocks)

    def __len__(self) -> int:
        """How many crystal numbers it takes."""
        return self.per_module * self.ring * (2 if self.hollow_mm else 1)

    @cached_property
    def half_size_mm(self) -> np.ndarray:
        """Of one module."""
        return (np.subtract(self.blocks, 1) * self.block_pitch_mm + np.multiply(self.count, self.pitch_mm)) / 2

    @cached_property
    def angles_rad(self) -> np.ndarray:
        return math.radians(self.angle_deg) + 2 * np.pi * np.arange(self.ring) / self.ring

    @cached_property
    def corners_mm(self) -> np.ndarray:
        """Of the box around each copy, in the detector's frame."""
        corners = self.centre_mm + self.half_size_mm * list(itertools.product((-1, 1), repeat=3))
        return corners @ turns(self.angles_rad)

    @property
    def radii_mm(self) -> tuple[float, float]:
        """The least and the greatest distance of a module's box from the z axis."""
        centre, half = np.abs(self.centre_mm[:2]), self.half_size_mm[:2]
        return math.hypot(*np.maximum(centre - half, 0)), math.hypot(*(centre + half))

    @cached_property
    def wedge_rad(self) -> tuple[float, float]:
        """The middle and the width of the angle that the module spans about z, before it is turned."""
        if not self.radii_mm[0]:
            return 0.0, 2 * math.pi
        centre, (x, y, _) = complex(*self.centre_mm[:2]), self.half_size_mm
        angles = np.angle((centre + np.array([x + 1j * y, x - 1j * y, -x + 1j * y, -x - 1j * y])) / centre)
        return float(np.angle(centre) + (angles.min() + angles.max()) / 2), float(np.ptp(angles))

    def rings(self, fewest: int = 3) -> list[Ring]:
        """The copies in as few rings as give each its own wedge. Rings of under `fewest` become single modules."""
        fitting = [n for n in range(fewest, self.ring + 1) if self.ring % n == 0]
        copies = max((n for n in fitting if n * self.wedge_rad[1] <= 2 * math.pi + 1e-6), default=1)
        return [Ring(first, self.ring // copies, copies) for first in range(self.ring // copies)]

    @cached_property
    def _places_mm(self) -> np.ndarray:
        """The crystals' centres in one module, in the order of their numbers."""

        def grid(counts: Counts, pitch_mm: Triple) -> np.ndarray:
            return (np.indices(counts[::-1]).reshape(3, -1)[::-1].T - np.subtract(counts, 1) / 2) * pitch_mm

        return (grid(self.blocks, self.block_pitch_mm)[:, None] + grid(self.count, self.pitch_mm)).reshape(-1, 3)

    def _in_bore(self, places_mm: np.ndarray) -> np.ndarray:
        return abs(places_mm[:, :2]).max(axis=1) < (self.hollow_mm or (0,))[0]

    def crystals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each number: whether a crystal has it, and its centre and size."""
        places, size = self._places_mm + self.centre_mm, np.broadcast_to(self.crystal_mm, (len(self), 3))
        if not self.hollow_mm:
            return np.ones(len(self), bool), (places @ turns(self.angles_rad)).reshape(-1, 3), size
        places, is_lower = np.tile(places, (2, 1)), np.arange(len(self)) >= self.per_module
        cap_mm, in_bore = self.half_size_mm[2] - self.hollow_mm[2], self._in_bore(places)
        is_cap = in_bore & (cap_mm > 0)
        places[:, 2] = is_cap * (1 - 2 * is_lower) * (self.half_size_mm[2] - cap_mm / 2)
        return is_cap | ~(in_bore | is_lower), places, np.where(is_cap[:, None], [*self.crystal_mm[:2], cap_mm], size)

    def nearest(self, points_mm: np.ndarray, ring: Ring) -> np.ndarray:
        """The number of the nearest crystal in the one of the ring's modules whose wedge holds each point."""
        copy = np.full(len(points_mm), ring.first)
        if ring.copies > 1:
            angle = np.arctan2(points_mm[:, 1], points_mm[:, 0]) - self.angles_rad[ring.first] - self.wedge_rad[0]
            copy += ring.stride * (np.rint(np.nan_to_num(angle) * ring.copies / (2 * np.pi)).astype(int) % ring.copies)
        axes = turns(self.angles_rad)
        own = np.einsum("nij,nj->ni", axes[copy], points_mm) if self.ring > 1 else points_mm @ axes[0].T
        own, number = np.nan_to_num(own - self.centre_mm), copy
        for counts, pitch_mm in ((self.blocks, self.block_pitch_mm), (self.count, self.pitch_mm)):
            for axis in (2, 1, 0):
                if counts[axis] > 1:
                    index = np.floor(own[:, axis] / pitch_mm[axis] + counts[axis] / 2).clip(0, counts[axis] - 1)
                    own[:, axis] -= (index - (counts[axis] - 1) / 2) * pitch_mm[axis]
                    number = number * counts[axis] + index.astype(int)
        if self.hollow_mm:
            number += (self._in_bore(self._places_mm)[number] & (own[:, 2] < 0)) * self.per_module
        return number


def shared_turns(lattices: Sequence[Lattice]) -> int:
    """The modules repeat this often round z, so what holds for the first `ring` // this of each holds for all."""
    return math.gcd(*(lattice.ring for lattice in lattices))
