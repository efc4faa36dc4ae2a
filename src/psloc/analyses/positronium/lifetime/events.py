"""The lifetime spectrum of events: the choice of its clock, and the fit where a film starts that."""

from collections.abc import Generator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from psloc.analyses.positronium.lifetime.clock import PromptClock, flight_ns, hit_points
from psloc.analyses.positronium.lifetime.model import Binned, LifetimeModel, residuals, widening_edges
from psloc.analyses.positronium.lifetime.result import Lifetimes, summary
from psloc.analyses.positronium.lifetime.search import LEAST_BINS, LEAST_COUNTS, Search, require_bins
from psloc.analyses.positronium.lifetime.windows import Span, Windows
from psloc.core.columns import Hits, numbers, without_pile_up
from psloc.core.errors import InputError
from psloc.core.options import Clock
from psloc.data.dataset import Dataset
from psloc.data.running.chunks import run
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import results_of
from psloc.physics.constants import ELECTRON_KEV
from psloc.physics.nuclides import nuclides
from psloc.readout.building import Window
from psloc.setup.detector import Detector

WINDOW_KEV = (250.0, 650.0)
ENERGY_EDGES = np.linspace(*WINDOW_KEV, 9)
# Events get this many bins for each σ at the peak, as if their σ were at least this.
_BINS_PER_SIGMA, _LEAST_SIGMA_NS = 3, 0.05
# Events usually show a short o-Ps lifetime from solids, and a long one from gas or aerogel.
_USUAL_COMPONENTS = 2
# An end of the window is left out where its counts are this many standard errors off the curve.
_END_SIGMAS = 3.5
# The last bins with counts may be only partly inside the window.
_PARTIAL_BINS = 2
# Times that begin within this many σ of time zero begin with the peak, and not with the window.
_FOOT_SIGMAS = 6
# Above twice para-positronium's lifetime, a resolution's σ hides it and direct annihilation in one peak.
_UNRESOLVED_SIGMA_NS = 0.25


def time_edges(sigma_ns: float, first_ns: float, last_ns: float) -> np.ndarray:
    """A third of the resolution wide at the peak, and wider and wider away from it."""
    return widening_edges(max(sigma_ns, _LEAST_SIGMA_NS), first_ns, last_ns, _BINS_PER_SIGMA)


def spectrum(events: pa.RecordBatch, edges: np.ndarray, detector: Detector) -> np.ndarray:
    """Counts by energy and time, of each event's hit nearest to 511 keV, less its flight from the film.

    The hit is chosen without its time, so each component keeps its shape. A nuclear photon's hit adds a prompt one.
    """
    hits, time = Hits.of(events), numbers(events["time_ns"].flatten())
    time = time - flight_ns(hit_points(events, hits, detector), np.zeros(3))
    distance, lit = abs(hits.energy_kev - ELECTRON_KEV), np.diff(hits.offsets) > 0
    nearest = np.full(hits.rows, np.inf)
    nearest[lit] = np.minimum.reduceat(distance, hits.offsets[:-1][lit])
    chosen = distance == nearest[hits.row]
    return np.histogram2d(hits.energy_kev[chosen], time[chosen], (ENERGY_EDGES, edges))[0]


def fit_events(counts_by_energy: np.ndarray, edges: np.ndarray, sigma_ns: float, model: LifetimeModel) -> Lifetimes:
    """The fit of what `spectrum` counts. The resolution is one Gaussian by default, with a σ that grows as 1/√E."""
    counts, total = counts_by_energy.sum(axis=0), counts_by_energy.sum()
    if total < LEAST_COUNTS:
        raise InputError(
            f"{total:.0f} events have a hit of {WINDOW_KEV[0]:g} to {WINDOW_KEV[1]:g} keV between {edges[0]:g} and "
            f"{edges[-1]:g} ns, and a fit needs {LEAST_COUNTS}"
        )
    sigma_ns, density = max(sigma_ns, _LEAST_SIGMA_NS), counts / np.diff(edges)
    # The rising edge, since a long lifetime alone has no sharp peak.
    zero_ns = float(edges[np.argmax(density > density.max() / 2)]) + sigma_ns / 2
    factors = np.sqrt(2 * ELECTRON_KEV / (ENERGY_EDGES[1:] + ENERGY_EDGES[:-1]))
    whole = Binned(edges, counts, zero_ns, sigma_ns, tuple(factors), tuple(counts_by_energy.sum(axis=1) / total))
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
    expected = Search(whole.between(start, stop), model).best(_USUAL_COMPONENTS).curve_in(whole).expected
    early, late = (
        abs(residuals(counts[end].sum(), expected[end].sum())) > _END_SIGMAS for end in (np.s_[:start], np.s_[stop:])
    )
    data = whole.between(start if early else 0, stop if late else len(counts))
    remarks = ["The fit leaves out an end of the window, where the times stop or no longer follow the curve."]
    result = summary(Search(data, model).best(_USUAL_COMPONENTS), data, remarks if early or late else [], data)
    result.clock = "film"
    return result


def _has_prompt_peak(data: Dataset, sigma_ns: float) -> bool:
    """Whether some hits can be a nuclear photon's, or come from components that are too short to resolve."""
    source = data.provenance.source
    if source is None or sigma_ns > _UNRESOLVED_SIGMA_NS:
        return True
    return any(branch.photons_kev for branch in nuclides()[source.nuclide].positron_branches)


def prompt_clock(
    data: Dataset, clock: Clock | None, start_kev: Span | None, stop_kev: Span | None
) -> PromptClock | None:
    """None for the film's, which is the default where there is a film and no window is given."""
    detector, source = data.provenance.detector, data.provenance.source
    if clock == "film" and (start_kev or stop_kev):
        raise InputError("--start-kev and --stop-kev are for the prompt photon's clock, and not the film's")
    if clock == "film" and not detector.film_half_mm:
        raise InputError(f"{detector.name} has no film to start the clock: use --clock prompt")
    if detector.film_half_mm and clock != "prompt" and not start_kev and not stop_kev:
        return None
    return PromptClock.of(
        detector, source, Windows.of(detector, source.nuclide if source else None, start_kev, stop_kev)
    )


def fit_dataset(data: Dataset, span_ns: Sequence[float], model: LifetimeModel, execution: Execution) -> Lifetimes:
    """With the film's clock."""
    detector = data.provenance.detector
    # The fit ends where event building did.
    window = Window.of(detector, data.provenance.conditions.window_ns, triggered=True)
    first, last = span_ns or (-window.before / 1e3, window.after / 1e3)
    if not first < 0 < last:
        raise InputError("for events, the range is in ns after the trigger, and must run from below 0 to above it")
    sigma_ns = min(readout.time_sigma_ns for readout in detector.readouts)
    edges = time_edges(sigma_ns, first, last)

    def spectra(part: Dataset, threads: int | None) -> Generator[np.ndarray, None, None]:
        return run(
            lambda chunk: spectrum(without_pile_up(chunk), edges, detector),
            part.chunks(),
            part.rows,
            threads,
            "Filling",
        )

    counts = np.asarray(sum(results_of(spectra, data, execution, "Filling")))
    return fit_events(counts, edges, sigma_ns, replace(model, prompt=_has_prompt_peak(data, sigma_ns)))
