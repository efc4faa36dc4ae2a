"""Where each crystal is. A crystal's number is iy × count + ix, and a cap on the −z side adds count²."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np


@dataclass(frozen=True)
class Layout:
    """Arrays over all 2 × count² crystal numbers. A number that no crystal has is False in `exists`."""

    count: int
    exists: np.ndarray
    is_cap: np.ndarray
    centre_mm: np.ndarray
    length_mm: np.ndarray

    def has(self, crystal: int) -> bool:
        return 0 <= crystal < len(self.exists) and bool(self.exists[crystal])


@lru_cache(maxsize=32)
def layout_of(count: int, bore: int, pitch_mm: float, length_mm: float, cap_length_mm: float) -> Layout:
    lower, iy, ix = np.unravel_index(np.arange(2 * count**2), (2, count, count))
    x, y = ix - (count - 1) / 2, iy - (count - 1) / 2
    in_bore = np.maximum(abs(x), abs(y)) < bore / 2
    is_cap = in_bore & (cap_length_mm > 0)
    z = is_cap * (1 - 2 * lower) * (length_mm - cap_length_mm) / 2
    return Layout(
        count=count,
        exists=is_cap | (~in_bore & (lower == 0)),
        is_cap=is_cap,
        centre_mm=np.column_stack([x * pitch_mm, y * pitch_mm, z]),
        length_mm=np.where(is_cap, cap_length_mm, length_mm).astype(float),
    )
