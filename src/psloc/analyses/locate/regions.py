"""The fewest cells that hold a given probability, found without sorting."""

import numpy as np

from psloc.kernels.jit import inline, kernel

# Probabilities are counted in units of 1/UNIT, because integer sums vectorise.
UNIT = 1 << 30


@inline
def _held_above(counts: np.ndarray, level: int) -> int:
    held = np.int32(0)
    for cell in range(len(counts)):
        held = np.int32(held + (counts[cell] if counts[cell] > np.int32(level) else np.int32(0)))
    return held  # type: ignore[return-value]


@kernel
def find_regions(
    probability: np.ndarray, wanted: int, counts: np.ndarray, inside: np.ndarray, area: np.ndarray, held: np.ndarray
) -> None:
    """For each row, mark the likeliest cells until they hold `wanted`/UNIT. `counts` is space for one row of cells."""
    for row in range(len(probability)):
        high = np.int32(0)
        for cell in range(len(counts)):
            counts[cell] = np.int32(probability[row, cell] * np.float32(UNIT))
            high = max(high, counts[cell])
        # Bisect for the least likely cell that is needed.
        low, level = 0, int(high)
        while low < level:
            middle = (low + level) // 2
            enough = _held_above(counts, middle) >= wanted
            low, level = (middle + 1, level) if enough else (low, middle)
        total, size = _held_above(counts, level), 0
        for cell in range(len(counts)):
            inside[row, cell] = counts[cell] > level
            size += counts[cell] > level
        for cell in range(len(counts) if level else 0):
            if counts[cell] == level and total < wanted:
                inside[row, cell] = True
                total, size = total + level, size + 1
        area[row], held[row] = size, total / UNIT


def regions(probability: np.ndarray, cells: int, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which of the first `cells` columns are in each row's region, how many they are, and what they hold."""
    rows = len(probability)
    inside, (area, held) = np.empty((rows, cells), bool), np.empty((2, rows), np.float32)
    find_regions(probability, int(np.ceil(share * UNIT)) + 64, np.empty(cells, np.int32), inside, area, held)
    return inside, area, held
