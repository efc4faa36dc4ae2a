"""`lifetime`: the spectrum of annihilation times, fitted."""

from collections.abc import Generator
from typing import Any

import numpy as np

from psloc.errors import InputError
from psloc.events import without_pile_up
from psloc.io.dataset import Data, Dataset
from psloc.io.output import PathLike, check_report
from psloc.options import whole_number
from psloc.positronium.lifetime import fit_lifetimes, spectrum, time_edges
from psloc.readout.building import Window
from psloc.runner.chunks import run
from psloc.runner.cluster import Scheduler
from psloc.runner.jobs import results_of


def lifetime(
    events: Data,
    output: PathLike | None = None,
    *,
    components: int = 2,
    threads: int | None = None,
    scheduler: Scheduler | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Fit a prompt peak, `components` lifetimes, the resolution and the random background. `output` gets a report."""
    data, components = Dataset(events, "events"), whole_number("components", components, 1, 4)
    data.require_times()
    check_report(output, force)
    detector = data.provenance.detector
    if not detector.film_half_mm:
        raise InputError("a lifetime is counted from the film's trigger, and this detector has no film")
    # The fit ends where event building did.
    window = Window.of(detector, data.provenance.window_ns, triggered=True)
    edges = time_edges(detector.readout.time_sigma_ns, -window.before / 1e3, window.after / 1e3)

    def spectra(part: Dataset, own_threads: int | None) -> Generator[np.ndarray, None, None]:
        return run(
            lambda chunk: spectrum(without_pile_up(chunk), edges), part.chunks(), part.rows, own_threads, "Filling"
        )

    counts = sum(results_of(spectra, data, threads, scheduler, "Filling"))
    fit = fit_lifetimes(np.asarray(counts), edges, detector.readout.time_sigma_ns, components)
    if output is not None:
        from psloc.report.positronium import lifetime_page

        page = lifetime_page(f"{data.label}: {data.provenance.source or 'a source'} in {detector.name}", fit)
        page.write(output, fit.results | {"edges_ns": fit.edges, "counts": fit.counts, "pulls": fit.pulls}, force)
    return fit.results
