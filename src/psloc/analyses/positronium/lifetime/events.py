"""The lifetime spectrum of events and its fit, and the results that it shares with the fit of a histogram."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.analyses.positronium.lifetime.choice import Choice, choose
from psloc.analyses.positronium.lifetime.model import LEAST_EXPECTED, Binned, Model, curve, residuals
from psloc.core.columns import Hits, numbers
from psloc.core.errors import InputError
from psloc.physics.constants import ELECTRON_KEV

WINDOW_KEV = (250.0, 650.0)
ENERGY_EDGES = np.linspace(*WINDOW_KEV, 9)
LEAST_EVENTS = 200
LEAST_BINS = 16
# Events are binned as if their σ were at least this.
_LEAST_SIGMA_NS = 0.05
# Bins for each σ at the peak. They widen in proportion to the time from 8 σ on.
_EVENT_BINS, _WIDENING_SIGMAS = 3, 8
# Events show a short o-Ps lifetime from solids, and a long one from gas or aerogel.
_USUAL_COMPONENTS = 2
# An end of the window is left out where its counts are this many standard errors off the curve.
_END_SIGMAS = 3.5
# The last bins with counts may be only partly inside the window.
_PARTIAL_BINS = 2
# Times that begin within this many σ of time zero begin with the peak, and not with the window.
_FOOT_SIGMAS = 6
# An intensity within this many errors of zero is compatible with it.
_ZERO_ERRORS = 2


class LifetimeFit(NamedTuple):
    """`parts` has the expected counts of the prompt peak, each component, the source and the background.

    `whole` has all of a histogram's channels, and which of them were fitted.
    """

    results: dict[str, Any]
    parts: np.ndarray
    whole: Binned | None = None


def widening_edges(sigma: float, first: float, last: float, bins_per_sigma: int) -> np.ndarray:
    scale = _WIDENING_SIGMAS * sigma
    low, high = np.arcsinh(np.array([first, last]) / scale)
    return scale * np.sinh(np.linspace(low, high, round(_WIDENING_SIGMAS * bins_per_sigma * (high - low)) + 1))


def time_edges(sigma_ns: float, first_ns: float, last_ns: float) -> np.ndarray:
    """A third of the resolution wide at the peak, and wider and wider away from it."""
    return widening_edges(max(sigma_ns, _LEAST_SIGMA_NS), first_ns, last_ns, _EVENT_BINS)


def spectrum(events: pa.RecordBatch, edges: np.ndarray) -> np.ndarray:
    """Counts by energy and time, of each event's hit nearest to 511 keV.

    The hit is chosen without its time, so each component keeps its shape. A nuclear photon's hit adds a prompt one.
    """
    hits, time = Hits.of(events), numbers(events["time_ns"].flatten())
    distance, lit = abs(hits.energy_kev - ELECTRON_KEV), np.diff(hits.offsets) > 0
    nearest = np.full(hits.rows, np.inf)
    nearest[lit] = np.minimum.reduceat(distance, hits.offsets[:-1][lit])
    chosen = distance == nearest[hits.row]
    return np.histogram2d(hits.energy_kev[chosen], time[chosen], (ENERGY_EDGES, edges))[0]


def finished(choice: Choice, shown: Binned, notes: list[str]) -> LifetimeFit:
    """The results, with the curve in the bins of `shown`."""
    measured = choice.measured
    found = curve(replace(shown, used=True), measured.model, measured.values)
    pulls, quantities = np.where(shown.used, residuals(shown.counts, found.expected), 0), measured.results()
    if measured.misfit and not choice.failures:
        notes = [*notes, f"The curve misses the spectrum by {measured.misfit:.2%}, which the errors do not include."]
    notes = notes + [
        f"The intensity at {one['lifetime_ns']:.3g} ns is compatible with zero: that component is absent, or the "
        "fitted resolution has absorbed it."
        for one in quantities["components"]
        if one["intensity"] < _ZERO_ERRORS * one["intensity_error"]
    ]
    results = {
        "events": int(shown.counts.sum(where=shown.used)),
        "converged": not choice.failures,
        "failures": choice.failures,
        "notes": notes,
        **quantities,
        "has_prompt_peak": measured.model.prompt,
        "source_components": [{"lifetime_ns": ns, "share": share} for ns, share in measured.model.source],
        "deviance": float(pulls @ pulls),
        "degrees_of_freedom": measured.freedom_of(found.expected * shown.used),
        "misfit": measured.misfit,
        "edges_ns": shown.edges.tolist(),
        "counts": shown.counts.astype(np.int64).tolist(),
        "curve": found.expected.tolist(),
        "residuals": (shown.counts - found.expected).tolist(),
        "pulls": pulls.tolist(),
    }
    return LifetimeFit(results, found.parts[[0, *(1 + np.argsort(measured.values.log_lifetimes)), -2, -1]])


def require_bins(bins: int) -> None:
    if bins < LEAST_BINS:
        raise InputError(f"the spectrum spans {bins} bins, and a fit needs {LEAST_BINS}: state a wider --range")


def fit_events(counts_by_energy: np.ndarray, edges: np.ndarray, sigma_ns: float, model: Model) -> LifetimeFit:
    """The fit of what `spectrum` counts. The resolution is one Gaussian by default, with a σ that grows as 1/√E."""
    counts, total = counts_by_energy.sum(axis=0), counts_by_energy.sum()
    if total < LEAST_EVENTS:
        raise InputError(
            f"{total:.0f} events have a hit of {WINDOW_KEV[0]:g} to {WINDOW_KEV[1]:g} keV between {edges[0]:g} and "
            f"{edges[-1]:g} ns, and a fit needs {LEAST_EVENTS}"
        )
    sigma_ns, density = max(sigma_ns, _LEAST_SIGMA_NS), counts / np.diff(edges)
    # The rising edge, since a long lifetime alone has no sharp peak.
    zero_ns = float(edges[np.argmax(density > density.max() / 2)]) + sigma_ns / 2
    widenings = np.sqrt(2 * ELECTRON_KEV / (ENERGY_EDGES[1:] + ENERGY_EDGES[:-1]))
    whole = Binned(edges, counts, zero_ns, sigma_ns, tuple(widenings), tuple(counts_by_energy.sum(axis=1) / total))
    model = replace(model, gaussians=model.gaussians or 1)

    # The events may have been built with a shorter window than the stated one. So the fit first stays within the
    # times that occur, and takes in either end only if its curve explains the counts there.
    filled = np.flatnonzero(counts)
    start, stop = filled[0] + _PARTIAL_BINS, filled[-1] + 1 - _PARTIAL_BINS
    if edges[min(start, len(counts))] > zero_ns - _FOOT_SIGMAS * sigma_ns:
        start = 0
    if stop - start < LEAST_BINS or counts[start:stop].sum() < total / 2:
        start, stop = 0, len(counts)
    require_bins(stop - start)
    inner = choose(whole.between(start, stop), model, _USUAL_COMPONENTS).measured
    expected = curve(whole, model, inner.values).expected
    early, late = (
        abs(residuals(counts[end].sum(), expected[end].sum() + LEAST_EXPECTED)) > _END_SIGMAS
        for end in (np.s_[:start], np.s_[stop:])
    )
    data = whole.between(start if early else 0, stop if late else len(counts))
    notes = ["The fit leaves out an end of the window, where the times stop or no longer follow the curve."]
    return finished(choose(data, model, _USUAL_COMPONENTS), data, notes if early or late else [])
