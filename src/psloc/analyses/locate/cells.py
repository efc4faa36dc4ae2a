"""The posterior's 1 mm cells: those in which positrons stop, one class for elsewhere, and an event's region of them."""

import numpy as np

from psloc.analyses.locate.tasks import FURTHEST_MM
from psloc.core.errors import InputError
from psloc.kernels.jit import inline, kernel

# The cells hold this share of the true points. Where that takes too many, they must still hold the second.
MAX_CELLS, SHARE_HELD, LEAST_SHARE_HELD = 4096, 0.998, 0.85
# Probabilities are counted in units of 1/UNIT, because integer sums vectorise. A region takes one float32 step more
# than it is asked for, so that rounding does not leave it short.
UNIT, _FLOAT32_STEP = 1 << 30, 64


def _keys(corners: np.ndarray) -> np.ndarray:
    """One sortable integer for each cell."""
    return (corners[..., 0].astype(np.int64) << 16) + corners[..., 1].astype(np.int64)


def images(corners: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """The cells' lower corners, as each frame sees them."""
    return np.floor(np.einsum("fij,cj->fci", frames[:, :2, :2], corners + 0.5))


def cell_of(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Each point's index in `corners`, which are sorted, or len(corners) for elsewhere."""
    keys = _keys(corners)
    wanted = _keys(np.floor(np.nan_to_num(points, nan=FURTHEST_MM).clip(-FURTHEST_MM, FURTHEST_MM)))
    place = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[place] == wanted, place, len(keys))


def choose_cells(points: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorted corners of the likeliest cells, and for each class its share and its means of x, y, x² and y².

    `points` are true (x, y). Each is counted in every frame, so that the set of cells has the detector's symmetry.
    """
    turned = np.einsum("fij,nj->fni", frames[:, :2, :2], points).reshape(-1, 2)
    corners = images(np.floor(points), frames).reshape(-1, 2)
    _, first, counts = np.unique(_keys(corners), return_index=True, return_counts=True)
    ranked = np.sort(counts)[::-1]
    least = ranked[np.searchsorted(np.cumsum(ranked), SHARE_HELD * len(turned))]
    chosen = counts >= max(least, ranked[MAX_CELLS] + 1 if len(ranked) > MAX_CELLS else 0)
    if counts[chosen].sum() < LEAST_SHARE_HELD * len(turned):
        raise InputError(
            f"the annihilation points spread over more than {MAX_CELLS:,} mm² in x and y, "
            "which is the posterior's limit: use --model cnn"
        )
    cell = cell_of(corners, corners[first[chosen]])
    weight = np.maximum(np.bincount(cell, minlength=chosen.sum() + 1), 1)
    moments = np.column_stack([np.bincount(cell, values, len(weight)) for values in (*turned.T, *turned.T**2)])
    return corners[first[chosen]], weight / weight.sum(), moments / weight[:, None]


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
        # Bisect for the least likely cell that is needed, which spares a sort.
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
    """The fewest of each row's first `cells` columns that hold `share`, how many they are, and what they hold."""
    rows = len(probability)
    inside, (area, held) = np.empty((rows, cells), bool), np.empty((2, rows), np.float32)
    wanted = int(np.ceil(share * UNIT)) + _FLOAT32_STEP
    find_regions(probability, wanted, np.empty(cells, np.int32), inside, area, held)
    return inside, area, held
