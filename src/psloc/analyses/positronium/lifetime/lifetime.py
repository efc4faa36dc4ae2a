"""`lifetime`: a spectrum of annihilation times, from a histogram or from events, fitted."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from psloc.analyses.positronium.lifetime.histogram import fit_histogram
from psloc.analyses.positronium.lifetime.model import LifetimeModel
from psloc.analyses.positronium.lifetime.result import Lifetimes
from psloc.analyses.positronium.lifetime.search import MOST_COMPONENTS, MOST_GAUSSIANS
from psloc.core.errors import FitError, InputError
from psloc.core.options import Clock, Scheduler, as_list, choose, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset, is_parquet
from psloc.data.output import PathLike, check_report
from psloc.data.running.execution import Execution
from psloc.ingest.formats.spectra import array_spectrum, read_spectra, table_spectra
from psloc.ingest.formats.spectrum_text import Spectra, Spectrum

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
    """The values of `fix` come here with their type unchecked."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not least <= number <= most:
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return number


def _window(name: str, given: Sequence[float] | None) -> tuple[float, float] | None:
    if given is None:
        return None
    if len(given) != 2 or not given[0] < given[1]:
        raise InputError(f"{name} takes two rising numbers, not {given!r}")
    low, high = (_number(f"an end of {name}", end, 0, 1e6) for end in given)
    return low, high


def _model(
    components: int | None, gaussians: int | None, fix: Mapping[str, Any], source: Sequence[tuple[float, float]]
) -> LifetimeModel:
    if set(fix) - set(FIXABLE):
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
        for ns, share in source
    )
    if sum(share for _, share in own) >= 1:
        raise InputError("the source's components must have shares that sum to less than 1")
    return LifetimeModel(components, gaussians, False, own, lifetimes, fwhms, shifts, weights, backgrounds)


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
        return "An array of counts", array_spectrum(given)
    if axes == 2:
        names = given.column_names if hasattr(given, "column_names") else getattr(given, "columns", ())
        if not {"event", "crystal"} & set(names):
            return "The table", _chosen("the table", table_spectra(given), curve)
    return None


def _fit_spectrum(
    name: str, found: Spectrum, channel_ps: float | None, span: list[float], model: LifetimeModel
) -> Lifetimes:
    if channel_ps is None and found.channel_ps is None:
        raise InputError(f"{name} does not state the width of a channel: give it in ps with --channel-ps")
    width = _number("the channel width in ps", found.channel_ps if channel_ps is None else channel_ps, *_CHANNEL_PS)
    stated = [whole_number("a channel of the range", end, -(2**53), 2**53) for end in span]
    result = fit_histogram(found.counts, found.first_channel, width / 1e3, stated, model)
    if found.channel_ps is not None and not math.isclose(width, found.channel_ps):
        result.remarks.append(f"A channel is {width:g} ps as asked, and not the file's {found.channel_ps:g} ps.")
    if not model.source:
        result.remarks.append(
            "Annihilations in the source itself are not subtracted, and raise the lifetimes that they can't be told "
            "from. Give their part with --source-component."
        )
    return result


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
    clock: Clock | None = None,
    start_kev: Sequence[float] | None = None,
    stop_kev: Sequence[float] | None = None,
    threads: int | None = None,
    scheduler: Scheduler | None = None,
    force: bool = False,
) -> Lifetimes:
    """Fit lifetimes, the resolution and the background to a histogram's file, array or table, or to events.

    By default the data choose the number of `components`, the resolution's `gaussians` and the `range`, which is the
    first and last channel, or for events in ns. `fix` holds `lifetime_ns`, `background_per_ns`, or the Gaussians'
    `fwhm_ns`, `shift_ns` and `weight`, at one value or several. Each of `source_components` is a lifetime in ns and its
    share. `output` gets a report, even where the fit fails, which raises `FitError`.

    The `clock` of events starts on the film if there is one, and else on the nuclide's prompt photon. `start_kev` and
    `stop_kev` are then the windows of that photon and of the annihilation's, which by default suit the detector.
    """
    model = _model(components, gaussians, fix or {}, source_components)
    if range is not None and len(range) != 2:
        raise InputError(f"range takes two numbers, not {range!r}")
    span = [_number("an end of the range", end, -1e6, 1e9) for end in range or ()]
    check_report(output, force, events if isinstance(events, str | os.PathLike) else (), also=["spectrum.csv"])
    windows = _window("start_kev", start_kev), _window("stop_kev", stop_kev)
    if histogram := _histogram(events, curve):
        if clock or any(windows):
            raise InputError("--clock, --start-kev and --stop-kev are for events, and not for a histogram")
        lead, result = histogram[0], _fit_spectrum(*histogram, channel_ps, span, model)
    else:
        # This loads the compiler, which a histogram does not need.
        from psloc.analyses.positronium.lifetime.events import fit_dataset, prompt_clock
        from psloc.analyses.positronium.lifetime.prompt import fit_delays

        data = Dataset(events, "events")
        if channel_ps is not None or curve is not None:
            raise InputError(f"--channel-ps and --curve are for histograms, and {data.name} holds events")
        lead = f"{data.label}: {data.provenance.source or 'a source'} in {data.provenance.detector.name}"
        data.require_times()
        if data.provenance.decay == "2gamma":
            raise InputError("in the decay mode 2gamma a positron annihilates at once: simulate with --decay physical")
        prompt, execution = (
            prompt_clock(data, clock and choose("clock", clock, Clock), *windows),
            Execution(threads, scheduler),
        )
        result = (
            fit_delays(data, prompt, span, model, execution) if prompt else fit_dataset(data, span, model, execution)
        )
    if output is not None:
        from psloc.analyses.positronium.lifetime.page import lifetime_page

        lifetime_page(lead, result).write(output, result, force)
    if result.failures:
        where = "Add -o DIR for a report that shows it." if output is None else f"The report in {output} shows it."
        raise FitError("\n".join(["the fit failed:", *(f"  {failure}" for failure in result.failures), where]), result)
    return result
