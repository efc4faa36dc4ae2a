"""Where and when an event's hits were measured, as every method may know it."""

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, hit_xy, numbers
from psloc.core.options import Cut
from psloc.readout.topview import passes, pixels
from psloc.setup.detector import Detector


def seen_along_z(events: pa.RecordBatch, detector: Detector, cut: Cut) -> tuple[Hits, np.ndarray]:
    """The hits that pass the cut, and their x and y as two rows. In a square array they are the top view's pixels."""
    hits, xy = Hits.of(events), None if detector.crystals else hit_xy(events)
    if detector.crystals:
        lit = pixels(hits, detector, cut)
    else:
        kept = passes(hits.energy_kev, detector, cut)
        lit, xy = hits.where(kept), None if xy is None else xy[kept]
    return lit, (detector.geometry.centre_mm[:, :2].T.take(lit.crystal, axis=1) if xy is None else xy.T)


def times_in_event(events: pa.RecordBatch, detector: Detector) -> np.ndarray:
    """Each hit's time after the film's trigger. With no film, nothing marks the decay, so it is after the first hit."""
    hits, time = Hits.of(events), numbers(events["time_ns"].flatten())
    if detector.film_half_mm:
        return time
    first = np.full(hits.rows, np.inf, time.dtype)
    np.minimum.at(first, hits.row, time)
    return time - first[hits.row]


def size_mm(detector: Detector, source_mm: tuple[float, float, float]) -> float:
    """The RMS distance of the crystals' far corners from a source."""
    geometry = detector.geometry
    return float(np.sqrt(((geometry.centre_mm - source_mm) ** 2 + geometry.size_mm**2 / 4).sum(axis=1).mean()))
