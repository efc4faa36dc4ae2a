"""What the classifier is compared with: box cuts, and the paper's cut on the two-photon reconstruction."""

import numpy as np
import pyarrow as pa

from psloc.analyses.positronium.photons import delays
from psloc.core.columns import Hits
from psloc.models.places import seen_along_z
from psloc.readout.topview import passes
from psloc.setup.detector import Detector

# Crystals hit, hits within 1σ of 511 keV, the total energy in steps of 100 keV, and the delay.
_SHAPE = (10, 4, 30, 6)
_DELAY_EDGES_NS = (5, 10, 20, 50, 400)


def box_cell(events: pa.RecordBatch, detector: Detector, timed: bool) -> np.ndarray:
    """Each event's cell in the grid that boxes are made of."""
    hits = Hits.of(events)
    delay = delays(events, detector)[0] if timed else np.zeros(hits.rows)
    near_peak, total = hits.sum(passes(hits.energy_kev, detector, "1sigma")), hits.sum(hits.energy_kev) / 100
    places = (np.diff(hits.offsets), near_peak.astype(int), total.astype(int), np.searchsorted(_DELAY_EDGES_NS, delay))
    return np.ravel_multi_index(places, _SHAPE, mode="clip")


def box_sums(cell: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The sum of `weights` inside every box, which is a range along each of the grid's axes."""
    sums = np.bincount(cell, weights, np.prod(_SHAPE)).reshape(_SHAPE)
    for axis, size in enumerate(_SHAPE):
        low, high = np.triu_indices(size + 1, 1)
        running = np.cumulative_sum(sums, axis=axis, include_initial=True)
        sums = running.take(high, axis) - running.take(low, axis)
    return sums.ravel()


def box_curve(cell: np.ndarray, is_three: np.ndarray, efficiencies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The efficiency and the two-photon share that passes, for the best box at each efficiency.

    The boxes are chosen on every other event, and measured on the rest.
    """
    (three, two), (three_measured, two_measured) = (
        [box_sums(cell[half::2], kind[half::2] / max(kind[half::2].sum(), 1)) for kind in (is_three, ~is_three)]
        for half in (0, 1)
    )
    best = [np.where(three >= least, two, np.inf).argmin() for least in efficiencies]
    return three_measured[best], two_measured[best]


def off_line_mm(events: pa.RecordBatch, detector: Detector, source_mm: tuple[float, ...] = (0, 0)) -> np.ndarray:
    """The RMS distance in x and y of the energy from the line that two photons would draw through the k-means point.

    Two hits always lie on a line, so in a detector of arrays the source's place counts as a third.
    """
    lit, (x, y) = seen_along_z(events, detector, "upper")
    x, y = (x, y) if detector.crystals else (x - source_mm[0], y - source_mm[1])
    total = np.maximum(lit.sum(lit.energy_kev), 1e-9) * (1 if detector.crystals else 1.5)
    mx, my, xx, yy, xy = (lit.sum(lit.energy_kev * values) / total for values in (x, y, x * x, y * y, x * y))
    xx, yy, xy = xx - mx**2, yy - my**2, xy - mx * my
    # The root of the covariance matrix's smaller eigenvalue.
    return np.sqrt(((xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)).clip(0))


def passing(score: np.ndarray, is_three: np.ndarray, efficiencies: np.ndarray) -> np.ndarray:
    """The share of two-photon events above the score that keeps each share of the three-photon ones."""
    two = np.sort(score[~is_three])
    return 1 - np.searchsorted(two, np.quantile(score[is_three], 1 - efficiencies)) / len(two)
