"""The paper's top view of an event, and its four energy cuts."""

import numpy as np

from psloc.core.columns import Hits
from psloc.core.options import Cut
from psloc.physics.constants import ELECTRON_KEV
from psloc.setup.detector import Detector


def cut_window(detector: Detector, cut: Cut) -> tuple[float, float]:
    """The pixel energies that a cut keeps, in keV. `upper` is the paper's ">2σ": it drops what lies above 2σ."""
    below, above = {"1sigma": (1, 1), "2sigma": (2, 2), "upper": (None, 2), "none": (None, None)}[cut]
    sigma = detector.peak_sigma_kev
    return (ELECTRON_KEV - below * sigma if below else 0.0, ELECTRON_KEV + above * sigma if above else np.inf)


def view_side(detector: Detector) -> int:
    """The number of pixels along each side of the view."""
    return detector.square_array("the paper's top view").count


def pixels(hits: Hits, detector: Detector, cut: Cut) -> Hits:
    """The hits as seen along z: facing caps are summed in the upper one, z is 0, and the cut is applied."""
    row, places = hits.row, detector.geometry.pixels
    pixel, energy = detector.geometry.pixel[hits.crystal], hits.energy_kev.copy()
    caps = np.flatnonzero(detector.geometry.one_sensor[hits.crystal])
    _, first, group = np.unique(row[caps] * places + pixel[caps], return_index=True, return_inverse=True)
    summed = np.bincount(group, energy[caps])
    energy[caps] = 0
    energy[caps[first]] = summed
    return Hits(hits.offsets, pixel, energy, np.zeros_like(energy)).where(passes(energy, detector, cut))


def passes(energy_kev: np.ndarray, detector: Detector, cut: Cut) -> np.ndarray:
    low, high = cut_window(detector, cut)
    return (energy_kev > low) & (energy_kev <= high)


def top_views(hits: Hits, detector: Detector, cut: Cut = "none") -> np.ndarray:
    """Images in keV, indexed by event, iy and ix."""
    count, lit = view_side(detector), pixels(hits, detector, cut)
    images = np.zeros((hits.rows, count * count), np.float32)
    images[lit.row, lit.crystal] = lit.energy_kev
    return images.reshape(-1, count, count)
