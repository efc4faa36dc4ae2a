"""The Poisson-likelihood fit of a lifetime spectrum from one start: its limits, its errors, and how it can fail."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares, nnls
from scipy.special import gammaln, xlogy

from psloc.analyses.positronium.lifetime.model import Binned, Curve, LifetimeModel, Parameters, curve, residuals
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

# The greatest misfit of an answer. Measured spectra that are well described reach 1.5%, and a missing component
# that moves the other lifetimes by 10% gives 3% or more.
_MOST_MISFIT = 0.025
# A prompt peak and one lifetime, if asked for, lump the short lifetimes into the peak. In the presets that misses it
# by up to 6.5%.
_MOST_LUMPED_MISFIT = 0.08
# The deviance may exceed its mean by this many standard deviations before the excess counts as misfit.
_NOISE_ALLOWANCE = 3.5
# Two lifetimes are told apart when they differ by this many times their combined error.
_LEAST_SEPARATION = 2.5
# Noise in a flat spectrum gives its best peak a deviance of less than this to explain.
_LEAST_PEAK_DEVIANCE = 50.0
# Without a prompt peak, a spectrum whose longest lifetime is under this share of σ is just a peak.
_LEAST_TAIL = 0.5
# The range must hold this share of the counts that the fit gives to the peak and the components.
_LEAST_INSIDE = 0.2
# A prompt peak with less than this share of the components' counts is held where it is.
_LEAST_PROMPT = 0.002
# A logarithm this near its limit has run into it.
_AT_LIMIT = 0.01
# Gives a parameter that the data do not determine a huge error, and not an infinite one.
_RIDGE = 1e-12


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
    allow("background_per_ns", 0, np.inf, model.backgrounds_per_ns)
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
    linear = len(values.background_per_ns) + len(values.prompt) + len(values.areas)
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
    """Least squares of the signed roots of the deviance 2·Σ(μ − n + n·ln(n/μ)), which maximises the likelihood."""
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
        # The root's derivative by the expected count, with its limit where the formula is 0/0.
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


class LifetimeFit:
    """The errors come from the inverse of the Fisher information. Each of `failures` also says what to try."""

    def __init__(self, data: Binned, model: LifetimeModel, minimum: Minimum) -> None:
        self.data, self.model, self.values, self.deviance = data, model, model.placed(minimum.values), minimum.deviance
        self.low, self.high = limits(data, model, self.values)
        self.free = self.low.vector < self.high.vector
        # A small prompt peak does just what an earlier time zero does, so a vanishing one would void every error.
        self.lost_prompt = model.prompt and bool(self.values.prompt.sum() < _LEAST_PROMPT * self.values.areas.sum())
        self.free[len(self.values.background_per_ns)] &= not self.lost_prompt
        found = self.curve_in(data)
        self.signal, self.background = float(found.signal.sum()), float(found.background.sum())
        # A background near zero is known to about one count in the range, and not better.
        variance = found.expected + np.diff(data.edges) / np.ptp(data.edges)
        slopes = found.slopes[:, self.free] / np.sqrt(variance)[:, None]
        scale = np.linalg.norm(slopes, axis=0) + _RIDGE
        information = (slopes / scale).T @ (slopes / scale) + _RIDGE * np.eye(len(scale))
        self.covariance = np.linalg.inv(information) / np.outer(scale, scale)
        errors = np.zeros(len(self.free))
        errors[self.free] = np.sqrt(abs(np.diag(self.covariance)))
        self.errors = self.values.of(errors)
        self.degrees_of_freedom = self.freedom_of(found.expected)
        self.failures = self._failures(minimum.converged)

    def curve_in(self, bins: Binned) -> Curve:
        return curve(bins, self.model, self.values)

    def freedom_of(self, expected: np.ndarray) -> int:
        """The mean deviance of a right curve. A bin adds 1 if it expects many counts, and 0 if it expects none."""
        means, counts = np.geomspace(1e-9, 50, 200)[:, None], np.arange(120)
        chances = np.exp(xlogy(counts, means) - means - gammaln(counts + 1))
        deviances = (chances * residuals(counts, means) ** 2).sum(axis=1)
        return max(round(np.interp(expected, means[:, 0], deviances, right=1).sum() - self.free.sum()), 1)

    @property
    def misfit(self) -> float:
        """The RMS relative difference of spectrum and curve, weighted by counts, beyond what noise explains.

        Unlike a p-value, it stays the same as counts are added.
        """
        noise = self.degrees_of_freedom + _NOISE_ALLOWANCE * np.sqrt(2 * self.degrees_of_freedom)
        return float(np.sqrt(max(self.deviance - noise, 0) / max(self.signal, 1)))

    @property
    def has_peak(self) -> bool:
        counts, widths = self.data.counts, self.data.widths
        flat = float((residuals(counts, counts.sum() * widths / widths.sum()) ** 2).sum())
        return flat - self.deviance >= _LEAST_PEAK_DEVIANCE and self.signal >= 1

    def _failures(self, converged: bool) -> list[str]:
        if not self.has_peak:
            return ["no decay stands out from a flat background: are these only random coincidences?"]
        found, is_lumped = [], self.model.prompt and self.model.components == 1
        if self.misfit > (most := _MOST_LUMPED_MISFIT if is_lumped else _MOST_MISFIT):
            found.append(
                f"the curve misses the spectrum by {self.misfit:.1%}, and at most {most:.1%} is allowed: try "
                "more --components or --gaussians, or a --range without false peaks, and check the time calibration"
            )
        found += self._lifetime_failures()
        if self.signal < _LEAST_INSIDE * (self.values.areas.sum() + self.values.prompt.sum()):
            found.append("most of its counts lie outside the range: fit a --range that holds the peak and the tail")
        if not converged:
            found.append("it did not converge: try fewer --components, or --fix a lifetime")
        is_one_free_gaussian = len(self.values.centres) == 1 and not self.model.fwhms_ns
        if is_one_free_gaussian and self.high.log_sigmas[0] - self.values.log_sigmas[0] < _AT_LIMIT:
            found.append("the resolution's width is at its limit: check the time calibration, or --fix fwhm_ns")
        longest_ns = np.exp(self.values.log_lifetimes.max())
        if not self.model.prompt and longest_ns < _LEAST_TAIL * self.values.fwhm_ns() / FWHM_PER_SIGMA:
            found.append("the peak has no tail that could be a decay: is this a lifetime spectrum?")
        return found

    def _lifetime_failures(self) -> list[str]:
        logs, errors = self.values.log_lifetimes, self.errors.log_lifetimes
        low, high = self.low.log_lifetimes, self.high.log_lifetimes
        at_limit = (low < high) & (np.minimum(logs - low, high - logs) < _AT_LIMIT)
        names, advice = [f"{lifetime:.3g} ns" for lifetime in np.exp(logs)], "try fewer --components, or --fix one"
        if at_limit.any():
            return [f"the lifetime of {names[np.argmax(at_limit)]} is at its limit: {advice}"]
        if not (errors < 1).all():
            return [f"the lifetime of {names[np.argmax(errors)]} has no valid error, or one above its value: {advice}"]
        return [
            f"the lifetimes of {names[one]} and {names[other]} can't be told apart: {advice}"
            for one, other in pairwise(np.argsort(logs))
            if logs[other] - logs[one] <= _LEAST_SEPARATION * np.hypot(errors[one], errors[other])
        ]
