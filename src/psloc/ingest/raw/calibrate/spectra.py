"""Spectra in bins of equal ratio, where a gain is a shift, and the fit of a simulated one to a measured one."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline, RectBivariateSpline
from scipy.special import ndtr

from psloc.physics.constants import ELECTRON_KEV

# The logarithm of the ratio between neighbouring bins.
STEP = 0.005
# Energies from 4 keV to 4 MeV, with 511 keV at a bin's centre, and amplitudes from 0.001 to 10⁶.
KEV = ELECTRON_KEV * np.exp(STEP * np.arange(-970, 412))
AMPLITUDE = 1e-3 * np.exp(STEP * np.arange(4145))
# The resolutions tried, as factors on the stated one, and the shifts tried around the first estimate, in bins.
WIDTHS, REACH = np.exp(np.linspace(-1.2, 1.2, 25)), 70
NOMINAL, PER_ROW = len(WIDTHS) // 2, np.log(WIDTHS[1] / WIDTHS[0])
# The share of a window that is allowed to be flat, for pile-up and whatever else the template lacks.
FLAT = 1e-3
# Assumed. A fit has failed if it ends within so many steps of the last shift or width tried, or if the Kolmogorov
# distance from the template is over MISFIT + MISFIT_BY_CHANCE / √counts.
SHIFT_MARGIN, WIDTH_MARGIN, MISFIT, MISFIT_BY_CHANCE = 2, 0.3, 0.06, 2
LEAST_COUNTS = 15
# A likelihood's peak is resolved by zooming so often, with so many points, to where its logarithm is within this depth.
ZOOMS, ZOOM_POINTS, ZOOM_DEPTH = 3, 61, 15
# A window is moved, up to so many times, until the best shift is within so many bins of none.
MOVES, CENTRED = 4, 6
# Dark counts lie under this share of ⟨x³⟩/⟨x²⟩.
DARK = 0.1


def bin_of(values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.rint(np.log(np.maximum(values, 1e-9) / centres[0]) / STEP).clip(0, len(centres) - 1).astype(np.intp)


def histogram(values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.bincount(bin_of(values, centres), minlength=len(centres))


def histograms(index: np.ndarray, rows: int, values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """One spectrum for each value of `index`."""
    flat = index.astype(np.intp) * len(centres) + bin_of(values, centres)
    return np.bincount(flat, minlength=rows * len(centres)).reshape(rows, -1)


def smeared(true: np.ndarray, sigma_kev: float) -> np.ndarray:
    """True spectra as [spectrum, width, bin], with a σ at 511 keV that is `sigma_kev` times each of `WIDTHS`."""
    edges = np.append(KEV * np.exp(-STEP / 2), np.inf)
    distance = ((edges - KEV[:, None]) / (sigma_kev * np.sqrt(KEV / ELECTRON_KEV))[:, None]).astype(np.float32)
    return np.stack([true.astype(np.float32) @ np.diff(ndtr(distance / np.float32(width))) for width in WIDTHS], axis=1)


class SpectrumFit(NamedTuple):
    """`gain` is in amplitude per keV and `width` a factor on the expected resolution; both errors are relative.

    `observed` and `expected` are the fitted window, whose bins stand at `kev`. `of_widths` is ln L at each of `WIDTHS`,
    whatever the gain.
    """

    gain: float
    gain_error: float
    width: float
    width_error: float
    converged: bool
    kev: np.ndarray
    observed: np.ndarray
    expected: np.ndarray
    of_widths: np.ndarray


def _typical(counts: np.ndarray, centres: np.ndarray) -> float:
    """⟨x²⟩/⟨x⟩, which neither a threshold nor dark counts move much."""
    return float(counts @ centres**2 / (counts @ centres))


def _typical_of_bright(counts: np.ndarray, centres: np.ndarray) -> float:
    """For spectra with no trigger, in which dark counts can outnumber the hits by far."""
    return _typical(counts * (centres >= DARK * _typical(counts * centres, centres)), centres)


def _moments(log_likelihood: np.ndarray) -> np.ndarray:
    """The mean and σ along each axis, in grid steps, from a spline that resolves a peak narrower than one."""
    axes = [np.arange(size, dtype=float) for size in log_likelihood.shape]
    spline = RectBivariateSpline(*axes, log_likelihood - log_likelihood.max())
    for _ in range(ZOOMS):
        values = spline(*axes)
        near = np.nonzero(values > values.max() - ZOOM_DEPTH)
        ends = [grid.take([n.min() - 1, n.max() + 1], mode="clip") for grid, n in zip(axes, near, strict=True)]
        axes = [np.linspace(low, high, ZOOM_POINTS) for low, high in ends]
    weight = np.exp((values := spline(*axes)) - values.max())
    found = []
    for grid, marginal in zip(axes, (weight.sum(axis=1), weight.sum(axis=0)), strict=True):
        mean = np.average(grid, weights=marginal)
        found.append((mean, np.sqrt(np.average((grid - mean) ** 2, weights=marginal))))
    return np.array(found)


class Fitter:
    """Fits spectra above `lowest_kev` with one kind's `templates`, which have a row for each of `WIDTHS`.

    With a `threshold_kev`, the window follows the fitted gain, so that it can lie close above that threshold.
    """

    def __init__(self, templates: np.ndarray, lowest_kev: float, threshold_kev: float | None = None) -> None:
        self.templates, self.lowest_kev, self.threshold_kev = templates, lowest_kev, threshold_kev
        self._log_shapes = lru_cache(maxsize=2)(partial(_log_shapes, templates))

    def _first_guess(self, counts: np.ndarray, centres: np.ndarray) -> int:
        typical = _typical if self.threshold_kev is None else _typical_of_bright
        nominal = self.templates[NOMINAL] * ((self.threshold_kev or 0) < KEV)
        return round(np.log(typical(counts, centres) / typical(nominal, KEV) * KEV[0] / centres[0]) / STEP)

    def __call__(self, counts: np.ndarray, centres: np.ndarray) -> SpectrumFit | None:
        """The mean and σ of the multinomial likelihood, ln L = Σ nᵢ ln pᵢ, over shifts and widths.

        None means that the counts are too few.
        """
        if counts.sum() < LEAST_COUNTS or not self.templates[NOMINAL][self.lowest_kev < KEV].any():
            return None
        # Measured bin `start + j` is taken to be template bin j.
        start, move = self._first_guess(counts, centres), 0
        for _ in range(1 if self.threshold_kev is None else MOVES):
            start += move
            first = max(int(np.searchsorted(KEV, self.lowest_kev)), REACH, 1 - start)
            stop = max(min(len(KEV) - REACH, len(counts) - 1 - start), first)
            observed = counts[start + first : start + stop]
            if (total := observed.sum()) < LEAST_COUNTS:
                return None
            log_shapes, lit = self._log_shapes(first, stop), np.flatnonzero(observed)
            log_likelihood = (observed[lit].astype(float) @ log_shapes[lit]).reshape(len(WIDTHS), -1)
            move = int(log_likelihood.max(axis=0).argmax()) - REACH
            if abs(move) <= CENTRED:
                break
        (row, row_error), (column, column_error) = _moments(log_likelihood)
        gain = centres[0] / KEV[0] * np.exp(STEP * (start + column - REACH))
        expected = np.exp(log_shapes[:, round(row) * (2 * REACH + 1) + round(column)]) * total
        last_row = len(WIDTHS) - 1
        inside = SHIFT_MARGIN < column < 2 * REACH - SHIFT_MARGIN and WIDTH_MARGIN < row < last_row - WIDTH_MARGIN
        misfit = abs(np.cumsum(observed - expected)).max() / total
        converged = inside and misfit < MISFIT + MISFIT_BY_CHANCE / np.sqrt(total)
        kev, observed, expected = np.array([centres[start + first : start + stop] / gain, observed, expected], "f4")
        width, of_widths = WIDTHS[0] * np.exp(PER_ROW * row), np.logaddexp.reduce(log_likelihood, axis=1)
        return SpectrumFit(
            gain, STEP * column_error, width, PER_ROW * row_error, converged, kev, observed, expected, of_widths
        )


def _log_shapes(templates: np.ndarray, first: int, stop: int) -> np.ndarray:
    """ln pᵢ in a window of bins, with a column for each width and shift."""
    shapes = templates[:, np.arange(first, stop) - np.arange(-REACH, REACH + 1)[:, None]].clip(0).astype(float)
    shapes = (1 - FLAT) * shapes / np.maximum(shapes.sum(axis=2, keepdims=True), 1e-30) + FLAT / (stop - first)
    return np.ascontiguousarray(np.log(shapes).reshape(-1, stop - first).T)


def common_width(fits: Sequence[SpectrumFit]) -> float:
    """Of like crystals. One with few counts leans to the stated width, which their joint likelihood does not."""
    if np.median([fit.gain_error for fit in fits]) < STEP / 2:
        # The shifts are too coarse to sum such a likelihood over.
        return float(np.exp(np.mean(np.log([fit.width for fit in fits]))))
    rows = np.linspace(0, len(WIDTHS) - 1, 100 * len(WIDTHS))
    joint = CubicSpline(np.arange(len(WIDTHS)), np.sum([fit.of_widths for fit in fits], axis=0))
    return float(WIDTHS[0] * np.exp(PER_ROW * rows[joint(rows).argmax()]))
