"""A square array of bars along z, with caps that close its bore.

A crystal's number is iy × count + ix, and a cap on the −z side adds count².
"""

import itertools
from dataclasses import dataclass

import numpy as np

from psloc.geometry.crystals import NO_CRYSTAL, CrystalTable
from psloc.physics.materials import Material

# A square prism's 16: x and y may swap, and each axis may change its sign.
_SYMMETRIES = np.array(
    [np.diag(signs)[axes] for axes in ([0, 1, 2], [1, 0, 2]) for signs in itertools.product((1, -1), repeat=3)],
    np.float32,
)


@dataclass(frozen=True, eq=False, repr=False)
class SquareArray(CrystalTable):
    count: int

    @classmethod
    def of(
        cls, material: Material, count: int, bore: int, width_mm: float, wrap_mm: float, length_mm: float, cap_mm: float
    ) -> "SquareArray":
        number, pitch_mm = np.arange(2 * count**2), width_mm + 2 * wrap_mm
        is_lower, iy, ix = np.unravel_index(number, (2, count, count))
        x, y = ix - (count - 1) / 2, iy - (count - 1) / 2
        in_bore = np.maximum(abs(x), abs(y)) < bore / 2
        is_cap = in_bore & (cap_mm > 0)
        z = is_cap * (1 - 2 * is_lower) * (length_mm - cap_mm) / 2
        half, half_bore = count * pitch_mm / 2, bore * pitch_mm / 2
        return cls(
            exists=is_cap | (~in_bore & (is_lower == 0)),
            centre_mm=np.column_stack([x * pitch_mm, y * pitch_mm, z]),
            axes=np.broadcast_to(np.eye(3), (len(number), 3, 3)),
            size_mm=np.where(is_cap[:, None], [width_mm, width_mm, cap_mm], [width_mm, width_mm, length_mm]),
            material=np.zeros(len(number), np.uint8),
            sensors=np.where(is_cap, 1, 2),
            pixel=(number % count**2).astype(np.int32),
            materials=(material,),
            symmetries=_SYMMETRIES,
            pitch_mm=pitch_mm,
            half_size_mm=(half, half, length_mm / 2),
            cavity_half_size_mm=(half_bore, half_bore, length_mm / 2 - cap_mm if bore else 0.0),
            count=count,
        )

    def crystal_at(self, points_mm: np.ndarray, tolerance_mm: np.ndarray | float = 0.0) -> np.ndarray:
        x, y, z = points_mm.T
        ix, iy = (np.floor(v / self.pitch_mm + self.count / 2).clip(0, self.count - 1).astype(int) for v in (x, y))
        number = iy * self.count + ix
        number += (self.one_sensor[number] & (z < 0)) * self.count**2
        centre, size = self.centre_mm.take(number, axis=0), self.size_mm.take(number, axis=0)
        within = (abs(points_mm - centre) - tolerance_mm <= size / 2).T
        return np.where(self.exists[number] & within[0] & within[1] & within[2], number, NO_CRYSTAL)
