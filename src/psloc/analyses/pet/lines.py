"""Lines of response (LORs): each joins the places at which an annihilation's two photons were detected."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import true_positions
from psloc.setup.detector import Detector

ENDS = tuple(f"{axis}{end}_mm" for end in (1, 2) for axis in "xyz")
SIGMAS = ("sigma_across_mm", "sigma_along_mm")
# A learned line is left out unless it is more likely than not to pass through its annihilation.
USABLE = 0.5
# In pitches, the least distance between the ends in x and y: just under that of neighbouring crystals.
_LEAST_SPAN = 0.9
# In half widths of the bore, the furthest that a line passes from the axis: just beyond the corners, at √2.
_FIELD_OF_VIEW = 1.5
# Ends are packed as int16. The detector's half size takes half of that range, which leaves room for a z beyond its end.
_UNITS_IN_HALF_SIZE, _MOST_UNITS = 16_000, 32_000

# For each class of `psf.WidthClasses`, rows of packed ends.
ByClass = Sequence[np.ndarray]


class LinesOfResponse(NamedTuple):
    """Of those events in a chunk that have one: their rows, the `ENDS`, and their expected σ across and along z."""

    row: np.ndarray
    ends: np.ndarray
    sigma_mm: np.ndarray

    @classmethod
    def of(cls, usable: np.ndarray, ends: np.ndarray, sigma_mm: np.ndarray, detector: Detector) -> "LinesOfResponse":
        """The usable ones that cross the field of view."""
        geometry, (start, end) = detector.geometry, np.hsplit(ends, 2)
        from_axis = np.sqrt(squared_misses(start, end, 0)[0])
        apart = np.hypot(*(end[:, :2] - start[:, :2]).T) > _LEAST_SPAN * geometry.pitch_mm
        row = np.flatnonzero(usable & apart & (from_axis < _FIELD_OF_VIEW * geometry.cavity_half_size_mm[0]))
        return cls(row, ends[row].astype(np.float32), sigma_mm[row].astype(np.float32))

    def misses_mm2(self, events: pa.RecordBatch) -> np.ndarray:
        """The `squared_misses` of the true annihilations, as two columns."""
        start, end = np.hsplit(self.ends, 2)
        return np.column_stack(squared_misses(start, end, true_positions(events)[self.row]))


def squared_misses(start: Any, end: Any, point: Any) -> tuple[Any, Any]:
    """How far points lie from their lines, squared: in x and y, and then along z. For arrays and for tensors."""
    span, offset = end - start, point - start
    along = (offset[:, :2] * span[:, :2]).sum(1) / ((span[:, :2] ** 2).sum(1) + 1e-4)
    squares = (offset - along.clip(0, 1)[:, None] * span) ** 2
    return squares[:, 0] + squares[:, 1], squares[:, 2]


def unit_mm(detector: Detector) -> float:
    """Packed ends are multiples of this."""
    return max(detector.geometry.half_size_mm) / _UNITS_IN_HALF_SIZE


def packed(ends_mm: np.ndarray, detector: Detector) -> np.ndarray:
    return np.rint(ends_mm / unit_mm(detector)).clip(-_MOST_UNITS, _MOST_UNITS).astype(np.int16)


def count_of(lines: ByClass) -> int:
    return sum(map(len, lines))


def every_nth(lines: ByClass, n: int) -> ByClass:
    return [np.ascontiguousarray(own[::n]) for own in lines]
