"""Fields that can follow a body's outline, and are too smooth to follow noise."""

import numpy as np

from psloc.analyses.pet.grid import Grid, transformed

# Three blurs, across and along z, in units of a line's own σ: one leaves a map of x and y, one a profile along z, and
# one a gentle variation in all three.
WIDTHS = ((0.3, 6.0), (10.0, 0.15), (2.0, 0.4))


class SmoothMaps:
    def __init__(self, grid: Grid, sigma_mm: np.ndarray) -> None:
        self.blurs = [grid.blurs(sigma_mm * widths) for widths in WIDTHS]

    def ratio(self, kind: int, excess: np.ndarray, due: np.ndarray) -> np.ndarray:
        """One map of excess/due, which is 0 far from anything that is due."""
        excess, near = (transformed(image.astype(np.float32), self.blurs[kind]) for image in (excess, due))
        return excess / (near + 0.002 * near.max() + 1e-30)

    def factor(self, got: np.ndarray, due: np.ndarray, rounds: int, kinds: int = len(WIDTHS)) -> np.ndarray:
        """The product of the first `kinds` of such maps that brings `due` nearest to `got`."""
        factor = np.full(due.shape, got.sum() / due.sum(), np.float32)
        for kind in list(range(kinds)) * rounds:
            factor *= (1 + self.ratio(kind, got - due * factor, due * factor)).clip(1e-3)
        return factor
