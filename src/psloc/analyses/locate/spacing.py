"""The grid that the posterior's cells lie on, which follows where positrons stop."""

from typing import NamedTuple

import numpy as np

# A scaled grid has this many cells on each side of the source. They reach the second of these quantiles of the
# positrons' distance from it, and begin to grow at the first.
HALF_SIDE, QUANTILES = 24, (0.25, 0.998)
FINEST_MM = 1e-3
# A cell's key has 16 bits for y, so no cell lies more than this many from the origin.
FURTHEST = 30_000.0


class Spacing(NamedTuple):
    """Along x and along y, edge i lies cell_mm · sinh(growth · i) / growth from the origin. The default is a 1 mm grid.

    With growth, one grid resolves both a cloud in a source's holder and the positrons that escape it.
    """

    cell_mm: float = 1.0
    growth: float = 0.0
    x_mm: float = 0.0
    y_mm: float = 0.0
    z_mm: float = 0.0

    @classmethod
    def around(cls, source_mm: tuple[float, float, float], truth: np.ndarray) -> "Spacing":
        distance = abs(truth[:, :2] - source_mm[:2]).max(axis=1)
        core, reach = np.quantile(distance, QUANTILES).clip(HALF_SIDE * FINEST_MM).tolist()
        growth = float(np.arcsinh(reach / core)) / HALF_SIDE
        return cls(core * growth, growth, *source_mm)

    @property
    def origin_mm(self) -> np.ndarray:
        return np.array(self[2:], np.float32)

    def offset_mm(self, edge: np.ndarray) -> np.ndarray:
        """From the origin."""
        return self.cell_mm * (np.sinh(self.growth * edge) / self.growth if self.growth else edge)

    def edges_mm(self, edge: np.ndarray, axis: int) -> np.ndarray:
        """In the detector's frame."""
        return self.offset_mm(edge) + self[2 + axis] if self.growth else edge

    def corner_of(self, offset_mm: np.ndarray) -> np.ndarray:
        """The numbers of the edges below each offset from the origin. An unknown one lies far away."""
        cells = offset_mm / self.cell_mm
        cells = np.arcsinh(self.growth * cells) / self.growth if self.growth else cells
        return np.floor(np.nan_to_num(cells, nan=FURTHEST).clip(-FURTHEST, FURTHEST))

    def sides_mm(self, corners: np.ndarray) -> np.ndarray:
        return self.offset_mm(corners + 1.0) - self.offset_mm(corners)


def keys_of(corners: np.ndarray) -> np.ndarray:
    """One sortable integer for each cell."""
    return (corners[..., 0].astype(np.int64) << 16) + corners[..., 1].astype(np.int64)


def prior_area(corners: np.ndarray, spacing: Spacing, share: float) -> float:
    """The least area of whole cells that holds `share` of the points whose cells have these corners."""
    _, first, counts = np.unique(keys_of(corners), return_index=True, return_counts=True)
    area = spacing.sides_mm(corners[first]).prod(axis=1)
    order = np.argsort(-counts / area)
    return float(area[order[: np.searchsorted(np.cumsum(counts[order]), share * len(corners)) + 1]].sum())
