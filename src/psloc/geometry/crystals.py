"""The table of crystals, which everything outside the engines asks about a detector's geometry."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from psloc.geometry.lattice import NO_CRYSTAL, Lattice, Triple, turns
from psloc.geometry.symmetry import SAME_MM, module_symmetries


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
        tolerance_mm = np.broadcast_to(tolerance_mm, points_mm.shape)
        margin = 2 * np.nanmax(tolerance_mm, initial=0) + SAME_MM
        radius, z = np.hypot(points_mm[:, 0], points_mm[:, 1]), points_mm[:, 2].copy()
        for start, lattice in zip(self.starts, self.lattices, strict=False):
            inner, outer = lattice.radii_mm
            near = np.flatnonzero(abs(z - lattice.centre_mm[2]) < lattice.half_size_mm[2] + margin)
            near = near[(radius[near] > inner - margin) & (radius[near] < outer + margin)]
            points, tolerance = points_mm[near], tolerance_mm[near]
            for ring in lattice.rings() if len(near) else ():
                number = start + lattice.nearest(points, ring)
                beyond = self._beyond_mm(lattice, number, points, tolerance)
                better = beyond < least[near]
                found[near[better]], least[near[better]] = number[better], beyond[better]
        return found

    def _beyond_mm(self, lattice: Lattice, crystal: np.ndarray, points: np.ndarray, slack: np.ndarray) -> np.ndarray:
        """How far each point lies outside its crystal, or infinity if that is over the slack."""
        offset = points - self.centre_mm.take(crystal, axis=0)
        if lattice.ring > 1 or lattice.angle_deg:
            axes = self.module_axes[self.module[crystal]]
            offset, slack = np.einsum("nij,nj->ni", axes, offset), np.einsum("nij,nj->ni", abs(axes), slack)
        half, nearest = self.size_mm.take(crystal, axis=0) / 2, abs(offset) - slack
        within = (nearest <= half).T
        inside = self.exists[crystal] & within[0] & within[1] & within[2]
        if lattice.is_round:
            inside &= np.hypot(*nearest[:, 1:].clip(0).T) <= half[:, 1]
        x, y, z = (abs(offset) - half).T
        return np.where(inside, np.maximum(np.maximum(x, y), z), np.inf)

    def hit_points(self, crystal: np.ndarray, z_mm: np.ndarray, xy_mm: np.ndarray | None = None) -> np.ndarray:
        """Where hits are measured to be. Without `xy_mm`, that is at their crystal's centre, but for z."""
        return np.concatenate([self.centre_mm[crystal, :2] if xy_mm is None else xy_mm, z_mm[..., None]], axis=-1)

    def images(self, symmetry: np.ndarray) -> np.ndarray:
        """The crystal that one of `symmetries` carries each crystal to."""
        return self.crystal_at(self.centre_mm @ symmetry.T).astype(np.int32)

    @cached_property
    def symmetries(self) -> np.ndarray:
        """The reflections and turns that carry the crystals onto one another, as matrices, the identity first."""
        return module_symmetries(self.lattices, [lattice.measured for lattice in self.lattices]).astype(np.float32)
