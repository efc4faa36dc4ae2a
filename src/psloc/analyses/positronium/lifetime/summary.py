"""From a fit's parameters to the quantities that are reported, with their errors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from psloc.analyses.positronium.lifetime.fit import LifetimeFit
from psloc.analyses.positronium.lifetime.model import Binned, Parameters, curve, residuals
from psloc.analyses.positronium.lifetime.result import Component, Gaussian, Lifetimes, SourceComponent
from psloc.physics.constants import FWHM_PER_SIGMA

# The step of a numerical derivative, as a share of the parameter's error.
_STEP = 1e-4
# An intensity within this many errors of zero is compatible with it.
_ZERO_ERRORS = 2

Quantities = dict[str, np.ndarray | float]


def _all_counts(fit: LifetimeFit, values: Parameters) -> np.ndarray:
    """As if the range held all of every component."""
    return values.areas.sum() / (1 - sum(share for _, share in fit.model.source)) + values.prompt + fit.background


def _of_components(fit: LifetimeFit, values: Parameters) -> Quantities:
    intensity, share = values.areas / values.areas.sum(), values.areas / _all_counts(fit, values)
    return {"lifetime_ns": np.exp(values.log_lifetimes), "intensity": intensity, "share": share}


def _of_gaussians(values: Parameters) -> Quantities:
    fwhms, weights = FWHM_PER_SIGMA * np.exp(values.log_sigmas), softmax(values.log_weights)
    return {"fwhm_ns": fwhms, "shift_ns": values.centres - weights @ values.centres, "weight": weights}


def _of_spectrum(fit: LifetimeFit, values: Parameters) -> Quantities:
    return {
        "mean_lifetime_ns": values.areas @ np.exp(values.log_lifetimes) / values.areas.sum(),
        "prompt_share": values.prompt / _all_counts(fit, values),
        "zero_ns": softmax(values.log_weights) @ values.centres,
        "fwhm_ns": (fwhm_ns := values.fwhm_ns()),
        "sigma_ns": fwhm_ns / FWHM_PER_SIGMA,
        "background_per_ns": values.background_per_ns,
    }


def _with_errors(fit: LifetimeFit, quantities: Callable[[Parameters], Quantities]) -> list[dict[str, Any]]:
    """A row for each element of the quantities. An error is √(JᵀΣJ), with numerical derivatives J."""
    vector = fit.values.vector
    steps = _STEP * np.minimum(fit.errors.vector, abs(vector) + fit.data.sigma_ns)[fit.free]
    moves = np.eye(len(vector))[fit.free] * steps[:, None]
    moved = [quantities(fit.model.placed(fit.values.of(vector + move))) for move in moves]
    columns = {}
    for name, values in quantities(fit.values).items():
        columns[name] = np.atleast_1d(values)
        slopes = (np.vstack([other[name] for other in moved]) - columns[name]) / steps[:, None]
        columns[f"{name}_error"] = np.sqrt(abs(np.einsum("pq,pr,rq->q", slopes, fit.covariance, slopes)))
    return [dict(zip(columns, row, strict=True)) for row in np.column_stack([*columns.values()]).tolist()]


def summary(fit: LifetimeFit, shown: Binned, notes: list[str], whole: Binned) -> Lifetimes:
    """The result has the bins of `shown`. Its figure also draws those of `whole` around them."""
    found, order = curve(replace(shown, used=True), fit.model, fit.values), np.argsort(fit.values.log_lifetimes)
    pulls = np.where(shown.used, residuals(shown.counts, found.expected), 0)
    components = [Component(**row) for row in _with_errors(fit, partial(_of_components, fit))]
    components.sort(key=lambda one: one.lifetime_ns)
    if fit.misfit and not fit.failures:
        notes = [*notes, f"The curve misses the spectrum by {fit.misfit:.2%}, which the errors do not include."]
    notes = notes + [
        f"The intensity at {one.lifetime_ns:.3g} ns is compatible with zero: that component is absent, or the "
        "fitted resolution has absorbed it."
        for one in components
        if one.intensity < _ZERO_ERRORS * one.intensity_error
    ]
    result = Lifetimes(
        events=int(shown.counts.sum(where=shown.used)),
        converged=not fit.failures,
        failures=fit.failures,
        remarks=notes,
        components=components,
        gaussians=sorted((Gaussian(**row) for row in _with_errors(fit, _of_gaussians)), key=lambda one: -one.weight),
        **_with_errors(fit, partial(_of_spectrum, fit))[0],
        has_prompt_peak=fit.model.prompt,
        source_components=[SourceComponent(lifetime_ns=ns, share=share) for ns, share in fit.model.source],
        deviance=float(pulls @ pulls),
        degrees_of_freedom=fit.freedom_of(found.expected * shown.used),
        misfit=fit.misfit,
        edges_ns=shown.edges.tolist(),
        counts=shown.counts.astype(np.int64).tolist(),
        curve=found.expected.tolist(),
        residuals=(shown.counts - found.expected).tolist(),
        pulls=pulls.tolist(),
    )
    result._drawn = whole, np.vstack([found.prompt, found.components[order], found.source, found.background])
    return result
