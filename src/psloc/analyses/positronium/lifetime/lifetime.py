"""`lifetime`: a spectrum of annihilation times, from a histogram or from events, fitted."""

import math
import os
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from psloc.analyses.positronium.lifetime.choice import MOST_COMPONENTS, MOST_GAUSSIANS
from psloc.analyses.positronium.lifetime.events import LifetimeFit, fit_events, spectrum, time_edges
from psloc.analyses.positronium.lifetime.histogram import fit_histogram
from psloc.analyses.positronium.lifetime.model import Model
from psloc.core.columns import without_pile_up
from psloc.core.errors import FitError, InputError
from psloc.core.options import as_list, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset, Parts, is_parquet
from psloc.data.output import PathLike, check_report
from psloc.data.running.cluster import Scheduler
from psloc.data.running.execution import Execution
from psloc.ingest.formats.spectra import read_spectra
from psloc.ingest.formats.spectrum_columns import named_spectra
from psloc.ingest.formats.spectrum_rows import MAX_CHANNELS, Row, Spectra, Spectrum
from psloc.physics.nuclides import nuclides

# Above twice para-positronium's lifetime, a resolution's σ hides it and direct annihilation in one peak.
_UNRESOLVED_SIGMA_NS = 0.25
# The least and the greatest of a channel's width in ps, and of a time in ns.
_CHANNEL_PS, _TIMES_NS = (1e-3, 1e7), (1e-3, 1e6)
# What can be fixed, with its least and greatest value.
FIXABLE = {
    "lifetime_ns": _TIMES_NS,
    "fwhm_ns": _TIMES_NS,
    "shift_ns": (-1e3, 1e3),
    "weight": (1e-6, 100),
    "background_per_ns": (0, 1e15),
}


def _number(name: str, value: Any, least: float, most: float) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not least <= number <= most:
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return number


def _pair(name: str, given: Any) -> tuple[Any, Any]:
    if not isinstance(given, list | tuple | np.ndarray) or len(given) != 2:
        raise InputError(f"{name} takes two numbers, not {given!r}")
    return given[0], given[1]


def _model(components: int | None, gaussians: int | None, fix: Mapping[str, Any], source: Sequence[Any]) -> Model:
    if not isinstance(fix, Mapping) or set(fix) - set(FIXABLE):
        raise InputError(f"fix takes values by name, for {', '.join(FIXABLE)}, and not {fix!r}")
    lifetimes, fwhms, shifts, weights, backgrounds = (
        tuple(_number(name, value, *allowed) for value in as_list(fix.get(name, [])))
        for name, allowed in FIXABLE.items()
    )
    if len(backgrounds) > 1:
        raise InputError("background_per_ns can be fixed at only one value")
    if components is not None:
        components = whole_number("components", components, 1, MOST_COMPONENTS)
    if gaussians is not None or fwhms:
        gaussians = whole_number("gaussians", len(fwhms) if gaussians is None else gaussians, 1, MOST_GAUSSIANS)
    if len(lifetimes) > (components or MOST_COMPONENTS) or len(fwhms) > (gaussians or 0):
        raise InputError("more lifetimes or widths are fixed than there are components or Gaussians")
    if any(held and not len(held) == len(fwhms) == gaussians for held in (shifts, weights)):
        raise InputError("shift_ns and weight are fixed for every Gaussian or for none, and need each one's fwhm_ns")
    own = tuple(
        (_number("a source component's lifetime in ns", ns, *_TIMES_NS), _number("its share", share, 0, 1))
        for ns, share in (_pair("a source component", one) for one in as_list(source))
    )
    if sum(share for _, share in own) >= 1:
        raise InputError("the source's components must have shares that sum to less than 1")
    return Model(
        components, gaussians, False, own, lifetimes, fwhms, backgrounds[0] if backgrounds else None, shifts, weights
    )


def _from_array(given: Any) -> Spectrum:
    try:
        counts = np.asarray(given)
    except ValueError:
        counts = np.empty(0)
    if counts.ndim != 1 or counts.dtype.kind not in "iuf" or not 0 < len(counts) <= MAX_CHANNELS:
        raise InputError(f"a spectrum is one row of at most {MAX_CHANNELS:,} counts, or a table with named columns")
    if not ((counts >= 0) & (counts < 2**53) & (counts == np.floor(counts))).all():
        raise InputError("a spectrum's counts must be whole numbers from 0 up, with no scaling or subtraction")
    return Spectrum(counts.astype(np.int64))


def _from_table(given: Any) -> Spectra:
    """Read as the lines of a file are, under a header."""
    parts = Parts(given)
    names = [
        field.name for field in parts.schema if pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
    ]
    try:
        if parts.table is None or not names or parts.rows > MAX_CHANNELS:
            raise InputError(f"it needs a column of counts, and at most {MAX_CHANNELS:,} rows")
        cells = zip(*(map(str, parts.table[name].to_pylist()) for name in names), strict=True)
        rows = [Row(line, list(row)) for line, row in enumerate(cells, 1)]
        return named_spectra([name.lower() for name in names], [*range(len(names))], rows)
    except InputError as error:
        raise InputError(f"the table holds no events, and can't be read as a spectrum: {error}") from None


def _chosen(name: str, spectra: Spectra, curve: int | None) -> Spectrum:
    filled = {number: one for number, one in spectra.curves.items() if one.counts.any()}
    if not filled:
        raise InputError(f"{name} has no counts")
    if curve not in filled and (curve is not None or len(filled) > 1):
        listed = ", ".join(f"{number} ({one.name})" if one.name else f"{number}" for number, one in filled.items())
        raise InputError(f"{name} has counts in curve {listed}: choose one with --curve")
    chosen = filled[min(filled) if curve is None else curve]
    if chosen.is_energy:
        raise InputError(f"{name} is a spectrum of energies, and a lifetime needs one of times")
    return chosen


def _histogram(given: Any, curve: int | None) -> tuple[str, Spectrum] | None:
    """The name and the spectrum, or None for events."""
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        if path.is_dir() or path.suffix.lower() == ".parquet" or is_parquet(path):
            return None
        return path.name, _chosen(str(path), read_spectra(path), curve)
    axes = len(getattr(given, "shape", ()))
    if axes == 1 or isinstance(given, list | tuple | np.ndarray | pa.Array | pa.ChunkedArray):
        return "An array of counts", _from_array(given)
    if axes == 2:
        names = given.column_names if hasattr(given, "column_names") else getattr(given, "columns", ())
        if not {"event", "crystal"} & set(names):
            return "The table", _chosen("the table", _from_table(given), curve)
    return None


def _fit_spectrum(name: str, found: Spectrum, channel_ps: float | None, span: Any, model: Model) -> LifetimeFit:
    if channel_ps is None and found.channel_ps is None:
        raise InputError(f"{name} does not state the width of a channel: give it in ps with --channel-ps")
    width = _number("the channel width in ps", found.channel_ps if channel_ps is None else channel_ps, *_CHANNEL_PS)
    if span is not None:
        span = tuple(whole_number("a channel of the range", end, -(2**53), 2**53) for end in span)
    fit = fit_histogram(found.counts, found.first_channel, width / 1e3, span, model)
    if found.channel_ps is not None and not math.isclose(width, found.channel_ps):
        fit.results["notes"].append(f"A channel is {width:g} ps as asked, and not the file's {found.channel_ps:g} ps.")
    if not model.source:
        fit.results["notes"].append(
            "Annihilations in the source itself are not subtracted, and raise the lifetimes that they can't be told "
            "from. Give their part with --source-component."
        )
    return fit


def _has_prompt_peak(data: Dataset) -> bool:
    """Whether some hits can be a nuclear photon's, or come from components that are too short to resolve."""
    source = data.provenance.source
    if source is None or data.provenance.detector.readout.time_sigma_ns > _UNRESOLVED_SIGMA_NS:
        return True
    return any(branch.endpoint_kev and branch.photons_kev for branch in nuclides()[source.nuclide].branches)


def _fit_dataset(
    data: Dataset, span: Any, model: Model, threads: int | None, scheduler: Scheduler | None
) -> LifetimeFit:
    # These load the compiler, which a histogram does not need.
    from psloc.data.running.chunks import run
    from psloc.data.running.jobs import results_of
    from psloc.readout.building import Window

    data.require_times()
    detector = data.provenance.detector
    if not detector.film_half_mm:
        raise InputError("a lifetime is counted from the film's trigger, and this detector has no film")
    # The fit ends where event building did.
    window = Window.of(detector, data.provenance.conditions.window_ns, triggered=True)
    first, last = span or (-window.before / 1e3, window.after / 1e3)
    if not first < 0 < last:
        raise InputError("for events, the range is in ns after the trigger, and must run from below 0 to above it")
    edges = time_edges(detector.readout.time_sigma_ns, first, last)

    def spectra(part: Dataset, own_threads: int | None) -> Generator[np.ndarray, None, None]:
        return run(
            lambda chunk: spectrum(without_pile_up(chunk), edges), part.chunks(), part.rows, own_threads, "Filling"
        )

    counts = np.asarray(sum(results_of(spectra, data, Execution(threads, scheduler), "Filling")))
    return fit_events(counts, edges, detector.readout.time_sigma_ns, replace(model, prompt=_has_prompt_peak(data)))


@checked
def lifetime(
    events: Data,
    output: PathLike | None = None,
    *,
    components: int | None = None,
    channel_ps: float | None = None,
    range: Sequence[float] | None = None,
    gaussians: int | None = None,
    fix: Mapping[str, float | Sequence[float]] | None = None,
    source_components: Sequence[tuple[float, float]] = (),
    curve: int | None = None,
    threads: int | None = None,
    scheduler: Scheduler | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Fit lifetimes, the resolution and the background to a histogram's file, array or table, or to events.

    By default the data choose the number of `components`, the resolution's `gaussians` and the `range`, which is the
    first and last channel, or for events in ns. `fix` holds `lifetime_ns`, `background_per_ns`, or the Gaussians'
    `fwhm_ns`, `shift_ns` and `weight`, at one value or several. Each of `source_components` is a lifetime in ns and its
    share. `output` gets a report, even where the fit fails, which raises `FitError`.
    """
    model = _model(components, gaussians, fix or {}, source_components)
    span = None if range is None else [_number("an end of the range", end, -1e6, 1e9) for end in _pair("range", range)]
    check_report(output, force, events if isinstance(events, str | os.PathLike) else (), also=["spectrum.csv"])
    if histogram := _histogram(events, curve):
        lead, fit = histogram[0], _fit_spectrum(*histogram, channel_ps, span, model)
    else:
        data = Dataset(events, "events")
        if channel_ps is not None or curve is not None:
            raise InputError(f"--channel-ps and --curve are for histograms, and {data.name} holds events")
        lead = f"{data.label}: {data.provenance.source or 'a source'} in {data.provenance.detector.name}"
        fit = _fit_dataset(data, span, model, threads, scheduler)
    if output is not None:
        from psloc.analyses.positronium.lifetime.page import lifetime_page

        lifetime_page(lead, fit).write(output, fit.results, force)
    if failures := fit.results["failures"]:
        where = "Add -o DIR for a report that shows it." if output is None else f"The report in {output} shows it."
        raise FitError("\n".join(["the fit failed:", *(f"  {failure}" for failure in failures), where]), fit.results)
    return fit.results
