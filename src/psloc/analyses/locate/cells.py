"""The 1 mm cells over which the posterior is given: those in which positrons stop, and one class for elsewhere."""

import numpy as np

from psloc.core.errors import InputError

# The stored array of the cells' lower corners.
CORNERS = "network.corners"
# The cells hold this share of the true points. Where that takes too many, they must still hold the second.
MAX_CELLS, SHARE_HELD, LEAST_SHARE_HELD = 4096, 0.998, 0.85
# A cell's key has 16 bits for y, so no cell lies further than this from the axis.
FURTHEST_MM = 30_000.0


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
