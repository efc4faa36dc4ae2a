"""Spectra in bins of equal ratio, where a gain is a shift, and the fit of a simulated one to a measured one."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import RectBivariateSpline
from scipy.special import ndtr

from psloc.physics.constants import ELECTRON_KEV

STEP = 0.005
# Energies from 4 keV to 4 MeV, with 511 keV at a bin's centre, and amplitudes from 0.001 to 10⁶.
KEV = ELECTRON_KEV * np.exp(STEP * np.arange(-970, 412))
AMPLITUDE = 1e-3 * np.exp(STEP * np.arange(4145))
# The resolutions tried, as factors on the expected one, and the shifts tried around the first estimate.
WIDTHS = np.exp(np.linspace(-1.2, 1.2, 25))
REACH = 70
# The share of a window that is allowed to be flat, for pile-up and whatever else the template lacks.
FLAT = 1e-3
LEAST_COUNTS = 15


def bin_of(values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.rint(np.log(np.maximum(values, 1e-9) / centres[0]) / STEP).clip(0, len(centres) - 1).astype(np.intp)


def histograms(index: np.ndarray, rows: int, values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """One spectrum for each value of `index`."""
    flat = index.astype(np.intp) * len(centres) + bin_of(values, centres)
    return np.bincount(flat, minlength=rows * len(centres)).reshape(rows, -1)


def smeared(true: np.ndarray, sigma_kev: float) -> np.ndarray:
    """True spectra as [spectrum, width, bin], with a σ at 511 keV that is `sigma_kev` times each of `WIDTHS`."""
    edges = np.append(KEV * np.exp(-STEP / 2), np.inf)
    distance = ((edges - KEV[:, None]) / (sigma_kev * np.sqrt(KEV / ELECTRON_KEV))[:, None]).astype(np.float32)
    return np.stack([true.astype(np.float32) @ np.diff(ndtr(distance / np.float32(width))) for width in WIDTHS], axis=1)


class Fit(NamedTuple):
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
    for _ in range(3):
        values = spline(*axes)
        near = np.nonzero(values > values.max() - 15)
        spans = [
            grid[[max(n.min() - 1, 0), min(n.max() + 1, len(grid) - 1)]] for grid, n in zip(axes, near, strict=True)
        ]
        axes = [np.linspace(low, high, 61) for low, high in spans]
    weight = np.exp((values := spline(*axes)) - values.max())
    found = []
    for grid, marginal in zip(axes, (weight.sum(axis=1), weight.sum(axis=0)), strict=True):
        mean = np.average(grid, weights=marginal)
        found.append((mean, np.sqrt(np.average((grid - mean) ** 2, weights=marginal))))
    return np.array(found)


def fit_spectrum(counts: np.ndarray, centres: np.ndarray, templates: np.ndarray, lowest_kev: float) -> Fit | None:
    """The multinomial likelihood of the counts above `lowest_kev`, over shifts and over the rows of `templates`.

    None means too few counts.
    """
    nominal = templates[len(templates) // 2]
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
    # It has failed if it ends at the edge of what was tried, or if the shapes differ by far more than chance.
    misfit = abs(np.cumsum(observed - expected)).max() / observed.sum()
    converged = (
        2 < column < 2 * REACH - 2 and 0.3 < row < len(WIDTHS) - 1.3 and misfit < 0.06 + 2 / np.sqrt(observed.sum())
    )
    width = WIDTHS[0] * np.exp(per_row * row)
    return Fit(
        gain,
        STEP * column_error,
        width,
        per_row * row_error,
        converged,
        centres[start + window] / gain,
        observed,
        expected,
    )
