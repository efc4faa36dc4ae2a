"""The posterior's cells: those in which positrons stop, one class for elsewhere, and an event's region of them."""

from typing import NamedTuple

import numpy as np

from psloc.analyses.locate.spacing import HALF_SIDE, Spacing, keys_of, prior_area
from psloc.kernels.jit import inline, kernel

# Cells of 1 mm hold this share of the true points. Where that takes too many, they must still hold the second.
MAX_CELLS, SHARE_HELD, LEAST_SHARE_HELD = 4096, 0.998, 0.98
# They are too coarse if the four that meet at a source hold this share.
COARSE_MM2, COARSE_SHARE = 4, 0.8
# The prior is from at most this many images of true points.
MOST_IMAGES = 3_200_000
# Half of a count's excess over its neighbours is believed when it is this many standard deviations.
NOISE_SIGMAS = 3
# Probabilities are counted in units of 1/UNIT, because integer sums vectorise. A region takes one float32 step more
# than it is asked for, so that rounding does not leave it short.
UNIT, _FLOAT32_STEP = 1 << 30, 64


def images(corners: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """The cells' lower corners, as each frame sees them."""
    return np.floor(np.einsum("fij,cj->fci", frames[:, :2, :2], corners + 0.5))


def cell_of(found: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The index of each corner that was `found` in `corners`, which are sorted, or len(corners) for elsewhere."""
    keys, wanted = keys_of(corners), keys_of(found)
    place = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[place] == wanted, place, len(keys))


class Cells(NamedTuple):
    """Sorted corners, and for each class its share and its means of x, y, x² and y² from the spacing's origin.

    Each true point is counted in every frame, so that they have the detector's symmetry.
    """

    spacing: Spacing
    corners: np.ndarray
    share: np.ndarray
    moments: np.ndarray

    @classmethod
    def of_one_mm(cls, truth: np.ndarray, frames: np.ndarray) -> "Cells | None":
        """The likeliest cells of a 1 mm grid, unless that is too fine or too coarse for these points."""
        own = Spacing().corner_of(truth[:, :2])
        if prior_area(own, Spacing(), COARSE_SHARE) <= COARSE_MM2:
            return None
        found = images(own, frames).reshape(-1, 2)
        _, first, counts = np.unique(keys_of(found), return_index=True, return_counts=True)
        ranked = np.sort(counts)[::-1]
        least = ranked[np.searchsorted(np.cumsum(ranked), SHARE_HELD * len(found))]
        chosen = counts >= max(least, ranked[MAX_CELLS] + 1 if len(ranked) > MAX_CELLS else 0)
        if counts[chosen].sum() < LEAST_SHARE_HELD * len(found):
            return None
        corners = found[first[chosen]]
        return cls._counted(Spacing(), corners, cell_of(found, corners), _turned(truth, frames))

    @classmethod
    def scaled(cls, truth: np.ndarray, frames: np.ndarray, source_mm: tuple[float, float, float]) -> "Cells":
        """A whole grid around the source. Each cell gets one more point, at its centre, so that none is ruled out."""
        spacing = Spacing.around(source_mm, truth)
        corners = np.indices((2 * HALF_SIDE,) * 2).reshape(2, -1).T - float(HALF_SIDE)
        frames = np.random.default_rng(0).permutation(frames)[: MOST_IMAGES // len(truth)]
        points = np.concatenate([_turned(truth - spacing.origin_mm, frames), spacing.offset_mm(corners + 0.5)])
        cells = cls._counted(spacing, corners, cell_of(spacing.corner_of(points), corners), points)
        counts = np.append(
            _denoised(cells.share[:-1].reshape(2 * HALF_SIDE, -1) * len(points)), cells.share[-1] * len(points)
        )
        return cells._replace(share=counts / counts.sum())

    @classmethod
    def _counted(cls, spacing: Spacing, corners: np.ndarray, cell: np.ndarray, points: np.ndarray) -> "Cells":
        weight = np.maximum(np.bincount(cell, minlength=len(corners) + 1), 1)
        moments = np.column_stack([np.bincount(cell, values, len(weight)) for values in (*points.T, *points.T**2)])
        return cls(spacing, corners, weight / weight.sum(), moments / weight[:, None])


def _denoised(counts: np.ndarray) -> np.ndarray:
    """Each count moves to the mean of its 3 × 3 neighbours, unless it differs from that by much more than by chance."""
    local = np.lib.stride_tricks.sliding_window_view(np.pad(counts, 1, "edge"), (3, 3)).mean(axis=(2, 3))
    excess = counts - local
    return local + excess**3 / (excess**2 + NOISE_SIGMAS**2 * local)


def _turned(points: np.ndarray, frames: np.ndarray) -> np.ndarray:
    return np.einsum("fij,nj->fni", frames[:, :2, :2], points[:, :2]).reshape(-1, 2)


@inline
def _held_above(counts: np.ndarray, ranks: np.ndarray, level: int) -> int:
    held = np.int32(0)
    for cell in range(len(counts)):
        held = np.int32(held + (counts[cell] & -np.int32(ranks[cell] > np.int32(level))))
    return held  # type: ignore[return-value]


@kernel
def find_regions(
    probability: np.ndarray, rank: np.ndarray, wanted: int, counts: np.ndarray, inside: np.ndarray, held: np.ndarray
) -> None:
    """For each row, mark the cells of highest rank until they hold `wanted`/UNIT. `counts` is space for one row."""
    for row in range(len(probability)):
        high, ranks = np.int32(0), rank[row]
        for cell in range(len(counts)):
            counts[cell] = np.int32(probability[row, cell] * np.float32(UNIT))
            high = max(high, ranks[cell])
        # Bisect for the lowest rank that is needed, which spares a sort.
        low, level = 0, int(high)
        while low < level:
            middle = (low + level) // 2
            enough = _held_above(counts, ranks, middle) >= wanted
            low, level = (middle + 1, level) if enough else (low, middle)
        total = _held_above(counts, ranks, level)
        for cell in range(len(counts)):
            inside[row, cell] = ranks[cell] > level
        for cell in range(len(counts) if level else 0):
            if ranks[cell] == level and total < wanted:
                inside[row, cell] = True
                total += counts[cell]
        held[row] = total / UNIT


def regions(
    probability: np.ndarray, cells: int, share: float, area_mm2: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The densest of each row's first `cells` columns that hold `share`, their area, and what they hold.

    Without `area_mm2`, each cell has 1 mm².
    """
    rows, density = len(probability), probability if area_mm2 is None else probability[:, :cells] / area_mm2
    inside, held = np.empty((rows, cells), bool), np.empty(rows, np.float32)
    wanted = int(np.ceil(share * UNIT)) + _FLOAT32_STEP
    # Positive floats rank as their bits do.
    find_regions(probability, density.view(np.int32), wanted, np.empty(cells, np.int32), inside, held)
    area = inside.sum(axis=1, dtype=np.int16) if area_mm2 is None else inside @ area_mm2
    return inside, area.astype(np.float32), held
