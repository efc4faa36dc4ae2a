"""Which channels of a histogram are fitted: the range around its peak, less the dead, weak and spiking ones."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter, uniform_filter1d
from scipy.signal import find_peaks

from psloc.core.errors import InputError

# A feature is real from this many standard errors, which noise does not reach in 10⁵ channels.
_SIGNIFICANCE = 5.5
# And it matters from this relative size, which is above a converter's uneven channels.
_LEAST_STEP = 0.1
# Smoothing aims at this many counts at the peak, for an error of 3%.
_SMOOTHED_COUNTS = 1000
# Beside dead channels a converter is not linear, for about this share of its range.
_EDGE_SHARE = 0.01
# The range runs at least this many σ past the peak. A shorter one would hide a fault there, and a component with it.
_LEAST_TAIL_SIGMAS = 20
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
_EMPTY = "they are empty or lie beside empty ones, as at a converter's dead edge"
_RISE = "the counts rise there, as at a false peak"
_FALL = "the counts drop there, as at a converter's edge"


class Peak(NamedTuple):
    """In channels from the start of the first one. `width` is the spectrum's own FWHM."""

    top: int
    width: float
    zero: float
    sigma: float
    # Whether the tail lies before the peak, as when start and stop are swapped.
    backwards: bool


class ChannelRange(NamedTuple):
    """The start and stop of the channels to fit, and why those before and after are left out."""

    start: int
    stop: int
    why_before: str = ""
    why_after: str = ""


def runs(chosen: np.ndarray) -> np.ndarray:
    """The start and stop of each run of true values."""
    return np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)


def _bridged(counts: np.ndarray, faulty: np.ndarray) -> np.ndarray:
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
    off = ((shares > _LEAST_FAULT) & (sigmas > _SIGNIFICANCE * np.sqrt(1 + (weights**2).sum(axis=1))))[:, inner]
    return np.convolve(np.pad(smooth.all(axis=1) & off.all(axis=1), _NEIGHBOURS), np.ones(length)) > 0


def find_faulty(counts: np.ndarray) -> np.ndarray:
    """Whether each channel is faulty, judged by its neighbours alone."""
    dead = _dead(counts)
    rest = _bridged(counts, dead)
    faulty = dead | _outlying(rest, 1)
    # A few high channels may be the peak itself, unless a wider peak stands out and has its top elsewhere.
    roots = np.sqrt(median_filter(rest, 2 * _LONGEST_RUN + 1, mode="mirror"))
    if roots.max() - np.median(roots) > _SIGNIFICANCE:
        for length in range(2, _LONGEST_RUN + 1):
            for start, stop in runs(_outlying(rest, length)):
                is_top = roots[start:stop].max() == roots.max() and rest[start:stop].max() > roots.max() ** 2
                faulty[start:stop] |= not is_top
    return faulty


def find_peak(counts: np.ndarray, faulty: np.ndarray) -> Peak:
    """The highest peak. A single hot channel is none, nor is a pile at either end."""
    counts = _bridged(counts, faulty)
    plain = median_filter(counts.astype(float), 3, mode="mirror")
    base = float(np.median(counts[counts > 0])) if counts.any() else 0.0
    # The first pass finds how far to smooth for the second.
    window = 1
    for _ in range(2):
        smooth = uniform_filter1d(plain, window)
        tops, found = find_peaks(smooth, prominence=0, width=0)
        if not len(tops):
            raise InputError("it has no peak: is it a lifetime spectrum, and does the range hold its peak?")
        best = int(np.argmax(found["prominences"]))
        top, width, height = int(tops[best]), found["widths"][best], found["prominences"][best]
        window = int(min(_SMOOTHED_COUNTS / smooth[top], max(width / 4, 3))) | 1
    base = min(base, smooth[top] - height)

    def rises_through(share: float) -> float:
        level = base + share * (smooth[top] - base)
        below = int(np.flatnonzero(smooth[:top] <= level).max(initial=0))
        return float(np.interp(level, smooth[below : below + 2], (below + 0.5, below + 1.5)))

    # From 15% to 60% of its height, a Gaussian takes 0.94 σ and a smeared step 1.29 σ. They reach 60% at 1 σ
    # before time zero and 0.25 σ after it. The estimates lie between the two.
    sigma = max((rises_through(0.6) - rises_through(0.15)) / 1.1, 0.3)
    near, far = round(width), round(3 * width) + 1
    before, after = counts[max(top - far, 0) : max(top - near, 0)], counts[top + near + 1 : top + far + 1]
    early, late = ((side - base).sum() for side in (before, after))
    backwards = early - 2 * max(late, 0) > _SIGNIFICANCE * np.sqrt(before.sum() + 4 * after.sum())
    return Peak(top, float(width), rises_through(0.6) + 0.3 * sigma, sigma, bool(backwards))


def _smooth_length(counts: np.ndarray, margin: int) -> tuple[int, str]:
    """How many channels, leading away from the peak, go on as decays on a flat background do, and what ends them.

    Such a curve never rises, and never falls faster than it did before. Three neighbouring windows test that, at
    every scale. A rise is a false peak, whose foot is `margin` channels wide, and a fall is the converter's edge.
    """
    # Even sizes are blind to a converter's difference between odd and even channels.
    sums, length, size = np.append(0, np.cumsum(counts)).astype(float), len(counts), 2
    reason = _EMPTY
    while 3 * size <= length:
        windows = sums[size : length + 1] - sums[: length + 1 - size] + 1
        first, second, third = windows[: -2 * size], windows[size:-size], windows[2 * size :]
        least = second * np.minimum(second / first, 1)
        rise = (third - second) / np.sqrt(third + second) > _SIGNIFICANCE
        fall = (least - third) / np.sqrt(least + least**2 * (4 / second + 1 / first)) > _SIGNIFICANCE
        odd = (rise & (third > (1 + _LEAST_STEP) * second)) | (fall & (third < (1 - _LEAST_STEP) * least))
        if odd.any():
            length = max(int(np.argmax(odd)) + 2 * size - margin, 0)
            reason = _RISE if rise[np.argmax(odd)] else _FALL
        size *= 2
    return length, reason


def _foot(counts: np.ndarray, size: int) -> int:
    """How many channels, leading away from the peak, pass before the counts stop falling."""
    windows = counts[: len(counts) // size * size].reshape(-1, size).sum(axis=1)
    falling = windows[:-1] - windows[1:] > 2 * np.sqrt(windows[:-1] + windows[1:]) + _LEAST_STEP * windows[:-1]
    return size * (1 + int(np.argmin(np.append(falling, False))))


def find_range(counts: np.ndarray, faulty: np.ndarray, peak: Peak) -> ChannelRange:
    """All channels around the peak, up to a dead edge or a false peak."""
    counts = _bridged(counts, faulty)
    filled = np.flatnonzero(counts)
    start, stop = int(filled[0]), int(filled[-1]) + 1
    edge, margin = round(_EDGE_SHARE * (stop - start)), round(peak.width) + 1
    rise = max(int(peak.zero - peak.sigma), 0)
    early = max(rise - _foot(counts[:rise][::-1], max(round(peak.sigma), 1)), start)
    late = min(peak.top + round(max(1.5 * peak.width, _LEAST_TAIL_SIGMAS * peak.sigma)), stop)
    if start > 0:
        start = min(start + edge, early)
    if stop < len(counts):
        stop = max(stop - edge, late)
    before, why_before = _smooth_length(counts[start:early][::-1], margin)
    after, why_after = _smooth_length(counts[late:stop], margin)
    return ChannelRange(early - before, late + after, why_before, why_after)
