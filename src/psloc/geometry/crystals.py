"""The table of crystals, which everything outside the engines asks about a detector's geometry."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from psloc.geometry.lattice import NO_CRYSTAL, Lattice, Triple, turns

# A square prism's 16: x and y may swap, and each axis may change its sign.
_SQUARE_SYMMETRIES = [
    np.diag(signs)[axes] for axes in ([0, 1, 2], [1, 0, 2]) for signs in itertools.product((1.0, -1.0), repeat=3)
]
# Places and sizes that differ by less than this are the same.
SAME_MM = 1e-3


class CrystalTable:
    """Each array has a row for every crystal number. A number that no crystal has is False in `exists`."""

    def __init__(self, lattices: Sequence[Lattice]) -> None:
        self.lattices = tuple(lattices)
        # Each lattice's first crystal number, and then the length of the table.
        self.starts = np.cumulative_sum([len(lattice) for lattice in lattices], include_initial=True)
        self.materials = tuple(dict.fromkeys(lattice.material for lattice in lattices))

    def __len__(self) -> int:
        return int(self.starts[-1])

    def by_lattice(self, values: Sequence[Any], kind: Any = None) -> np.ndarray:
        """One value for each lattice, repeated for each of its crystals."""
        return np.repeat(np.array(values, kind), np.diff(self.starts), axis=0)

    @cached_property
    def _crystals(self) -> list[np.ndarray]:
        return [np.concatenate(column) for column in zip(*(one.crystals() for one in self.lattices), strict=True)]

    @cached_property
    def exists(self) -> np.ndarray:
        return self._crystals[0] if any(one.hollow_mm for one in self.lattices) else np.ones(len(self), bool)

    @property
    def centre_mm(self) -> np.ndarray:
        return self._crystals[1]

    @property
    def size_mm(self) -> np.ndarray:
        """Along the crystal's own axes."""
        return self._crystals[2]

    @cached_property
    def array(self) -> np.ndarray:
        """An index into `lattices`, which are in the order of the detector file's arrays."""
        return self.by_lattice(range(len(self.lattices)), np.int32)

    def _groups(self, size_of: Callable[[Lattice], int]) -> np.ndarray:
        first, parts = 0, []
        for lattice in self.lattices:
            parts.append(first + np.arange(len(lattice)) % (lattice.per_module * lattice.ring) // size_of(lattice))
            first = parts[-1].max() + 1
        return np.concatenate(parts).astype(np.int32)

    @cached_property
    def block(self) -> np.ndarray:
        """Blocks are numbered from 0 through the whole detector, in the order of their crystals."""
        return self._groups(lambda lattice: lattice.per_block)

    @cached_property
    def module(self) -> np.ndarray:
        """Numbered as the blocks are."""
        return self._groups(lambda lattice: lattice.per_module)

    @cached_property
    def module_axes(self) -> np.ndarray:
        """By module: its own x, y and z, as rows in the detector's frame."""
        return turns(np.concatenate([lattice.angles_rad for lattice in self.lattices]))

    @cached_property
    def axes(self) -> np.ndarray:
        """Those of each crystal's module."""
        return self.module_axes[self.module]

    @cached_property
    def is_round(self) -> np.ndarray:
        """Whether a crystal is a cylinder along its own x."""
        return self.by_lattice([lattice.is_round for lattice in self.lattices])

    @cached_property
    def material(self) -> np.ndarray:
        """An index into `materials`."""
        return self.by_lattice([self.materials.index(lattice.material) for lattice in self.lattices], np.uint8)

    @cached_property
    def is_cap(self) -> np.ndarray:
        return self.size_mm[:, 2] < self.by_lattice([lattice.crystal_mm[2] for lattice in self.lattices])

    @cached_property
    def measured(self) -> np.ndarray:
        """Whether a hit's position is measured along each of its crystal's axes. If not, it is at the centre."""
        measured = self.by_lattice([lattice.measured for lattice in self.lattices])
        measured[self.is_cap, 2] = False
        return measured

    @cached_property
    def sensors(self) -> np.ndarray:
        """A crystal that measures the position along just one axis has two, at that axis's ends. Any other has one."""
        return np.where(self.measured.sum(axis=1) == 1, 2, 1)

    @cached_property
    def one_sensor(self) -> np.ndarray:
        return self.sensors == 1

    @cached_property
    def pixel(self) -> np.ndarray:
        """Crystals of a module that lie behind one another along z share one, which has the number of the first."""
        parts = []
        for start, lattice in zip(self.starts, self.lattices, strict=False):
            number = np.arange(len(lattice)) % (lattice.per_module * lattice.ring)
            block_layer = lattice.per_module // lattice.blocks[2]
            number -= number % lattice.per_module // block_layer * block_layer
            layer = lattice.per_block // lattice.count[2]
            parts.append(start + number - number % lattice.per_block // layer * layer)
        return np.concatenate(parts).astype(np.int32)

    @cached_property
    def pixels(self) -> int:
        return int(self.pixel.max()) + 1

    def has(self, crystal: int) -> bool:
        return 0 <= crystal < len(self) and bool(self.exists[crystal])

    @cached_property
    def numbers(self) -> np.ndarray:
        """Those of the crystals that exist."""
        return np.flatnonzero(self.exists)

    @cached_property
    def extent_mm(self) -> np.ndarray:
        """The size of the box around each crystal, along the detector's x, y and z."""
        return np.einsum("ci,cij->cj", self.size_mm, abs(self.axes))

    @cached_property
    def pitch_mm(self) -> float:
        """The least distance between neighbours, which in a module of one crystal is its least size."""
        pitches: list[float] = []
        for one in self.lattices:
            steps = zip((*one.count, *one.blocks), (*one.pitch_mm, *one.block_pitch_mm), strict=True)
            pitches += [pitch for count, pitch in steps if count > 1] or one.pitch_mm
        return min(pitches)

    @cached_property
    def half_size_mm(self) -> Triple:
        """Half the sides of the box about the origin that holds every module."""
        x, y, z = np.max([abs(lattice.corners_mm).max(axis=(0, 1)) for lattice in self.lattices], axis=0).tolist()
        return x, y, z

    @cached_property
    def cavity_half_size_mm(self) -> Triple:
        """Of a square array's cavity. For other detectors it is the radius of the empty bore, twice, and its length."""
        radius = min(lattice.radii_mm[0] for lattice in self.lattices)
        return self.lattices[0].hollow_mm or (radius, radius, self.half_size_mm[2] if radius else 0.0)

    @property
    def length_mm(self) -> float:
        """Of the whole detector, along z."""
        return 2 * self.half_size_mm[2]

    def crystal_at(self, points_mm: np.ndarray, tolerance_mm: np.ndarray | float = 0.0) -> np.ndarray:
        """The crystal that each row of x, y and z lies in, or NO_CRYSTAL. The tolerance is along each axis."""
        found, least = np.full(len(points_mm), NO_CRYSTAL), np.full(len(points_mm), np.inf)
        for start, lattice in zip(self.starts, self.lattices, strict=False):
            for ring in lattice.rings():
                number = start + lattice.nearest(points_mm, ring)
                offset, slack = points_mm - self.centre_mm.take(number, axis=0), tolerance_mm
                if lattice.ring > 1 or lattice.angle_deg:
                    axes, slack = self.module_axes[self.module[number]], np.broadcast_to(slack, offset.shape)
                    offset, slack = np.einsum("nij,nj->ni", axes, offset), np.einsum("nij,nj->ni", abs(axes), slack)
                half, nearest = self.size_mm.take(number, axis=0) / 2, abs(offset) - slack
                within = (nearest <= half).T
                inside = self.exists[number] & within[0] & within[1] & within[2]
                if lattice.is_round:
                    inside &= np.hypot(*nearest[:, 1:].clip(0).T) <= half[:, 1]
                x, y, z = (abs(offset) - half).T
                beyond = np.maximum(np.maximum(x, y), z)
                better = inside & (beyond < least)
                found, least = np.where(better, number, found), np.where(better, beyond, least)
        return found

    def hit_points(self, crystal: np.ndarray, z_mm: np.ndarray, xy_mm: np.ndarray | None = None) -> np.ndarray:
        """Where hits are measured to be. Without `xy_mm`, that is at their crystal's centre, but for z."""
        return np.concatenate([self.centre_mm[crystal, :2] if xy_mm is None else xy_mm, z_mm[..., None]], axis=-1)

    def images(self, symmetry: np.ndarray) -> np.ndarray:
        """The crystal that one of `symmetries` carries each crystal to."""
        return self.crystal_at(self.centre_mm @ symmetry.T).astype(np.int32)

    @cached_property
    def symmetries(self) -> np.ndarray:
        """The reflections and turns that carry the crystals onto one another, as matrices, the identity first."""
        if self.lattices[0].hollow_mm:
            return np.array(_SQUARE_SYMMETRIES, np.float32)
        return np.array([matrix for matrix in self._candidates() if self._is_symmetry(matrix)], np.float32)

    def _candidates(self) -> list[np.ndarray]:
        """A symmetry takes the first module's x axis to some module's x or y axis, in either sense."""
        angles = np.concatenate([lattice.angles_rad for lattice in self.lattices])
        targets = (angles[:, None] + np.arange(4) * math.pi / 2).ravel()
        turned, mirrored = turns(angles[0] - targets), turns(-angles[0] - targets) * (1, -1, 1)
        found = [matrix * (1, 1, z) for matrix in (*turned, *mirrored) for z in (1, -1)]
        return list({(matrix.round(6) + 0.0).tobytes(): matrix for matrix in found}.values())

    @cached_property
    def _samples(self) -> np.ndarray:
        """Each module's first two, middle and last crystals, which fix where the others are."""
        parts = []
        for start, lattice in zip(self.starts, self.lattices, strict=False):
            chosen = np.array([0, 1, lattice.per_module // 2, lattice.per_module - 1]) % lattice.per_module
            parts.append((start + lattice.per_module * np.arange(lattice.ring)[:, None] + chosen).ravel())
        return np.concatenate(parts)

    def _is_symmetry(self, matrix: np.ndarray) -> bool:
        """Each sample must land on a crystal of the same shape, in a module of the same kind."""
        places = self.centre_mm[self._samples] @ matrix.T
        images = self.crystal_at(places)
        if (images == NO_CRYSTAL).any() or abs(self.centre_mm[images] - places).max() > SAME_MM:
            return False
        kinds = [(one.material, one.filler, one.is_round, one.per_block, one.per_module) for one in self.lattices]
        kind = np.array([kinds.index(one) for one in kinds])

        def shapes(crystals: np.ndarray) -> np.ndarray:
            axes = self.module_axes[self.module[crystals]]
            sizes = self.size_mm[crystals] + self.measured[crystals] + self.is_round[crystals, None] * (1, 0, 0)
            return np.einsum("nki,nk,nkj->nij", axes, sizes, axes)

        same_shape = abs(matrix @ shapes(self._samples) @ matrix.T - shapes(images)).max() < SAME_MM
        return bool(same_shape and (kind[self.array[images]] == kind[self.array[self._samples]]).all())
