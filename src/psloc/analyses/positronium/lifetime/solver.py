"""The Poisson-likelihood fit of a lifetime spectrum from one start, within the parameters' limits."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares, nnls

from psloc.analyses.positronium.lifetime.model import Binned, LifetimeModel, Parameters, curve, residuals
from psloc.physics.constants import FWHM_PER_SIGMA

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


def limits(data: Binned, model: LifetimeModel, like: Parameters) -> tuple[Parameters, Parameters]:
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


def with_areas(data: Binned, model: LifetimeModel, values: Parameters) -> Parameters:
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


class Minimum(NamedTuple):
    values: Parameters
    deviance: float
    converged: bool


def minimise(data: Binned, model: LifetimeModel, start: Parameters, steps: int) -> Minimum:
    """Least squares of the deviance's roots, which is the Poisson likelihood's maximum."""
    low, high = (side.vector for side in limits(data, model, start))
    free, first = low < high, start.vector.clip(low, high)
    last: dict[str, np.ndarray] = {}

    def values_at(x: np.ndarray) -> Parameters:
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
    return Minimum(values_at(found.x), 2 * found.cost, found.status > 0)
