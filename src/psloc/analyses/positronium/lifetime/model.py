"""The curve of a lifetime spectrum, and its Poisson-likelihood fit from one start.

Exponentials, and perhaps a prompt peak, lie under a sum of shifted Gaussians, on a flat background. With
u = (t − centre)/σ and r = σ/τ, the share of one exponential that comes after t is Φ(−u) + exp(r²/2 − r·u)·Φ(u − r),
so each bin's integral is exact.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares, nnls
from scipy.special import log_ndtr, ndtr, softmax, xlogy

from psloc.physics.constants import FWHM_PER_SIGMA

# Keeps the likelihood finite where the curve is empty.
LEAST_EXPECTED = 1e-9
# A fit has converged when a step lowers the deviance by less than this share.
_TOLERANCE = 1e-7
# A lifetime below this share of the resolution's σ only shifts the peak.
_SHORTEST_IN_SIGMAS = 0.1
# A lifetime above this many times the range is a flat background.
_LONGEST_IN_RANGES = 3.0
# A single Gaussian may be this many times narrower or wider than was first estimated.
_WIDTH_FREEDOM = 20.0
# Several must stay parts of one peak, or they would stand in for components and false peaks. These are their least
# and greatest widths and their greatest shift, in units of the estimated σ, and the greatest ratio of their weights.
_PART_WIDTHS, _PART_SHIFT, _PART_WEIGHTS = (0.4, 4.0), 2.0, 1e4


@dataclass(frozen=True)
class Binned:
    """Counts between edges in ns, with first estimates of time zero and of the resolution's σ.

    Where the resolution depends on a known quantity, `widenings` are its factors, and `classes` their shares.
    `used` says which bins are fitted, if not all are.
    """

    edges: np.ndarray
    counts: np.ndarray
    zero_ns: float
    sigma_ns: float
    widenings: tuple[float, ...] = (1.0,)
    classes: tuple[float, ...] = (1.0,)
    used: np.ndarray | bool = True

    @property
    def widths(self) -> np.ndarray:
        """Zero for a bin that is not fitted."""
        return np.diff(self.edges) * self.used

    def between(self, start: int, stop: int) -> "Binned":
        used = np.broadcast_to(self.used, len(self.counts))[start:stop]
        return replace(self, edges=self.edges[start : stop + 1], counts=self.counts[start:stop], used=used)


@dataclass(frozen=True)
class Model:
    """What is known before the fit. A count of None is for the data to choose.

    `source` has the lifetime of each of the source's own components, and its share of all annihilations.
    `shifts_ns` and `weights` are empty, or have a value for every Gaussian.
    """

    components: int | None = None
    gaussians: int | None = None
    prompt: bool = False
    source: tuple[tuple[float, float], ...] = ()
    lifetimes_ns: tuple[float, ...] = ()
    fwhms_ns: tuple[float, ...] = ()
    background_per_ns: float | None = None
    shifts_ns: tuple[float, ...] = ()
    weights: tuple[float, ...] = ()

    def placed(self, values: "Values") -> "Values":
        """Where shifts are fixed, the Gaussians follow the first one."""
        if not self.shifts_ns:
            return values
        shifts = np.array(self.shifts_ns[: len(values.centres)])
        return values._replace(centres=values.centres[0] + shifts - shifts[0])


class Values(NamedTuple):
    """The parameters. Areas are in counts, over all time. The fixed lifetimes and widths come first."""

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

    def of(self, vector: np.ndarray) -> "Values":
        """Other numbers, in the same layout."""
        stops = np.cumsum([len(part) for part in self])
        return Values(*(vector[stop - len(part) : stop] for part, stop in zip(self, stops, strict=True)))


class Curve(NamedTuple):
    """Expected counts in each bin: of the prompt peak, each component, the source and the background."""

    parts: np.ndarray
    # The derivatives of the sum, by bin and parameter.
    slopes: np.ndarray

    @property
    def expected(self) -> np.ndarray:
        return self.parts.sum(axis=0) + LEAST_EXPECTED


def curve(data: Binned, model: Model, values: Values) -> Curve:
    values = model.placed(values)
    count, (source_ns, source_shares) = len(values.areas), np.reshape(model.source, (-1, 2)).T
    source_per_area = source_shares / (1 - source_shares.sum())
    areas = np.append(values.areas, source_per_area * values.areas.sum())
    weights = softmax(values.log_weights)

    # The axes are lifetime, Gaussian, class and edge.
    lifetimes = np.append(np.exp(values.log_lifetimes), source_ns)[:, None, None, None]
    sigmas = np.outer(np.exp(values.log_sigmas), data.widenings)[..., None]
    u, r = (data.edges - values.centres[:, None, None]) / sigmas, sigmas / lifetimes
    later, density = ndtr(-u), np.exp(-u * u / 2) / np.sqrt(2 * np.pi)
    alive = np.exp(r * (r / 2 - u) + log_ndtr(u - r))

    def in_bins(after_edges: np.ndarray) -> np.ndarray:
        return -np.diff(np.asarray(data.classes) @ after_edges) * data.used

    def of_gaussians(of_prompt: np.ndarray, of_lifetimes: np.ndarray) -> np.ndarray:
        return weights[:, None] * in_bins(values.prompt * of_prompt + np.einsum("l,lgce->gce", areas, of_lifetimes))

    peak, shapes = (weights @ in_bins(later)).clip(0), (weights @ in_bins(later + alive)).clip(0)
    source, widths = source_per_area @ shapes[count:], data.widths
    by_gaussian = of_gaussians(later, later + alive)
    by_centre = of_gaussians(density / sigmas, alive / lifetimes)
    if model.shifts_ns:
        by_centre[0] = by_centre.sum(axis=0)
    slopes = [
        widths,
        peak,
        shapes[:count] + source,
        values.areas[:, None] * (weights @ in_bins((r * (density - (r - u) * alive))[:count])),
        by_centre,
        of_gaussians(density * u, r * (r * alive - density)),
        by_gaussian - np.outer(weights, by_gaussian.sum(axis=0)),
    ]
    parts = [
        values.prompt * peak,
        values.areas[:, None] * shapes[:count],
        values.areas.sum() * source,
        values.background_per_ns * widths,
    ]
    return Curve(np.vstack(parts), np.vstack(slopes).T)


def residuals(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Signed roots of the deviance, which stay near a unit Gaussian at low counts."""
    return np.sign(counts - expected) * np.sqrt(2 * (expected - counts + xlogy(counts, counts / expected)).clip(0))


def limits(data: Binned, model: Model, like: Values) -> tuple[Values, Values]:
    """The least and the greatest of each parameter. For a fixed one they are equal."""
    low, high = (like.of(np.full(len(like.vector), limit)) for limit in (0.0, np.inf))

    def allow(name: str, least: float, most: float, fixed: np.ndarray | tuple[float, ...] = ()) -> None:
        for side, limit in ((low, least), (high, most)):
            part = getattr(side, name)
            part[:] = limit
            part[: len(fixed)] = fixed[: len(part)]

    sigma, span = data.sigma_ns, data.edges[-1] - data.edges[0]
    several = len(like.centres) > 1
    narrowest, widest = np.log(sigma * np.array(_PART_WIDTHS if several else (1 / _WIDTH_FREEDOM, _WIDTH_FREEDOM)))
    shift = _PART_SHIFT * sigma if several else span
    allow("prompt", 0, np.inf if model.prompt else 0)
    allow("background_per_ns", 0, np.inf, () if model.background_per_ns is None else (model.background_per_ns,))
    longest = _LONGEST_IN_RANGES * max(span, sigma)
    allow("log_lifetimes", np.log(_SHORTEST_IN_SIGMAS * sigma), np.log(longest), np.log(model.lifetimes_ns))
    allow("centres", data.zero_ns - shift, data.zero_ns + shift)
    if model.shifts_ns:
        low.centres[1:] = high.centres[1:] = data.zero_ns
    allow("log_sigmas", narrowest, widest, np.log(np.divide(model.fwhms_ns, FWHM_PER_SIGMA)))
    log_weights = np.log(model.weights or (1.0,))
    allow("log_weights", -np.log(_PART_WEIGHTS), np.log(_PART_WEIGHTS), log_weights - log_weights[0])
    return low, high


def with_areas(data: Binned, model: Model, values: Values) -> Values:
    """The background, prompt peak and areas that suit the other values, by linear least squares."""
    linear = 2 + len(values.areas)
    errors = np.sqrt(data.counts + 1)
    design = curve(data, model, values).slopes[:, :linear] / errors[:, None]
    if not model.prompt:
        design[:, 1] = 0
    found = nnls(design, data.counts / errors, maxiter=100 * linear)[0]
    # A part that starts at zero would give its lifetime no slope to follow.
    least = 1e-3 * data.counts.sum() * np.append(1e-3 / np.ptp(data.edges), np.ones(linear - 1))
    return values.of(np.append(np.maximum(found, least), values.vector[linear:]))


class Fit(NamedTuple):
    values: Values
    deviance: float
    converged: bool


def minimise(data: Binned, model: Model, start: Values, steps: int) -> Fit:
    """Least squares of the deviance's roots, which is the Poisson likelihood's maximum."""
    low, high = (side.vector for side in limits(data, model, start))
    free, first = low < high, start.vector.clip(low, high)
    last: dict[str, np.ndarray] = {}

    def values_at(x: np.ndarray) -> Values:
        vector = first.copy()
        vector[free] = x
        return start.of(vector)

    def roots(x: np.ndarray) -> np.ndarray:
        found = curve(data, model, values_at(x))
        expected = found.expected
        root = residuals(data.counts, expected)
        tiny = abs(root) < 1e-3
        factor = np.where(tiny, -(expected**-0.5), (1 - data.counts / expected) / np.where(tiny, 1, root))
        last["slopes"] = factor[:, None] * found.slopes[:, free]
        return root

    # The solver asks for the slopes only at the point that it has just tried.
    # Its steps overflow where the data do not determine a parameter, which the fit's errors then show.
    with np.errstate(all="ignore"):
        bounds, ending = (low[free], high[free]), {"ftol": _TOLERANCE, "xtol": None, "max_nfev": steps}
        found = least_squares(roots, first[free], lambda _: last["slopes"], bounds, x_scale="jac", **ending)
    return Fit(values_at(found.x), 2 * found.cost, found.status > 0)
