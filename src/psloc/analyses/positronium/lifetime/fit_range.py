"""Where a histogram's peak is, and which channels around it hold the spectrum and nothing else."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter, uniform_filter1d
from scipy.signal import find_peaks

from psloc.core.errors import InputError

# A feature is real from this many standard errors, which noise does not reach in 10⁵ channels.
SIGNIFICANCE = 5.5
# And it matters from this relative size, which is above a converter's uneven channels.
_LEAST_STEP = 0.1
# Smoothing aims at this many counts at the peak, for an error of 3%.
_SMOOTHED_COUNTS = 1000
# Beside dead channels a converter is not linear, for about this share of its range.
_EDGE_SHARE = 0.01
# The range runs at least this many σ past the peak. A shorter one would hide a fault there, and a component with it.
_LEAST_TAIL_SIGMAS = 20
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


class Range(NamedTuple):
    """The start and stop of the channels to fit, and why those before and after are left out."""

    start: int
    stop: int
    why_before: str = ""
    why_after: str = ""


def find_peak(counts: np.ndarray) -> Peak:
    """The highest peak. A single hot channel is none, nor is a pile at either end."""
    plain = median_filter(counts.astype(float), 3, mode="mirror")
    base = float(np.median(counts[counts > 0])) if counts.any() else 0.0
    window, top, smooth = 1, 0, plain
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

    # From 15% to 60% of its height, a Gaussian takes 0.94 σ and a smeared step 1.29 σ.
    sigma = max((rises_through(0.6) - rises_through(0.15)) / 1.1, 0.3)
    near, far = round(width), round(3 * width) + 1
    before, after = counts[max(top - far, 0) : max(top - near, 0)], counts[top + near + 1 : top + far + 1]
    early, late = ((side - base).sum() for side in (before, after))
    backwards = early - 2 * max(late, 0) > SIGNIFICANCE * np.sqrt(before.sum() + 4 * after.sum())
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
        rise = (third - second) / np.sqrt(third + second) > SIGNIFICANCE
        fall = (least - third) / np.sqrt(least + least**2 * (4 / second + 1 / first)) > SIGNIFICANCE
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


def find_range(counts: np.ndarray, peak: Peak) -> Range:
    """All channels around the peak, up to a dead edge or a false peak."""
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
    return Range(early - before, late + after, why_before, why_after)
