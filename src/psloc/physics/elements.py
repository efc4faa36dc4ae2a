"""The evaluated per-element tables. Element Z is at index Z − 1; `data/README.md` credits the sources."""

from functools import cache
from importlib.resources import files

import numpy as np


@cache
def element_table(name: str) -> np.ndarray:
    """One of the arrays that `tools/make_element_tables.py` writes."""
    with (files("psloc.physics") / "data" / "elements.npz").open("rb") as file, np.load(file) as tables:
        return tables[name]


def interpolate_rows(x: np.ndarray, grid: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Interpolate between `rows`, which stand at `grid`, linearly in log x. The ends are held."""
    place = np.interp(np.log(x), np.log(grid), np.arange(len(grid)))
    below = np.minimum(place.astype(int), len(grid) - 2)
    weight = (place - below)[:, None]
    return (1 - weight) * rows[below] + weight * rows[below + 1]
