"""The three-photon share of a sample, from the classifier's answers on it and on simulated events."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

# Bins of ln(L₃/L₂).
EDGES = np.array([-np.inf, *np.arange(-5, 6.1, 0.5), np.inf])


class Share(NamedTuple):
    share: float
    error: float
    counts: np.ndarray
    two_photons: np.ndarray
    three_photons: np.ndarray


def binned(ratio: np.ndarray) -> np.ndarray:
    return np.histogram(ratio[np.isfinite(ratio)].clip(-20, 20), EDGES)[0]


def fit_share(counts: np.ndarray, two: np.ndarray, three: np.ndarray) -> Share:
    """The likelihood fit of two simulated histograms to a measured one. The error includes theirs."""
    shape2, shape3 = ((values + 0.5) / (values + 0.5).sum() for values in (two, three))
    share = minimize_scalar(
        lambda f: -counts @ np.log((1 - f) * shape2 + f * shape3), bounds=(0, 1), options={"xatol": 1e-9}
    ).x
    mixture = (1 - share) * shape2 + share * shape3
    slope = (shape3 - shape2) / mixture
    information = mixture @ slope**2

    def variance(shape: np.ndarray) -> float:
        return shape @ slope**2 - (shape @ slope) ** 2

    simulated = (1 - share) ** 2 * variance(shape2) / max(two.sum(), 1) + share**2 * variance(shape3) / max(
        three.sum(), 1
    )
    error = np.sqrt(1 / (information * max(counts.sum(), 1)) + simulated / information**2)
    return Share(float(share), float(error), counts, (1 - share) * counts.sum() * shape2, share * counts.sum() * shape3)
