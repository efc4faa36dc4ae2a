"""The reflections and quarter turns that leave a detector and its source as they are."""

import itertools

import numpy as np

from psloc.detector.description import Detector


def symmetries(detector: Detector, source_mm: tuple[float, float, float]) -> np.ndarray:
    """Those of a square prism's 16 that hold, as matrices, the identity first."""
    dead = detector.layout.centre_mm[list(detector.readout.dead_crystals)]
    lower, upper = detector.aerogel.thickness_mm
    held = []
    for axes, signs in itertools.product(([0, 1, 2], [1, 0, 2]), itertools.product((1, -1), repeat=3)):
        matrix = np.diag(signs)[axes]
        keeps_source = np.array_equal(matrix @ source_mm, source_mm)
        keeps_dead = set(map(tuple, dead @ matrix.T)) == set(map(tuple, dead))
        if keeps_source and keeps_dead and (signs[2] > 0 or lower == upper):
            held.append(matrix)
    return np.array(held, np.float32)


def has_net_spin(detector: Detector, source_mm: tuple[float, float, float]) -> bool:
    """Positrons are polarised along their flight, so a net spin along z needs a layout that differs along +z and −z."""
    return bool((symmetries(detector.with_readout(dead_crystals=()), source_mm)[:, 2, 2] > 0).all())
