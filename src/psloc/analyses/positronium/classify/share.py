"""The three-photon share of a sample, from the classifier's answers on it and on simulated events."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

# Bins of ln(L₃/L₂).
EDGES = np.array([-np.inf, *np.arange(-5, 6.1, 0.5), np.inf])
# The largest misfit that is accepted. Gains 5% off or randoms at 100 kBq give up to 0.03; a time resolution 2.5 times
# the stated one, an aerogel that was not declared, or a cut on the hits give 0.08 and more.
MOST_MISFIT = 0.05
# What chance alone gives is allowed for, up to this many standard deviations above its mean.
_CHANCE_SIGMAS = 3


class Share(NamedTuple):
    """`misfit` is the share of events that would have to change bins to match the fit, beyond what chance explains."""

    share: float
    error: float
    counts: np.ndarray
    two_photons: np.ndarray
    three_photons: np.ndarray
    misfit: float

    @property
    def failure(self) -> str | None:
        """Why the share can't be quoted, if it can't."""
        if self.misfit <= MOST_MISFIT:
            return None
        return (
            "the fit of the three-photon share failed, as no mixture of simulated two- and three-photon events looks "
            f"like this sample: {self.misfit:.1%} of its events are misplaced, and {MOST_MISFIT:.0%} are allowed. "
            "Check the detector's description and calibration, undo any selection, or try --no-timing"
        )


def binned(ratio: np.ndarray) -> np.ndarray:
    return np.histogram(ratio[np.isfinite(ratio)].clip(-20, 20), EDGES)[0]


def _misfit(counts: np.ndarray, fitted: np.ndarray, variance: np.ndarray) -> float:
    """The total variation distance, less that of Gaussian noise with this variance in each bin."""
    by_chance = np.sqrt(2 / np.pi * variance).sum() + _CHANCE_SIGMAS * np.sqrt((1 - 2 / np.pi) * variance.sum())
    return float(max(abs(counts - fitted).sum() - by_chance, 0) / (2 * max(counts.sum(), 1)))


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
    fitted2, fitted3 = (1 - share) * counts.sum() * shape2, share * counts.sum() * shape3
    noise = fitted2 + fitted3 + fitted2**2 / (two + 0.5) + fitted3**2 / (three + 0.5)
    return Share(float(share), float(error), counts, fitted2, fitted3, _misfit(counts, fitted2 + fitted3, noise))
