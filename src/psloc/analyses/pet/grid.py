"""The grid of voxels, and Gaussian smoothing on it."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from psloc.core.errors import InputError
from psloc.data.nifti import Volume
from psloc.setup.detector import Detector

MAX_VOXELS = 8_000_000
# From a pair of values, across and along z, to x, y and z.
BY_AXIS = [0, 0, 1]
# A default voxel samples the pitch and the z resolution so finely, unless the cavity would then need more voxels than
# these on each side of its centre.
_VOXELS_IN_PITCH, _VOXELS_IN_Z_SIGMA, _MOST_ACROSS, _MOST_ALONG = 7.5, 5, 48, 96
# A default voxel's sides are rounded to this step, and the grid has at least this margin around the cavity.
_STEP_MM, _MARGIN_VOXELS = 0.25, 0.1
# Blurs across and along z, in units of the PSF's σ. They leave a map in x and y, a profile along z, and a gentle
# variation in all three.
TRANSAXIAL, AXIAL, GENTLE = (0.3, 6.0), (10.0, 0.15), (2.0, 0.4)
# Added to the denominator of a ratio, as a share of its maximum, so that the ratio goes to 0 outside the body.
_DAMPING = 0.002


class Grid(NamedTuple):
    """Centred on the origin, with arrays indexed by x, y and z."""

    shape: tuple[int, ...]
    voxel_mm: tuple[float, ...]

    @classmethod
    def of(cls, detector: Detector, voxel_mm: float | Sequence[float] | None = None) -> "Grid":
        """The cavity and its walls, on which positrons that leave a body annihilate. One number makes cubic voxels."""
        half = detector.geometry.cavity_half_size_mm
        across = max(detector.geometry.pitch_mm / _VOXELS_IN_PITCH, half[0] / _MOST_ACROSS)
        if voxel_mm is None:
            along = max(across, detector.readout.z_sigma_mm / _VOXELS_IN_Z_SIGMA, half[2] / _MOST_ALONG)
            voxel_mm = [_STEP_MM * max(round(mm / _STEP_MM), 1) for mm in (across, across, along)]
        sides: list[Any] = list(voxel_mm) if np.iterable(voxel_mm) else [voxel_mm] * 3
        in_range = all(isinstance(mm, Real) and 0.01 <= float(mm) <= half[0] / 2 for mm in sides)
        if len(sides) != 3 or not in_range or sides[0] != sides[1]:
            raise InputError(f"a voxel needs three sides from 0.01 to {half[0] / 2:g} mm, with x and y the same")
        shape = tuple(2 * math.ceil(reach / mm + _MARGIN_VOXELS) for reach, mm in zip(half, sides, strict=True))
        if (count := math.prod(shape)) > MAX_VOXELS:
            raise InputError(f"that makes {count:,} voxels, and {MAX_VOXELS:,} are the most: use larger ones")
        return cls(shape, tuple(map(float, sides)))

    def axes(self) -> list[np.ndarray]:
        """The voxels' centres along each axis."""
        return [mm * (np.arange(n) + 0.5 - n / 2) for n, mm in zip(self.shape, self.voxel_mm, strict=True)]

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
        blocks = [size for n, m in zip(self.shape, finer.shape, strict=True) for size in (n, m // n)]
        return finer.reshape(blocks).mean(axis=(1, 3, 5))

    def spread(self, coarser: np.ndarray) -> np.ndarray:
        """An image of a coarser grid, on this one."""
        return np.kron(coarser, np.ones(np.floor_divide(self.shape, coarser.shape), coarser.dtype))

    def blurs(self, sigma_mm: Sequence[float] | np.ndarray, border: int = 0) -> list[np.ndarray]:
        """For each axis, the matrix of a Gaussian blur onto this grid with `border` more voxels on each side."""
        matrices = []
        for count, mm, sigma in zip(self.shape, self.voxel_mm, (sigma_mm[axis] for axis in BY_AXIS), strict=True):
            sigma_voxels = max(sigma / mm, 0.1)
            weights = np.exp(-0.5 * (np.arange(-count - border, count + border + 1) / sigma_voxels) ** 2)
            weights = np.where(weights > 1e-7, weights / weights.sum(), 0)
            distances = np.arange(count + 2 * border)[:, None] - np.arange(count)
            matrices.append(weights[distances + count].astype(np.float32))
        return matrices

    def blurred(self, image: np.ndarray, sigma_mm: Sequence[float] | np.ndarray, keep_sum: bool = False) -> np.ndarray:
        """By a Gaussian with one σ across and one along z. With `keep_sum`, nothing is lost over the grid's edge."""
        matrices = self.blurs(sigma_mm)
        return transformed(image, [matrix / matrix.sum(axis=0) for matrix in matrices] if keep_sum else matrices)


def transformed(image: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """With a matrix applied along each axis."""
    x, y, z = matrices
    return y @ (x @ (image @ z.T).swapaxes(0, 1)).swapaxes(0, 1)


class SmoothMaps:
    """Ratios of images that can follow a body's outline, and are too smooth to follow noise."""

    def __init__(self, grid: Grid, sigma_mm: np.ndarray) -> None:
        self.blurs = {kind: grid.blurs(sigma_mm * kind) for kind in (TRANSAXIAL, AXIAL, GENTLE)}

    def ratio(self, kind: tuple[float, float], excess: np.ndarray, expected: np.ndarray) -> np.ndarray:
        excess, expected = (transformed(image.astype(np.float32), self.blurs[kind]) for image in (excess, expected))
        return excess / (expected + _DAMPING * expected.max() + 1e-30)

    def factor(
        self, observed: np.ndarray, expected: np.ndarray, kinds: Sequence[tuple[float, float]], rounds: int = 3
    ) -> np.ndarray:
        """The product of such maps that brings `expected` nearest to `observed`, by iterative proportional fitting."""
        factor = np.full(expected.shape, observed.sum() / expected.sum(), np.float32)
        for kind in list(kinds) * rounds:
            factor *= (1 + self.ratio(kind, observed - expected * factor, expected * factor)).clip(1e-3)
        return factor
