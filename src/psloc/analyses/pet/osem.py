"""The system matrix, and list-mode expectation maximisation with ordered subsets (OSEM)."""

from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np

from psloc.analyses.pet import projector
from psloc.analyses.pet.grid import Grid, transformed
from psloc.analyses.pet.lines import ByClass, Psf, count_of

# A sum in float32 takes no more lines than this, or it would lose their last digits.
_SUMMED_LINES = 1 << 20
# As a share of the image's mean. It keeps a voxel able to grow again, and the arithmetic clear of denormal numbers.
_FLOOR = 1e-7


class SystemMatrix:
    """The chance of a line of response, given an annihilation in a voxel, up to a factor for each line.

    It is never stored: the image is blurred by each class's PSF, and then projected along that class's lines.
    """

    def __init__(self, grid: Grid, psf: Psf, unit_mm: float, pool: Executor) -> None:
        self.grid, self.psf, self.pool = grid, psf, pool
        self.raster = projector.Raster.of(grid, unit_mm)
        # The projector's linear interpolation already blurs by this variance.
        interpolation = np.square(grid.voxel_mm[1:]) / 6
        *self.cores, self.halo = (
            grid.blurs(np.sqrt((sigma**2 - interpolation).clip(0)), border=1) for sigma in (*psf.core_mm, psf.halo_mm)
        )

    def _blurred(self, number: int, image: np.ndarray, halo: np.ndarray) -> np.ndarray:
        share = np.float32(self.psf.halo_share[number])
        return ((1 - share) * transformed(image, self.cores[number]) + share * halo).ravel()

    def forward(self, image: np.ndarray, lines: ByClass) -> np.ndarray:
        """The projection of `image` along each line, class after class."""
        image = image.astype(np.float32)
        halo = transformed(image, self.halo)

        def of_class(number: int) -> np.ndarray:
            found = np.empty(len(lines[number]), np.float32)
            projector.forward(self.raster, lines[number], self._blurred(number, image, halo), found)
            return found

        return np.concatenate(list(self.pool.map(of_class, range(len(lines)))))

    def back_ratio(self, image: np.ndarray, lines: ByClass, subset: int = 0, subsets: int = 1) -> np.ndarray:
        """The back projection of 1/`forward` over a subset, scaled up to all the lines.

        It equals the sensitivity image once `image` agrees with the lines.
        """
        image = image.astype(np.float32)
        halo, length = transformed(image, self.halo), _SUMMED_LINES * subsets

        def of_stretch(task: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, int]:
            number, start = task
            back, share = np.zeros(halo.shape, np.float32), self.psf.halo_share[number]
            blurred, stretch = self._blurred(number, image, halo), lines[number][start : start + length]
            count = projector.backward_of_reciprocals(self.raster, stretch, subset, subsets, blurred, back.ravel())
            narrow = transformed(back, [matrix.T for matrix in self.cores[number]])
            return np.float32(1 - share) * narrow, np.float32(share) * back, count

        tasks = [(number, start) for number, own in enumerate(lines) for start in range(0, len(own), length)]
        narrow, wide, count = np.zeros_like(image), np.zeros_like(halo), 0
        for more_narrow, more_wide, more in self.pool.map(of_stretch, tasks):
            narrow, wide, count = narrow + more_narrow, wide + more_wide, count + more
        return (narrow + transformed(wide, [matrix.T for matrix in self.halo])) * (count_of(lines) / max(count, 1))


def osem(
    matrix: SystemMatrix,
    lines: ByClass,
    sensitivity: np.ndarray,
    start: np.ndarray,
    updates: int,
    subsets: int,
    averaged: int,
    watch: Callable[[int, np.ndarray], None] = lambda *_: None,
) -> np.ndarray:
    """The mean of the last `averaged` updates' images, in decays per voxel."""
    image, total = start * (count_of(lines) / float((start * sensitivity).sum())), np.zeros(start.shape)
    for update in range(updates):
        image = image * matrix.back_ratio(image, lines, update % subsets, subsets) / sensitivity
        image = np.maximum(image, _FLOOR * image.mean())
        if update >= updates - averaged:
            total += image
        watch(update + 1, image)
    return (total / averaged).astype(np.float32)
