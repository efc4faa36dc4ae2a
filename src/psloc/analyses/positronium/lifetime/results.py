"""What a lifetime fit measures, with errors, and the ways in which it can have failed."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import gammaln, softmax, xlogy

from psloc.analyses.positronium.lifetime.model import (
    FWHM_PER_SIGMA,
    LEAST_EXPECTED,
    Binned,
    Fit,
    Model,
    Values,
    curve,
    limits,
    residuals,
)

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
# A logarithm this near its limit has run into it.
_AT_LIMIT = 0.01
# Gives a parameter that the data do not determine a huge error, and not an infinite one.
_RIDGE = 1e-12


def _fwhm_ns(values: Values) -> float:
    """Of the sum of the Gaussians."""
    sigmas = np.exp(values.log_sigmas)
    if len(sigmas) == 1:
        return float(FWHM_PER_SIGMA * sigmas[0])
    heights = softmax(values.log_weights) / sigmas

    def height(time: float) -> float:
        return float(heights @ np.exp(-(((time - values.centres) / sigmas) ** 2) / 2))

    ends = values.centres.min() - 5 * sigmas.max(), values.centres.max() + 5 * sigmas.max()
    highest = max(values.centres, key=height)
    top = minimize_scalar(lambda time: -height(time), (highest - 0.01 * sigmas.min(), highest)).x
    left, right = (brentq(lambda time: height(time) - height(top) / 2, top, end) for end in ends)
    return float(right - left)


class Measured:
    """A fit with its errors, which come from the inverse of the Fisher information."""

    def __init__(self, data: Binned, model: Model, fit: Fit) -> None:
        self.data, self.model, self.fit, self.values = data, model, fit, model.placed(fit.values)
        self.low, self.high = limits(data, model, fit.values)
        self.free = self.low.vector < self.high.vector
        found = curve(data, model, fit.values)
        self.signal = float(found.parts[:-1].sum())
        self.background = float(found.parts[-1].sum())
        # A background near zero is known to about one count in the range, and not better.
        variance = found.expected + np.diff(data.edges) / np.ptp(data.edges)
        slopes = found.slopes[:, self.free] / np.sqrt(variance)[:, None]
        scale = np.linalg.norm(slopes, axis=0) + _RIDGE
        information = (slopes / scale).T @ (slopes / scale) + _RIDGE * np.eye(len(scale))
        self.covariance = np.linalg.inv(information) / np.outer(scale, scale)
        errors = np.zeros(len(self.free))
        errors[self.free] = np.sqrt(abs(np.diag(self.covariance)))
        self.errors = fit.values.of(errors)
        self.degrees_of_freedom = self.freedom_of(found.expected)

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
        return float(np.sqrt(max(self.fit.deviance - noise, 0) / max(self.signal, 1)))

    @property
    def has_peak(self) -> bool:
        counts, widths = self.data.counts, self.data.widths
        flat = float((residuals(counts, counts.sum() * widths / widths.sum() + LEAST_EXPECTED) ** 2).sum())
        return flat - self.fit.deviance >= _LEAST_PEAK_DEVIANCE and self.signal >= 1

    def failures(self) -> list[str]:
        """Each says what failed, and what to try."""
        if not self.has_peak:
            return ["no decay stands out from a flat background: are these only random coincidences?"]
        found = self._lifetime_failures()
        most = _MOST_LUMPED_MISFIT if self.model.prompt and self.model.components == 1 else _MOST_MISFIT
        if self.misfit > most:
            found.insert(
                0,
                f"the curve misses the spectrum by {self.misfit:.1%}, and at most {most:.1%} is allowed: try "
                "more --components or --gaussians, or a --range without false peaks, and check the time calibration",
            )
        if self.signal < _LEAST_INSIDE * (self.values.areas.sum() + self.values.prompt.sum()):
            found.append("most of its counts lie outside the range: fit a --range that holds the peak and the tail")
        if not self.fit.converged:
            found.append("it did not converge: try fewer --components, or --fix a lifetime")
        if len(self.values.centres) == 1 and self._at_limit("log_sigmas", self.high).any():
            found.append("the resolution's width is at its limit: check the time calibration, or --fix fwhm_ns")
        if not self.model.prompt and np.exp(self.values.log_lifetimes.max()) < _LEAST_TAIL * self._sigma_ns():
            found.append("the peak has no tail that could be a decay: is this a lifetime spectrum?")
        return found

    def _sigma_ns(self) -> float:
        return _fwhm_ns(self.values) / FWHM_PER_SIGMA

    def _at_limit(self, name: str, limit: Values) -> np.ndarray:
        is_free = getattr(self.low, name) < getattr(self.high, name)
        return is_free & (abs(getattr(self.values, name) - getattr(limit, name)) < _AT_LIMIT)

    def _lifetime_failures(self) -> list[str]:
        logs, errors = self.values.log_lifetimes, self.errors.log_lifetimes
        at_limit = self._at_limit("log_lifetimes", self.low) | self._at_limit("log_lifetimes", self.high)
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

    def _quantities(self, values: Values) -> dict[str, np.ndarray]:
        values = self.model.placed(values)
        lifetimes, weights = np.exp(values.log_lifetimes), softmax(values.log_weights)
        sample, zero = values.areas.sum(), weights @ values.centres
        # As if the range held all of every component.
        total = sample / (1 - sum(share for _, share in self.model.source)) + values.prompt + self.background
        fwhm = _fwhm_ns(values)
        found = {
            "components.lifetime_ns": lifetimes,
            "components.intensity": values.areas / sample,
            "components.share": values.areas / total,
            "mean_lifetime_ns": values.areas @ lifetimes / sample,
            "prompt_share": values.prompt / total,
            "zero_ns": zero,
            "fwhm_ns": fwhm,
            "sigma_ns": fwhm / FWHM_PER_SIGMA,
            "background_per_ns": values.background_per_ns,
            "gaussians.fwhm_ns": FWHM_PER_SIGMA * np.exp(values.log_sigmas),
            "gaussians.shift_ns": values.centres - zero,
            "gaussians.weight": weights,
        }
        return {name: np.atleast_1d(value) for name, value in found.items()}

    def results(self) -> dict[str, Any]:
        """Each quantity beside its error, which is propagated through numerical derivatives."""
        central, vector = self._quantities(self.values), self.values.vector
        steps = 1e-4 * np.minimum(self.errors.vector, abs(vector) + self.data.sigma_ns)[self.free]
        moves = np.eye(len(vector))[self.free] * steps[:, None]
        moved = [self._quantities(self.values.of(vector + move)) for move in moves]
        results: dict[str, Any] = {
            "components": [{} for _ in self.values.areas],
            "gaussians": [{} for _ in self.values.centres],
        }
        for name, values in central.items():
            slopes = (np.array([other[name] for other in moved]) - values) / steps[:, None]
            errors = np.sqrt(abs(np.einsum("pq,pr,rq->q", slopes, self.covariance, slopes)))
            group, _, key = name.rpartition(".")
            for row, value, error in zip(results[group] if group else [results], values, errors, strict=True):
                row |= {key: float(value), f"{key}_error": float(error)}
        results["components"].sort(key=lambda component: component["lifetime_ns"])
        results["gaussians"].sort(key=lambda gaussian: -gaussian["weight"])
        return results
