"""Channels of a histogram that are dead, weak or spiking, found from their neighbours alone."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from psloc.analyses.positronium.lifetime.fit_range import SIGNIFICANCE

# Channels are compared with at least this many neighbours on either side.
_NEIGHBOURS = 4
# Empty channels are dead where their neighbours predict this many counts in them, which chance does not take away.
_LEAST_MISSING = 25
# The most weak or spiking channels in a row. More could be a false peak.
_LONGEST_RUN = 4
# They are off the neighbours' curve by this share, which is far above a converter's uneven channels.
_LEAST_FAULT = 0.2
# The neighbours themselves lie on their curve within this share, or within this many standard errors.
_SMOOTH_SHARE, _SMOOTH_SIGMAS = 0.05, 3.0


def runs(chosen: np.ndarray) -> np.ndarray:
    """The start and stop of each run of true values."""
    return np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)


def bridged(counts: np.ndarray, faulty: np.ndarray) -> np.ndarray:
    """The counts with faulty channels interpolated. It serves to find the peak and the range, and is never fitted."""
    if not faulty.any():
        return counts
    logs = np.log1p(median_filter(counts[~faulty], 2 * _NEIGHBOURS + 1, mode="mirror"))
    return np.where(faulty, np.expm1(np.interp(np.arange(len(counts)), np.flatnonzero(~faulty), logs)), counts)


def _dead(counts: np.ndarray) -> np.ndarray:
    """Empty channels, any number in a row, with plenty of counts on both sides."""
    dead, padded = np.zeros(len(counts), bool), np.pad(counts, len(counts))
    for start, stop in runs(counts == 0):
        side = max(stop - start, _NEIGHBOURS)
        before, after = padded[len(counts) + start - side :][:side], padded[len(counts) + stop :][:side]
        if before[-1] and after[0]:
            dead[start:stop] = (stop - start) * min(np.median(before), np.median(after)) >= _LEAST_MISSING
    return dead


def _outlying(counts: np.ndarray, length: int) -> np.ndarray:
    """Runs of `length` channels far off a parabola through their neighbours' logarithms.

    A peak that is wider than the run, true or false, takes its neighbours along and is left alone.
    """
    size = length + 2 * _NEIGHBOURS
    windows, inner = sliding_window_view(counts + 1.0, size), np.s_[_NEIGHBOURS:-_NEIGHBOURS]
    outer, powers = np.delete(np.arange(size), inner), np.vander(np.arange(size), 3)
    weights = powers @ np.linalg.pinv(powers[outer])
    expected = np.exp(np.log(windows[:, outer]) @ weights.T)
    # The root of a Poisson count has a standard deviation of a half.
    shares, sigmas = abs(windows / expected - 1), 2 * abs(np.sqrt(windows) - np.sqrt(expected))
    smooth = ((shares < _SMOOTH_SHARE) | (sigmas < _SMOOTH_SIGMAS))[:, outer]
    off = ((shares > _LEAST_FAULT) & (sigmas > SIGNIFICANCE * np.sqrt(1 + (weights**2).sum(axis=1))))[:, inner]
    return np.convolve(np.pad(smooth.all(axis=1) & off.all(axis=1), _NEIGHBOURS), np.ones(length)) > 0


def find_faulty(counts: np.ndarray) -> np.ndarray:
    """Whether each channel is faulty."""
    dead = _dead(counts)
    rest = bridged(counts, dead)
    faulty = dead | _outlying(rest, 1)
    # A few high channels may be the peak itself, unless a wider peak stands out and has its top elsewhere.
    roots = np.sqrt(median_filter(rest, 2 * _LONGEST_RUN + 1, mode="mirror"))
    if roots.max() - np.median(roots) > SIGNIFICANCE:
        for length in range(2, _LONGEST_RUN + 1):
            for start, stop in runs(_outlying(rest, length)):
                is_top = roots[start:stop].max() == roots.max() and rest[start:stop].max() > roots.max() ** 2
                faulty[start:stop] |= not is_top
    return faulty
