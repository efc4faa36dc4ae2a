"""The two estimators that need no training. Each gives NaN where the cut leaves no pixel lit."""

import numpy as np

from psloc.core.columns import Hits
from psloc.core.options import Cut
from psloc.readout.topview import passes, pixels
from psloc.setup.detector import Detector


def weighted_kmeans(hits: Hits, detector: Detector, cut: Cut) -> np.ndarray:
    """With k = 1, Lloyd's algorithm ends after one step, at the energy-weighted mean of the pixels' centres."""
    lit, centres = pixels(hits, detector, cut), detector.geometry.centre_mm
    row, pixel, weight = lit.row, lit.crystal, lit.energy_kev.astype(float)
    moments = [np.bincount(row, weight * centres[:, axis][pixel], hits.rows) for axis in (0, 1)]
    with np.errstate(invalid="ignore"):
        return np.column_stack(moments) / np.bincount(row, weight, hits.rows)[:, None]


def centre(hits: Hits, detector: Detector, cut: Cut) -> np.ndarray:
    """The detector's axis, whatever was measured."""
    return np.where(np.diff(pixels(hits, detector, cut).offsets)[:, None] > 0, np.zeros(2), np.nan)


def line_angle(hits: Hits, detector: Detector) -> np.ndarray:
    """The azimuth of the photons' line: the mean axis through the hits, less those too bright for 511 keV."""
    x, y = detector.geometry.centre_mm[:, :2].T
    doubled, row = 2 * np.arctan2(y, x), hits.row
    weight = hits.energy_kev * passes(hits.energy_kev, detector, "upper")
    sine, cosine = (np.bincount(row, weight * part(doubled)[hits.crystal], hits.rows) for part in (np.sin, np.cos))
    return np.arctan2(sine, cosine) / 2
