"""What `lifetime` returns: the quantities that follow from a fit, with their errors, and the same in words."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from psloc.analyses.positronium.lifetime.fit import LifetimeFit
from psloc.analyses.positronium.lifetime.model import Binned, Parameters, residuals
from psloc.physics.constants import FWHM_PER_SIGMA
from psloc.report.result import Result, Row, TextRows, entry, with_error

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The step of a numerical derivative, as a share of the parameter's error.
_STEP = 1e-4
# An intensity within this many errors of zero is compatible with it.
_ZERO_ERRORS = 2
_LOST_PROMPT = (
    "The prompt peak can't be told from a shift of time zero, and is held at next to nothing. Any counts that it has "
    "are then in the short components, which the errors do not include."
)


def _measured(value: float, error: float, scale: float = 1.0) -> str:
    return with_error(scale * value, scale * error) if error else f"{scale * value:.6g}"


def _time(ns: float, error_ns: float) -> str:
    return f"{_measured(ns, error_ns, 1e3)} ps" if abs(ns) < 1 else f"{_measured(ns, error_ns)} ns"


class Component(Row):
    lifetime_ns: float = entry("The lifetime", "ns")
    lifetime_ns_error: float = entry("Its statistical error, which is 0 if it was fixed", "ns")
    intensity: float = entry("The share of the components, without the source and the prompt peak")
    intensity_error: float = entry("Its statistical error")
    share: float = entry("The share of all counts, with the source, the prompt peak and the background")
    share_error: float = entry("Its statistical error")


class Gaussian(Row):
    fwhm_ns: float = entry("The width of this part of the resolution", "ns")
    fwhm_ns_error: float = entry("Its statistical error", "ns")
    shift_ns: float = entry("The centre, from time zero", "ns")
    shift_ns_error: float = entry("Its statistical error", "ns")
    weight: float = entry("The share of the resolution's area")
    weight_error: float = entry("Its statistical error")

    def cells(self) -> dict[str, str]:
        fwhm, shift = _time(self.fwhm_ns, self.fwhm_ns_error), _time(self.shift_ns, self.shift_ns_error)
        return {"FWHM": fwhm, "Shift": shift, "Weight (%)": _measured(self.weight, self.weight_error, 100)}


class SourceComponent(Row):
    lifetime_ns: float = entry("The lifetime in the source itself", "ns")
    share: float = entry("Its share of all annihilations")


class Lifetimes(Result):
    events: int = entry("The sum of the fitted counts")
    converged: bool = entry("Whether the fit is an answer")
    failures: list[str] = entry("Why it is not, and what to try")
    remarks: list[str] = entry("What else to know", key="notes")
    components: list[Component] = entry("The decays, shortest first")
    gaussians: list[Gaussian] = entry("The parts of the resolution, largest first")
    mean_lifetime_ns: float = entry("The lifetimes weighted by their intensities", "ns")
    mean_lifetime_ns_error: float = entry("Its statistical error", "ns")
    prompt_share: float = entry("The prompt peak's share of all counts")
    prompt_share_error: float = entry("Its statistical error")
    zero_ns: float = entry("Time zero, the centroid of the resolution", "ns")
    zero_ns_error: float = entry("Its statistical error", "ns")
    fwhm_ns: float = entry("The resolution's FWHM, with a film's clock at 511 keV", "ns")
    fwhm_ns_error: float = entry("Its statistical error", "ns")
    sigma_ns: float = entry("That FWHM over 2.355", "ns")
    sigma_ns_error: float = entry("Its statistical error", "ns")
    background_per_ns: float = entry("The flat background", "1/ns")
    background_per_ns_error: float = entry("Its statistical error", "1/ns")
    has_prompt_peak: bool = entry("Whether the curve has a peak with no lifetime")
    source_components: list[SourceComponent] = entry("The annihilations in the source itself, which are held")
    deviance: float = entry("The Poisson deviance")
    degrees_of_freedom: int = entry("The mean deviance of a right curve")
    misfit: float = entry("The RMS relative difference of spectrum and curve, beyond what noise explains")
    edges_ns: list[float] = entry("The edges of the bins in the range", "ns")
    counts: list[int] = entry("The spectrum in those bins")
    curve: list[float] = entry("The fitted counts")
    residuals: list[float] = entry("Counts minus curve")
    pulls: list[float] = entry("The same in standard deviations, and 0 for a faulty channel")
    channel_ps: float | None = entry("A histogram's channel width", "ps", default=None)
    range: list[int] | None = entry("A histogram's first and last fitted channel", default=None)
    faulty_channels: list[int] | None = entry("Those within the range that were left out", default=None)
    clock: str | None = entry("What starts the clock of events: film or prompt", default=None)
    start_kev: list[float] | None = entry("The window of the prompt photon", "keV", default=None)
    stop_kev: list[float] | None = entry("The window of an annihilation photon, with it", "keV", default=None)
    three_photon_efficiency: float | None = entry(
        "The chance that three photons stop the clock, over that for two, if the intensities allow for it", default=None
    )
    # All of the spectrum, and rows of the prompt peak, each component, the source and the background in the range.
    _drawn: tuple[Binned, np.ndarray] | None = None

    def __repr__(self) -> str:
        found = ", ".join(_time(one.lifetime_ns, one.lifetime_ns_error) for one in self.components)
        return f"Lifetimes({'failed, ' if self.failures else ''}{found})"

    @property
    def failure(self) -> str | None:
        reasons = " ".join(f"{x[0].upper()}{x[1:]}{'' if x.endswith('?') else '.'}" for x in self.failures)
        return f"{reasons} The values show where the fit ended, and must not be quoted" if reasons else None

    def table(self) -> TextRows:
        rows = []
        if self.has_prompt_peak:
            share = _measured(self.prompt_share, self.prompt_share_error, 100)
            share = "0, held" if _LOST_PROMPT in self.remarks else share
            rows.append({"Component": "prompt", "Lifetime": "unresolved", "Intensity (%)": "", "Share (%)": share})
        for number, one in enumerate(self.components, 1):
            lifetime = _time(one.lifetime_ns, one.lifetime_ns_error) + ("" if one.lifetime_ns_error else ", fixed")
            intensity = _measured(one.intensity, one.intensity_error, 100)
            rows.append({"Component": str(number), "Lifetime": lifetime, "Intensity (%)": intensity})
            if self.channel_ps is None:
                rows[-1]["Share (%)"] = _measured(one.share, one.share_error, 100)
        return rows

    def _prompt_sentences(self) -> Iterator[str]:
        if self.three_photon_efficiency is not None:
            yield (
                "Intensities are shares of the sample's annihilations, and allow for three-photon decays being counted "
                f"{self.three_photon_efficiency:.2f} times as often as others. Shares are of the counts."
            )
        if self.start_kev and self.stop_kev:
            windows = *self.start_kev, *self.stop_kev
            yield "The clock starts on a hit of {:g} to {:g} keV, and stops on one of {:g} to {:g} keV.".format(
                *windows
            )

    def sentences(self) -> list[str]:
        gaussians, per_ns = len(self.gaussians), (self.background_per_ns, self.background_per_ns_error)
        width = f"a FWHM of {_time(self.fwhm_ns, self.fwhm_ns_error)}"
        if self.clock == "film":
            width = f"a σ of {_time(self.sigma_ns, self.sigma_ns_error)} at 511 keV"
        if self.channel_ps and self.range:
            background = f"{_measured(*per_ns, self.channel_ps / 1e3)} counts per channel"
            span = f"in channels {self.range[0]} to {self.range[1]}, of {self.channel_ps:g} ps each"
        else:
            background = f"{_measured(*per_ns)} events per ns"
            span = f"from {self.edges_ns[0]:.4g} to {self.edges_ns[-1]:.4g} ns"
        return [
            f"The mean lifetime is {_time(self.mean_lifetime_ns, self.mean_lifetime_ns_error)}.",
            *(
                f"The source's own {100 * one.share:g}% at {one.lifetime_ns:g} ns is left out of the intensities."
                for one in self.source_components
            ),
            *self._prompt_sentences(),
            f"The resolution has {width}, from {'one Gaussian' if gaussians == 1 else f'{gaussians} Gaussians'}.",
            f"Time zero is at {_time(self.zero_ns, self.zero_ns_error)}, and the background is {background}.",
            f"The fit covers {self.events:,} counts, {span}.",
            f"The deviance is {self.deviance:,.0f} for {self.degrees_of_freedom:,} degrees of freedom.",
            *self.remarks,
        ]

    def notes(self) -> list[str]:
        return [f"Failed fit: {self.failure}.", *self.sentences()] if self.failure else self.sentences()

    def figure(self) -> "Figure":
        from psloc.analyses.positronium.lifetime.page import lifetime_figure

        assert self._drawn
        return lifetime_figure(self, *self._drawn)


def _quantities(fit: LifetimeFit, values: Parameters) -> list[dict[str, Any]]:
    """Those of the components, of the Gaussians and of the whole spectrum."""
    lifetimes, weights = np.exp(values.log_lifetimes), softmax(values.log_weights)
    decays, source = values.areas / fit.model.seen(values.log_lifetimes), sum(share for _, share in fit.model.source)
    # As if the range held all of every component.
    all_counts = values.areas.sum() + decays.sum() * source / (1 - source) + values.prompt + fit.background
    zero_ns, fwhm_ns, fwhms = weights @ values.centres, values.fwhm_ns(), FWHM_PER_SIGMA * np.exp(values.log_sigmas)
    return [
        {"lifetime_ns": lifetimes, "intensity": decays / decays.sum(), "share": values.areas / all_counts},
        {"fwhm_ns": fwhms, "shift_ns": values.centres - zero_ns, "weight": weights},
        {
            "mean_lifetime_ns": decays @ lifetimes / decays.sum(),
            "prompt_share": values.prompt / all_counts,
            "zero_ns": zero_ns,
            "fwhm_ns": fwhm_ns,
            "sigma_ns": fwhm_ns / FWHM_PER_SIGMA,
            "background_per_ns": values.background_per_ns,
        },
    ]


def _with_errors(fit: LifetimeFit) -> Iterator[list[dict[str, Any]]]:
    """Each group of `_quantities` as rows. An error is √(JᵀΣJ), with numerical derivatives J."""
    vector = fit.values.vector
    steps = _STEP * np.minimum(fit.errors.vector, abs(vector) + fit.data.sigma_ns)[fit.free, None]
    moved = [fit.model.placed(fit.values.of(vector + move)) for move in np.eye(len(vector))[fit.free] * steps]
    for group, *nearby in zip(*(_quantities(fit, values) for values in (fit.values, *moved)), strict=True):
        columns = dict(group)
        for name, values in group.items():
            slopes = (np.vstack([other[name] for other in nearby]) - values) / steps
            columns[f"{name}_error"] = np.sqrt(abs(np.einsum("pq,pr,rq->q", slopes, fit.covariance, slopes)))
        yield [dict(zip(columns, row, strict=True)) for row in np.column_stack([*columns.values()]).tolist()]


def summary(fit: LifetimeFit, shown: Binned, remarks: list[str], whole: Binned) -> Lifetimes:
    """The result has the bins of `shown`. Its figure also draws those of `whole` around them."""
    found, order = fit.curve_in(replace(shown, used=True)), np.argsort(fit.values.log_lifetimes)
    pulls = np.where(shown.used, residuals(shown.counts, found.expected), 0)
    of_components, of_gaussians, (of_spectrum,) = _with_errors(fit)
    components = [Component(**of_components[index]) for index in order]
    if fit.misfit and not fit.failures:
        remarks = [*remarks, f"The curve misses the spectrum by {fit.misfit:.2%}, which the errors do not include."]
    if fit.lost_prompt:
        remarks = [*remarks, _LOST_PROMPT]
    remarks = remarks + [
        f"The intensity at {one.lifetime_ns:.3g} ns is compatible with zero: that component is absent, or the "
        "fitted resolution has absorbed it."
        for one in components
        if one.intensity < _ZERO_ERRORS * one.intensity_error
    ]
    result = Lifetimes(
        events=int(shown.counts.sum(where=shown.used)),
        converged=not fit.failures,
        failures=fit.failures,
        remarks=remarks,
        components=components,
        gaussians=sorted((Gaussian(**row) for row in of_gaussians), key=lambda one: -one.weight),
        **of_spectrum,
        has_prompt_peak=fit.model.prompt,
        source_components=[SourceComponent(lifetime_ns=ns, share=share) for ns, share in fit.model.source if share],
        deviance=float(pulls @ pulls),
        degrees_of_freedom=fit.freedom_of(found.expected * shown.used),
        misfit=fit.misfit,
        three_photon_efficiency=fit.model.three_photon_efficiency,
        edges_ns=shown.edges.tolist(),
        counts=shown.counts.astype(np.int64).tolist(),
        curve=found.expected.tolist(),
        residuals=(shown.counts - found.expected).tolist(),
        pulls=pulls.tolist(),
    )
    result._drawn = whole, np.vstack([found.prompt, found.components[order], found.source, found.background])
    return result
