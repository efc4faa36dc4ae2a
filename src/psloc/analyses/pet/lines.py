"""Lines of response, and the usual way to get them: an energy window and the two brightest crystals."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits
from psloc.physics.constants import ELECTRON_KEV
from psloc.setup.detector import Detector

ENDS = tuple(f"{axis}{end}_mm" for end in (1, 2) for axis in "xyz")
SIGMAS = ("sigma_across_mm", "sigma_along_mm")
# A learned line that is less likely than this to hold is left out.
USABLE = 0.5


class Lines(NamedTuple):
    """Those of a chunk's events that give a line: their rows, the `ENDS`, and their expected σ across and along z."""

    row: np.ndarray
    ends: np.ndarray
    sigma_mm: np.ndarray

    @classmethod
    def of(cls, usable: np.ndarray, ends: np.ndarray, sigma_mm: np.ndarray, detector: Detector) -> "Lines":
        """Only lines that come near enough to the axis to cross the cavity."""
        from_axis = np.sqrt(squared_misses(ends[:, :3], ends[:, 3:], 0)[0])
        apart = np.hypot(*(ends[:, 3:5] - ends[:, :2]).T) > 0.9 * detector.geometry.pitch_mm
        row = np.flatnonzero(usable & apart & (from_axis < 1.5 * detector.geometry.cavity_half_size_mm[0]))
        return cls(row, ends[row].astype(np.float32), sigma_mm[row].astype(np.float32))


def squared_misses(start: Any, end: Any, point: Any) -> tuple[Any, Any]:
    """How far points lie from their lines, squared: in x and y, and then along z. For arrays and for tensors."""
    span, offset = end - start, point - start
    along = (offset[:, :2] * span[:, :2]).sum(1) / ((span[:, :2] ** 2).sum(1) + 1e-4)
    squares = (offset - along.clip(0, 1)[:, None] * span) ** 2
    return squares[:, 0] + squares[:, 1], squares[:, 2]


def brightest_pair(events: pa.RecordBatch, detector: Detector, window_sigmas: float) -> Lines:
    """Between the centres of the two brightest crystals, at their measured z, if both lie in the energy window."""
    hits = Hits.of(events)
    # Only hits above the window's lower edge can matter.
    hits = hits.where(hits.energy_kev >= ELECTRON_KEV - window_sigmas * detector.peak_sigma_kev)
    order = np.append(np.argsort(hits.row * 1e5 - hits.energy_kev.clip(max=9e4), kind="stable"), [-1, -1])
    pair = order[hits.offsets[:-1, None] + (0, 1)]
    energy, crystal, z = (np.append(values, 0)[pair] for values in (hits.energy_kev, hits.crystal, hits.z_mm))
    usable = (np.diff(hits.offsets) > 1) & (energy[:, 0] <= ELECTRON_KEV + window_sigmas * detector.peak_sigma_kev)
    ends = detector.geometry.hit_points(crystal, z).reshape(-1, 6)
    return Lines.of(usable, ends, np.ones((len(ends), 2)), detector)
