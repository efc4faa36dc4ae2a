"""The three-photon share f of a sample, by a template fit to its histogram n of the classifier's answers.

With simulated shapes s₂ and s₃, f maximises Σ n·ln((1 − f)·s₂ + f·s₃).
"""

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
# Added to each simulated bin, so that an empty one does not rule out an event. It is Jeffreys' prior.
_PRIOR_COUNT = 0.5


class ShareFit(NamedTuple):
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
    return np.histogram(ratio[np.isfinite(ratio)], EDGES)[0]


def _misfit(counts: np.ndarray, fitted: np.ndarray, variance: np.ndarray) -> float:
    """The total variation distance, less that of Gaussian noise with this variance in each bin."""
    by_chance = np.sqrt(2 / np.pi * variance).sum() + _CHANCE_SIGMAS * np.sqrt((1 - 2 / np.pi) * variance.sum())
    return float(max(abs(counts - fitted).sum() - by_chance, 0) / (2 * max(counts.sum(), 1)))


def fit_share(counts: np.ndarray, two: np.ndarray, three: np.ndarray) -> ShareFit:
    """The likelihood fit of two simulated histograms to a measured one. The error includes theirs."""
    two_filled, three_filled, events = two + _PRIOR_COUNT, three + _PRIOR_COUNT, counts.sum()
    shape2, shape3 = two_filled / two_filled.sum(), three_filled / three_filled.sum()
    share = minimize_scalar(
        lambda f: -counts @ np.log((1 - f) * shape2 + f * shape3), bounds=(0, 1), options={"xatol": 1e-9}
    ).x
    mixture = (1 - share) * shape2 + share * shape3
    slope = (shape3 - shape2) / mixture
    information = mixture @ slope**2

    def variance(shape: np.ndarray, simulated: np.ndarray) -> float:
        return (shape @ slope**2 - (shape @ slope) ** 2) / max(simulated.sum(), 1)

    of_templates = (1 - share) ** 2 * variance(shape2, two) + share**2 * variance(shape3, three)
    error = np.sqrt(1 / (information * max(events, 1)) + of_templates / information**2)
    fitted2, fitted3 = (1 - share) * events * shape2, share * events * shape3
    noise = fitted2 + fitted3 + fitted2**2 / two_filled + fitted3**2 / three_filled
    return ShareFit(float(share), float(error), counts, fitted2, fitted3, _misfit(counts, fitted2 + fitted3, noise))
