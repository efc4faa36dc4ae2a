"""A binned lifetime spectrum, and the curve that is fitted to it.

Exponentials, and perhaps a prompt peak, lie under a sum of shifted Gaussians, on a flat background. With
u = (t − centre)/σ and r = σ/τ, the share of one exponential that comes after t is Φ(−u) + exp(r²/2 − r·u)·Φ(u − r),
so each bin's integral is exact.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import log_ndtr, ndtr, softmax, xlogy

from psloc.physics.constants import FWHM_PER_SIGMA, ORTHO_LIFETIME_NS

# Keeps the likelihood finite where the curve is empty.
_LEAST_EXPECTED = 1e-9
# Keeps an intensity finite where no three-photon decay is counted.
_LEAST_SEEN = 1e-3
# From this many σ after time zero, the curve changes slowly, and bins widen in proportion to the time.
_WIDENING_SIGMAS = 8


def widening_edges(sigma: float, first: float, last: float, bins_per_sigma: int) -> np.ndarray:
    scale = _WIDENING_SIGMAS * sigma
    low, high = np.arcsinh(np.array([first, last]) / scale)
    return scale * np.sinh(np.linspace(low, high, round(_WIDENING_SIGMAS * bins_per_sigma * (high - low)) + 1))


@dataclass(frozen=True)
class Binned:
    """Counts between edges in ns, with first estimates of time zero and of the resolution's σ.

    Where σ depends on the energy, `sigma_factors` scale it, each for one of the `factor_shares` of the counts.
    `used` says which bins are fitted, if not all are.
    """

    edges: np.ndarray
    counts: np.ndarray
    zero_ns: float
    sigma_ns: float
    sigma_factors: tuple[float, ...] = (1.0,)
    factor_shares: tuple[float, ...] = (1.0,)
    used: np.ndarray | bool = True

    @property
    def widths(self) -> np.ndarray:
        """Zero for a bin that is not fitted."""
        return np.diff(self.edges) * self.used

    def between(self, start: int, stop: int) -> "Binned":
        used = np.broadcast_to(self.used, len(self.counts))[start:stop]
        return replace(self, edges=self.edges[start : stop + 1], counts=self.counts[start:stop], used=used)


@dataclass(frozen=True)
class LifetimeModel:
    """What is known before the fit. A count of None is for the data to choose.

    `source` has the lifetime of each of the source's own components, and its share of all annihilations.
    The next five have the fixed values: one background at most, and shifts and weights for all Gaussians or none.
    `three_photon_efficiency` is the chance that a three-photon decay is counted, over that of a two-photon one.
    """

    components: int | None = None
    gaussians: int | None = None
    prompt: bool = False
    source: tuple[tuple[float, float], ...] = ()
    lifetimes_ns: tuple[float, ...] = ()
    fwhms_ns: tuple[float, ...] = ()
    shifts_ns: tuple[float, ...] = ()
    weights: tuple[float, ...] = ()
    backgrounds_per_ns: tuple[float, ...] = ()
    three_photon_efficiency: float | None = None

    def seen(self, log_lifetimes: np.ndarray) -> np.ndarray:
        """The share of each component that is counted. A share τ/142 ns of its decays have three photons."""
        missed = 0 if self.three_photon_efficiency is None else 1 - max(self.three_photon_efficiency, _LEAST_SEEN)
        return 1 - missed * np.minimum(np.exp(log_lifetimes) / ORTHO_LIFETIME_NS, 1)

    def placed(self, values: "Parameters") -> "Parameters":
        """Where shifts are fixed, the Gaussians follow the first one."""
        if not self.shifts_ns:
            return values
        shifts = np.array(self.shifts_ns[: len(values.centres)])
        return values._replace(centres=values.centres[0] + shifts - shifts[0])


class Parameters(NamedTuple):
    """Areas are in counts, over all time. The fixed lifetimes and widths come first."""

    background_per_ns: np.ndarray
    prompt: np.ndarray
    areas: np.ndarray
    log_lifetimes: np.ndarray
    centres: np.ndarray
    log_sigmas: np.ndarray
    log_weights: np.ndarray

    @property
    def vector(self) -> np.ndarray:
        return np.concatenate(self)

    def of(self, vector: np.ndarray) -> "Parameters":
        """Other numbers, in the same layout."""
        stops = np.cumsum([len(part) for part in self])
        return Parameters(*(vector[stop - len(part) : stop] for part, stop in zip(self, stops, strict=True)))

    def fwhm_ns(self) -> float:
        """Of the resolution, which is the sum of the Gaussians."""
        sigmas = np.exp(self.log_sigmas)
        if len(sigmas) == 1:
            return float(FWHM_PER_SIGMA * sigmas[0])
        heights = softmax(self.log_weights) / sigmas

        def height(time: float) -> float:
            return float(heights @ np.exp(-(((time - self.centres) / sigmas) ** 2) / 2))

        ends = self.centres.min() - 5 * sigmas.max(), self.centres.max() + 5 * sigmas.max()
        highest = max(self.centres, key=height)
        top = minimize_scalar(lambda time: -height(time), (highest - 0.01 * sigmas.min(), highest)).x
        left, right = (brentq(lambda time: height(time) - height(top) / 2, top, end) for end in ends)
        return float(right - left)


class Curve(NamedTuple):
    """The expected counts of each part in each bin, and the derivatives of their sum, by bin and parameter."""

    prompt: np.ndarray
    components: np.ndarray
    source: np.ndarray
    background: np.ndarray
    slopes: np.ndarray

    @property
    def signal(self) -> np.ndarray:
        return np.vstack([self.prompt, self.components, self.source]).sum(axis=0)

    @property
    def expected(self) -> np.ndarray:
        return self.signal + self.background + _LEAST_EXPECTED


def curve(data: Binned, model: LifetimeModel, values: Parameters) -> Curve:
    values = model.placed(values)
    count, (source_ns, source_shares) = len(values.areas), np.reshape(model.source, (-1, 2)).T
    source_per_area = source_shares / (1 - source_shares.sum())
    seen = model.seen(values.log_lifetimes)
    in_sample = (values.areas / seen).sum()
    areas = np.append(values.areas, source_per_area * in_sample)
    weights = softmax(values.log_weights)

    # The axes are lifetime, Gaussian, factor of σ and edge.
    lifetimes = np.append(np.exp(values.log_lifetimes), source_ns)[:, None, None, None]
    sigmas = np.outer(np.exp(values.log_sigmas), data.sigma_factors)[..., None]
    u, r = (data.edges - values.centres[:, None, None]) / sigmas, sigmas / lifetimes
    later, density = ndtr(-u), np.exp(-u * u / 2) / np.sqrt(2 * np.pi)
    alive = np.exp(r * (r / 2 - u) + log_ndtr(u - r))

    def in_bins(after_edges: np.ndarray) -> np.ndarray:
        return -np.diff(np.asarray(data.factor_shares) @ after_edges) * data.used

    def of_gaussians(of_prompt: np.ndarray, of_lifetimes: np.ndarray) -> np.ndarray:
        return weights[:, None] * in_bins(values.prompt * of_prompt + np.einsum("l,lgce->gce", areas, of_lifetimes))

    peak, shapes = (weights @ in_bins(later)).clip(0), (weights @ in_bins(later + alive)).clip(0)
    source, widths = source_per_area @ shapes[count:], data.widths
    by_gaussian = of_gaussians(later, later + alive)
    by_centre = of_gaussians(density / sigmas, alive / lifetimes)
    if model.shifts_ns:
        by_centre[0] = by_centre.sum(axis=0)
    by_lifetime = weights @ in_bins((r * (density - (r - u) * alive))[:count])
    by_lifetime += np.outer((1 - seen) / seen**2 * (values.log_lifetimes < np.log(ORTHO_LIFETIME_NS)), source)
    slopes = [
        widths,
        peak,
        shapes[:count] + source / seen[:, None],
        values.areas[:, None] * by_lifetime,
        by_centre,
        of_gaussians(density * u, r * (r * alive - density)),
        by_gaussian - np.outer(weights, by_gaussian.sum(axis=0)),
    ]
    prompt, components = values.prompt * peak, values.areas[:, None] * shapes[:count]
    background = values.background_per_ns * widths
    return Curve(prompt, components, in_sample * source, background, np.vstack(slopes).T)


def residuals(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Signed roots of the deviance, which stay near a unit Gaussian at low counts."""
    expected = np.maximum(expected, _LEAST_EXPECTED)
    return np.sign(counts - expected) * np.sqrt(2 * (expected - counts + xlogy(counts, counts / expected)).clip(0))
