"""How many components and Gaussians the data support."""

from typing import NamedTuple

import numpy as np

from psloc.analyses.positronium.lifetime.model import Binned, Model
from psloc.analyses.positronium.lifetime.results import Measured
from psloc.analyses.positronium.lifetime.search import Search

MOST_COMPONENTS, MOST_GAUSSIANS = 5, 3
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


class Choice(NamedTuple):
    measured: Measured
    failures: list[str]

    @property
    def score(self) -> float:
        """The deviance, and the cost of the parameters."""
        values, deviance, _ = self.measured.fit
        return deviance + _COMPONENT_COST * len(values.areas) + _GAUSSIAN_COST * len(values.centres)

    @property
    def is_well_measured(self) -> bool:
        values, errors = self.measured.values, self.measured.errors
        return bool((np.maximum(errors.log_lifetimes, errors.areas / values.areas) < _WELL_MEASURED).all())

    def agrees_with(self, other: "Choice") -> bool:
        theirs, order = other.measured, np.argsort(other.measured.values.log_lifetimes)
        apart = abs(np.sort(self.measured.values.log_lifetimes) - theirs.values.log_lifetimes[order])
        return bool((apart <= _AGREEMENT * theirs.errors.log_lifetimes[order]).all())


def _judged(search: Search, components: int, gaussians: int) -> Choice:
    measured = Measured(search.data, search.model, search.fit(components, gaussians))
    failures = measured.failures()
    if not failures and components > max(len(search.model.lifetimes_ns), 1):
        gain = search.fit(components - 1, gaussians).deviance - measured.fit.deviance
        if gain < _LEAST_GAIN:
            failures = [f"the data do not support {components} components: try --components {components - 1}"]
    return Choice(measured, failures)


def _with_components(search: Search, components: int) -> Choice:
    """The best number of Gaussians. Where it leaves the lifetimes undetermined, fewer may do if they agree with it."""
    if search.model.gaussians:
        return _judged(search, components, search.model.gaussians)
    tried = [_judged(search, components, 1)]
    for gaussians in range(2, MOST_GAUSSIANS + 1):
        more = _judged(search, components, gaussians)
        if more.score >= tried[-1].score:
            break
        tried.append(more)
    return next((one for one in tried[::-1] if not one.failures and one.agrees_with(tried[-1])), tried[-1])


def choose(data: Binned, model: Model, usual: int = 0) -> Choice:
    """The fit of the model's own number of components, or else of the best number.

    The `usual` number is kept unless it fails, or another describes the spectrum much better.
    """
    search = Search(data, model)
    if model.components:
        return _with_components(search, model.components)
    least = max(len(model.lifetimes_ns), 1)
    tried = [_with_components(search, least)]
    for components in range(least + 1, MOST_COMPONENTS + 1):
        tried.append(_with_components(search, components))
        if components >= usual and tried[-1].score >= tried[-2].score and not all(one.failures for one in tried):
            break
    sound = [one for one in tried if not one.failures]
    best = min([one for one in sound if one.is_well_measured] or sound or tried, key=lambda one: one.score)
    for one in sound:
        if len(one.measured.values.areas) == usual:
            loss = one.measured.fit.deviance - best.measured.fit.deviance
            return one if loss < max(_WORTHWHILE_MISFIT**2 * one.measured.signal, _COMPONENT_COST) else best
    return best
