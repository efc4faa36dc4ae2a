"""The search for the components and Gaussians that a spectrum supports. They are added one at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from psloc.analyses.positronium.lifetime.fit import LifetimeFit, Minimum, minimise, with_areas
from psloc.analyses.positronium.lifetime.model import Binned, LifetimeModel, Parameters
from psloc.core.errors import InputError

MOST_COMPONENTS, MOST_GAUSSIANS = 5, 3
# The smallest spectrum that is fitted.
LEAST_COUNTS, LEAST_BINS = 200, 16
# The fall in deviance that earns a further component, or Gaussian. By χ², noise gives it once in some 400 spectra.
_COMPONENT_COST, _GAUSSIAN_COST = 12.0, 14.0
# The last component must lower the deviance by twice what its two parameters gain from noise.
_LEAST_GAIN = 4.0
# A component that was not asked for must have its lifetime and its area to this relative error.
_WELL_MEASURED = 1 / 3
# Two fits agree where their lifetimes are within this many errors.
_AGREEMENT = 2.0
# Beyond the usual number, a component must also lower the misfit by this much, in quadrature.
_WORTHWHILE_MISFIT = 0.015
# Every start gets a few steps, and the best one goes on to its minimum.
_TRIAL_STEPS, _FINAL_STEPS = 25, 500
# A further Gaussian's shift in σ, its relative width and its relative weight: wings, a shoulder on either side.
_NEW_GAUSSIANS = ((0.0, 1.8, 0.1), (-0.7, 1.2, 0.3), (0.7, 1.2, 0.3))
# A starting lifetime stands clear of the resolution at this many σ, and dies out if the range is this many times it.
_CLEAR_SIGMAS, _RANGE_LIFETIMES = 4, 6
# A sample has para-positronium, whose lifetime is known, direct annihilation and ortho-positronium.
_SAMPLE_COMPONENTS, _PARA_NS = 3, 0.125


def require_bins(bins: int) -> None:
    if bins < LEAST_BINS:
        raise InputError(f"the spectrum spans {bins} bins, and a fit needs {LEAST_BINS}: state a wider --range")


def _score(fit: LifetimeFit) -> float:
    """The deviance, and the cost of the parameters."""
    return fit.deviance + _COMPONENT_COST * len(fit.values.areas) + _GAUSSIAN_COST * len(fit.values.centres)


def _is_well_measured(fit: LifetimeFit) -> bool:
    return bool((np.maximum(fit.errors.log_lifetimes, fit.errors.areas / fit.values.areas) < _WELL_MEASURED).all())


def _agrees(fit: LifetimeFit, other: LifetimeFit) -> bool:
    order = np.argsort(other.values.log_lifetimes)
    apart = abs(np.sort(fit.values.log_lifetimes) - other.values.log_lifetimes[order])
    return bool((apart <= _AGREEMENT * other.errors.log_lifetimes[order]).all())


class Search:
    def __init__(self, data: Binned, model: LifetimeModel) -> None:
        self.data, self.model, self.least_components = data, model, max(len(model.lifetimes_ns), 1)
        self.log_short, self.log_long = np.log([_CLEAR_SIGMAS * data.sigma_ns, np.ptp(data.edges) / _RANGE_LIFETIMES])
        self._minima: dict[tuple[int, int], Minimum] = {}

    def best(self, usual: int = 0) -> LifetimeFit:
        """The fit of the model's own number of components, or else of the best number.

        The `usual` number is kept unless it fails, or another describes the spectrum much better.
        """
        if self.model.components:
            return self._with_components(self.model.components)
        tried = [self._with_components(self.least_components)]
        for components in range(self.least_components + 1, MOST_COMPONENTS + 1):
            tried.append(self._with_components(components))
            if components >= usual and _score(tried[-1]) >= _score(tried[-2]) and not all(x.failures for x in tried):
                break
        sound = [one for one in tried if not one.failures]
        best = min([one for one in sound if _is_well_measured(one)] or sound or tried, key=_score)
        for one in sound:
            tolerated = max(_WORTHWHILE_MISFIT**2 * one.signal, _COMPONENT_COST)
            if len(one.values.areas) == usual and one.deviance - best.deviance < tolerated:
                return one
        return best

    def _with_components(self, components: int) -> LifetimeFit:
        """With the best number of Gaussians. If that fit fails, one with fewer may do, if its lifetimes agree."""
        if self.model.gaussians:
            return self._fit(components, self.model.gaussians)
        tried = [self._fit(components, 1)]
        for gaussians in range(2, MOST_GAUSSIANS + 1):
            more = self._fit(components, gaussians)
            if _score(more) >= _score(tried[-1]):
                break
            tried.append(more)
        return next((one for one in tried[::-1] if not one.failures and _agrees(one, tried[-1])), tried[-1])

    def _fit(self, components: int, gaussians: int) -> LifetimeFit:
        fit, fewer = LifetimeFit(self.data, self.model, self._minimum(components, gaussians)), components - 1
        could_do_with_fewer = not fit.failures and fewer >= self.least_components
        if could_do_with_fewer and self._minimum(fewer, gaussians).deviance - fit.deviance < _LEAST_GAIN:
            fit.failures.append(f"the data do not support {components} components: try --components {fewer}")
        return fit

    def _minimum(self, components: int, gaussians: int) -> Minimum:
        if (components, gaussians) not in self._minima:
            data, model = self.data, self.model
            starts = (with_areas(data, model, start) for start in self._starts(components, gaussians))
            best = min((minimise(data, model, start, _TRIAL_STEPS) for start in starts), key=lambda one: one.deviance)
            self._minima[components, gaussians] = minimise(data, model, best.values, _FINAL_STEPS)
        return self._minima[components, gaussians]

    def _starts(self, components: int, gaussians: int) -> Iterator[Parameters]:
        if gaussians > 1:
            fewer = self._minimum(components, gaussians - 1).values
            main = np.argmax(fewer.log_weights)
            for shift, width, weight in _NEW_GAUSSIANS:
                yield fewer._replace(
                    centres=np.append(fewer.centres, fewer.centres[main] + shift * np.exp(fewer.log_sigmas[main])),
                    log_sigmas=np.append(fewer.log_sigmas, fewer.log_sigmas[main] + np.log(width)),
                    log_weights=np.append(fewer.log_weights, fewer.log_weights[main] + np.log(weight)),
                )
            if components > 1:
                yield from self._with_a_component(self._minimum(components - 1, gaussians).values)
            return
        # A fit with too few components distorts its Gaussian, so that starts afresh.
        known = self._minimum(components - 1, 1).values.log_lifetimes if components > 1 else np.empty(0)
        zero, sigma = np.array([self.data.zero_ns]), np.log([self.data.sigma_ns])
        fewer = Parameters(np.zeros(1), np.zeros(1), np.ones(len(known)), known, zero, sigma, np.zeros(1))
        yield from self._with_a_component(fewer)
        # And one start that is independent of the fits before it.
        spread = np.linspace(self.log_short, self.log_long, components)
        yield fewer._replace(areas=np.ones(components), log_lifetimes=spread)

    def _with_a_component(self, fewer: Parameters) -> Iterator[Parameters]:
        """The next fixed lifetime, or else a new one below, between and beyond those that there are."""
        known = np.sort(fewer.log_lifetimes)
        if len(known) < len(self.model.lifetimes_ns):
            tried = np.log([self.model.lifetimes_ns[len(known)]])
        else:
            known = known if len(known) else np.array([self.log_short])
            tried = np.array([known[0] - 1, *(known[1:] + known[:-1]) / 2, known[-1] + 1, self.log_long])
        for new in tried:
            yield fewer._replace(areas=np.append(fewer.areas, 1), log_lifetimes=np.append(fewer.log_lifetimes, new))


def best_for_sample(data: Binned, model: LifetimeModel) -> LifetimeFit:
    """With para-positronium's lifetime held, unless the user holds others, or the data speak against it."""
    if model.lifetimes_ns or (model.components or _SAMPLE_COMPONENTS) < _SAMPLE_COMPONENTS:
        return Search(data, model).best(_SAMPLE_COMPONENTS)
    held = Search(data, replace(model, lifetimes_ns=(_PARA_NS,))).best(_SAMPLE_COMPONENTS)
    if held.failures or len(held.values.areas) < _SAMPLE_COMPONENTS or held.errors.areas.max() > held.signal:
        return Search(data, model).best()
    free = LifetimeFit(data, model, minimise(data, model, held.values, _FINAL_STEPS))
    return free if not free.failures and held.deviance - free.deviance > _COMPONENT_COST else held
