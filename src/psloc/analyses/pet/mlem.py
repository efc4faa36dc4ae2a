"""List-mode MLEM with ordered subsets. Each class of lines sees the image through its own blur."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor

import numpy as np

from psloc.analyses.pet import projector
from psloc.analyses.pet.grid import Grid, transformed
from psloc.analyses.pet.resolution import Resolution

# By default a subset has at least this many lines, and there are at most so many subsets.
LEAST_LINES, MOST_SUBSETS = 20_000, 32
# A sum in float32 takes no more lines than this, or it would lose their last digits.
_SUMMED_LINES = 1 << 20

# For each class, rows of two ends in the projector's units.
ByClass = Sequence[np.ndarray]


def count_of(lines: ByClass) -> int:
    return sum(map(len, lines))


def usual_subsets(lines: ByClass) -> int:
    return int(np.clip(count_of(lines) // LEAST_LINES, 1, MOST_SUBSETS))


class System:
    """The chance of a line, given an annihilation in a voxel, up to a factor for each line."""

    def __init__(self, grid: Grid, resolution: Resolution, unit_mm: float, pool: Executor) -> None:
        self.grid, self.resolution, self.pool = grid, resolution, pool
        self.frame = projector.Frame.of(grid, unit_mm)
        # Interpolation blurs a little by itself.
        own = np.square(grid.voxel_mm[1:]) / 6
        *self.cores, self.halo = (
            grid.blurs(np.sqrt((sigma**2 - own).clip(0)), border=1)
            for sigma in (*resolution.core_mm, resolution.halo_mm)
        )

    def _seen(self, number: int, image: np.ndarray, halo: np.ndarray) -> np.ndarray:
        wide = np.float32(self.resolution.halo_share[number])
        return ((1 - wide) * transformed(image, self.cores[number]) + wide * halo).ravel()

    def integrals(self, image: np.ndarray, lines: ByClass) -> np.ndarray:
        """Of `image` along each line, class after class."""
        image = image.astype(np.float32)
        halo = transformed(image, self.halo)

        def of_class(number: int) -> np.ndarray:
            found = np.empty(len(lines[number]), np.float32)
            projector.forward(self.frame, lines[number], self._seen(number, image, halo), found)
            return found

        return np.concatenate(list(self.pool.map(of_class, range(len(lines)))))

    def ratio(self, image: np.ndarray, lines: ByClass, subset: int = 0, subsets: int = 1) -> np.ndarray:
        """Σ aᵢ/(aᵢ·image) over a subset, scaled up to all the lines. It equals the sensitivity once they agree."""
        image = image.astype(np.float32)
        halo, length = transformed(image, self.halo), _SUMMED_LINES * subsets

        def of_stretch(task: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, int]:
            number, start = task
            back, wide = np.zeros(halo.shape, np.float32), self.resolution.halo_share[number]
            seen, stretch = self._seen(number, image, halo), lines[number][start : start + length]
            count = projector.backward_of_reciprocals(self.frame, stretch, subset, subsets, seen, back.ravel())
            narrow = transformed(back, [matrix.T for matrix in self.cores[number]])
            return np.float32(1 - wide) * narrow, np.float32(wide) * back, count

        tasks = [(number, start) for number, own in enumerate(lines) for start in range(0, len(own), length)]
        narrow, wide, count = np.zeros_like(image), np.zeros_like(halo), 0
        for more_narrow, more_wide, more in self.pool.map(of_stretch, tasks):
            narrow, wide, count = narrow + more_narrow, wide + more_wide, count + more
        return (narrow + transformed(wide, [matrix.T for matrix in self.halo])) * (count_of(lines) / max(count, 1))


def iterates(
    system: System, lines: ByClass, sensitivity: np.ndarray, start: np.ndarray, subsets: int
) -> Iterator[np.ndarray]:
    """The image after each update, in decays per voxel."""
    image = start * (count_of(lines) / float((start * sensitivity).sum()))
    for subset in itertools.cycle(range(subsets)):
        image = image * system.ratio(image, lines, subset, subsets) / sensitivity
        # A floor keeps a voxel able to grow again, and the arithmetic clear of denormal numbers.
        image = np.maximum(image, 1e-7 * image.mean())
        yield image


def reconstruct(
    system: System,
    lines: ByClass,
    sensitivity: np.ndarray,
    start: np.ndarray,
    updates: int,
    subsets: int,
    averaged: int | None = None,
    watch: Callable[[int, np.ndarray], None] = lambda *_: None,
) -> np.ndarray:
    """The mean of the last `averaged` images: by default a pass through the subsets, in which every line counts
    alike.
    """
    total, averaged = np.zeros(start.shape), min(averaged or subsets, updates)
    for done, image in enumerate(itertools.islice(iterates(system, lines, sensitivity, start, subsets), updates), 1):
        if done > updates - averaged:
            total += image
        watch(done, image)
    return (total / averaged).astype(np.float32)
