"""Spectra in bins of equal ratio, where a gain is a shift, and the fit of a simulated one to a measured one."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import RectBivariateSpline
from scipy.special import ndtr

from psloc.physics.constants import ELECTRON_KEV

# The logarithm of the ratio between neighbouring bins.
STEP = 0.005
# Energies from 4 keV to 4 MeV, with 511 keV at a bin's centre, and amplitudes from 0.001 to 10⁶.
KEV = ELECTRON_KEV * np.exp(STEP * np.arange(-970, 412))
AMPLITUDE = 1e-3 * np.exp(STEP * np.arange(4145))
# The resolutions tried, as factors on the stated one, and the shifts tried around the first estimate, in bins.
WIDTHS, REACH = np.exp(np.linspace(-1.2, 1.2, 25)), 70
NOMINAL = len(WIDTHS) // 2
# The share of a window that is allowed to be flat, for pile-up and whatever else the template lacks.
FLAT = 1e-3
# Assumed. A fit has failed if it ends within so many steps of the last shift or width tried, or if the Kolmogorov
# distance from the template is over MISFIT + MISFIT_BY_CHANCE / √counts.
SHIFT_MARGIN, WIDTH_MARGIN, MISFIT, MISFIT_BY_CHANCE = 2, 0.3, 0.06, 2
LEAST_COUNTS = 15
# A likelihood's peak is resolved by zooming so often, with so many points, to where its logarithm is within this depth.
ZOOMS, ZOOM_POINTS, ZOOM_DEPTH = 3, 61, 15


def _bin_of(values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.rint(np.log(np.maximum(values, 1e-9) / centres[0]) / STEP).clip(0, len(centres) - 1).astype(np.intp)


def histogram(values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.bincount(_bin_of(values, centres), minlength=len(centres))


def histograms(index: np.ndarray, rows: int, values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """One spectrum for each value of `index`."""
    flat = index.astype(np.intp) * len(centres) + _bin_of(values, centres)
    return np.bincount(flat, minlength=rows * len(centres)).reshape(rows, -1)


def smeared(true: np.ndarray, sigma_kev: float) -> np.ndarray:
    """True spectra as [spectrum, width, bin], with a σ at 511 keV that is `sigma_kev` times each of `WIDTHS`."""
    edges = np.append(KEV * np.exp(-STEP / 2), np.inf)
    distance = ((edges - KEV[:, None]) / (sigma_kev * np.sqrt(KEV / ELECTRON_KEV))[:, None]).astype(np.float32)
    return np.stack([true.astype(np.float32) @ np.diff(ndtr(distance / np.float32(width))) for width in WIDTHS], axis=1)


class SpectrumFit(NamedTuple):
    """`gain` is in amplitude per keV and `width` a factor on the expected resolution; both errors are relative.

    `observed` and `expected` are the fitted window, whose bins stand at `kev`.
    """

    gain: float
    gain_error: float
    width: float
    width_error: float
    converged: bool
    kev: np.ndarray
    observed: np.ndarray
    expected: np.ndarray


def _typical(counts: np.ndarray, centres: np.ndarray) -> float:
    """⟨x²⟩/⟨x⟩, which neither a threshold nor dark counts move much."""
    return float(counts @ centres**2 / (counts @ centres))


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


def fit_spectrum(
    counts: np.ndarray, centres: np.ndarray, templates: np.ndarray, lowest_kev: float
) -> SpectrumFit | None:
    """The mean and σ of the multinomial likelihood, ln L = Σ nᵢ ln pᵢ, over shifts and the rows of `templates`.

    The nᵢ are the counts above `lowest_kev`. None means that they are too few.
    """
    nominal = templates[NOMINAL]
    if counts.sum() < LEAST_COUNTS or not nominal.any():
        return None
    # Measured bin `start + j` is taken to be template bin j.
    start = round(np.log(_typical(counts, centres) / _typical(nominal, KEV) * KEV[0] / centres[0]) / STEP)
    window = np.arange(np.searchsorted(KEV, lowest_kev), len(KEV) - REACH)
    window = window[(window >= REACH) & (start + window > 0) & (start + window < len(counts) - 1)]
    observed = counts[start + window].astype(float)
    if observed.sum() < LEAST_COUNTS:
        return None
    shifts = np.arange(-REACH, REACH + 1)
    shapes = templates[:, window - shifts[:, None]].clip(0).astype(float)
    shapes = (1 - FLAT) * shapes / np.maximum(shapes.sum(axis=2, keepdims=True), 1e-30) + FLAT / len(window)
    log_likelihood = np.log(shapes) @ observed
    (row, row_error), (column, column_error) = _moments(log_likelihood)
    gain = centres[0] / KEV[0] * np.exp(STEP * (start + column - REACH))
    per_row, expected = np.log(WIDTHS[1] / WIDTHS[0]), shapes[round(row), round(column)] * observed.sum()
    inside = SHIFT_MARGIN < column < 2 * REACH - SHIFT_MARGIN and WIDTH_MARGIN < row < len(WIDTHS) - 1 - WIDTH_MARGIN
    misfit = abs(np.cumsum(observed - expected)).max() / observed.sum()
    converged = inside and misfit < MISFIT + MISFIT_BY_CHANCE / np.sqrt(observed.sum())
    width, kev = WIDTHS[0] * np.exp(per_row * row), centres[start + window] / gain
    return SpectrumFit(gain, STEP * column_error, width, per_row * row_error, converged, kev, observed, expected)
