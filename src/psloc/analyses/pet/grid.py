"""The voxels that an image stands on."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from psloc.core.errors import InputError
from psloc.data.nifti import Volume
from psloc.setup.detector import Detector

MAX_VOXELS = 8_000_000


class Grid(NamedTuple):
    """Centred on the origin, with arrays indexed by x, y and z."""

    shape: tuple[int, ...]
    voxel_mm: tuple[float, ...]

    @classmethod
    def of(cls, detector: Detector, voxel_mm: float | Sequence[float] | None = None) -> "Grid":
        """The whole cavity, and its walls, on which the positrons that leave a body annihilate.

        By default a voxel is about a seventh of a bar across, and a fifth of the z resolution along the axis.
        One number makes it a cube.
        """
        half = detector.geometry.cavity_half_size_mm
        across = max(detector.geometry.pitch_mm / 7.5, half[0] / 48)
        if voxel_mm is None:
            along = max(across, detector.readout.z_sigma_mm / 5, half[2] / 96)
            voxel_mm = [max(round(4 * mm) / 4, 0.25) for mm in (across, across, along)]
        sides: list[Any] = list(voxel_mm) if np.iterable(voxel_mm) else [voxel_mm] * 3
        in_range = all(isinstance(mm, Real) and 0.01 <= float(mm) <= half[0] / 2 for mm in sides)
        if len(sides) != 3 or not in_range or sides[0] != sides[1]:
            raise InputError(f"a voxel needs three sides from 0.01 to {half[0] / 2:g} mm, with x and y the same")
        shape = tuple(2 * math.ceil(reach / mm + 0.1) for reach, mm in zip(half, sides, strict=True))
        if math.prod(shape) > MAX_VOXELS:
            raise InputError(
                f"that makes {math.prod(shape):,} voxels, and {MAX_VOXELS:,} are the most: use larger ones"
            )
        return cls(shape, tuple(map(float, sides)))

    def axes(self) -> list[np.ndarray]:
        """The voxels' centres along each axis."""
        return [mm * (np.arange(n) + 0.5 - n / 2) for n, mm in zip(*self, strict=True)]

    @property
    def voxel_ml(self) -> float:
        return math.prod(self.voxel_mm) / 1000

    def volume(self, values: np.ndarray) -> Volume:
        affine = np.diag([*self.voxel_mm, 1.0])
        affine[:3, 3] = [axis[0] for axis in self.axes()]
        return Volume(values, affine)

    def share_within(self, half_mm: Sequence[float]) -> np.ndarray:
        """How much of each voxel lies in a centred box."""
        x, y, z = (
            ((half - abs(axis)) / mm + 0.5).clip(0, 1)
            for half, axis, mm in zip(half_mm, self.axes(), self.voxel_mm, strict=True)
        )
        return (x[:, None, None] * y[:, None] * z).astype(np.float32)

    def finer(self, times: int) -> "Grid":
        return Grid(tuple(n * times for n in self.shape), tuple(mm / times for mm in self.voxel_mm))

    def mean_of(self, finer: np.ndarray) -> np.ndarray:
        """An image of a finer grid, on this one."""
        return finer.reshape([size for n, m in zip(self.shape, finer.shape, strict=True) for size in (n, m // n)]).mean(
            axis=(1, 3, 5)
        )

    def spread(self, coarser: np.ndarray) -> np.ndarray:
        """An image of a coarser grid, on this one."""
        return np.kron(coarser, np.ones(np.floor_divide(self.shape, coarser.shape), coarser.dtype))

    def blurs(self, sigma_mm: Sequence[float] | np.ndarray, border: int = 0) -> list[np.ndarray]:
        """For each axis, the matrix of a Gaussian blur onto this grid with `border` more voxels on each side."""
        matrices = []
        for count, mm, sigma in zip(*self, (sigma_mm[0], sigma_mm[0], sigma_mm[1]), strict=True):
            spread = max(sigma / mm, 0.1)
            weights = np.exp(-0.5 * (np.arange(-count - border, count + border + 1) / spread) ** 2)
            weights = np.where(weights > 1e-7, weights / weights.sum(), 0)
            matrices.append(
                weights[np.arange(count + 2 * border)[:, None] - np.arange(count) + count].astype(np.float32)
            )
        return matrices

    def blurred(self, image: np.ndarray, sigma_mm: Sequence[float] | np.ndarray, keep_sum: bool = False) -> np.ndarray:
        """By a Gaussian with one σ across and one along z. With `keep_sum`, nothing is lost over the grid's edge."""
        return transformed(
            image, [matrix / matrix.sum(axis=0) if keep_sum else matrix for matrix in self.blurs(sigma_mm)]
        )


def transformed(image: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """With a matrix applied along each axis."""
    x, y, z = matrices
    return y @ (x @ (image @ z.T).swapaxes(0, 1)).swapaxes(0, 1)
