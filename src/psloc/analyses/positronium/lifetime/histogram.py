"""The fit of a spectrometer's histogram: which channels it takes, and what it says of the others."""

from dataclasses import replace

import numpy as np

from psloc.analyses.positronium.lifetime.choice import choose
from psloc.analyses.positronium.lifetime.events import LEAST_EVENTS, LifetimeFit, finished, require_bins, widening_edges
from psloc.analyses.positronium.lifetime.faulty_channels import bridged, find_faulty, runs
from psloc.analyses.positronium.lifetime.fit_range import Peak, Range, find_peak, find_range
from psloc.analyses.positronium.lifetime.model import Binned, Model
from psloc.core.errors import InputError
from psloc.physics.constants import FWHM_PER_SIGMA

# Bins for each σ at the peak.
_BINS_PER_SIGMA = 6
# The FWHM of a spectrometer lies well within these, in ns. A wrong unit moves it by a factor of 1000.
_FWHM_NS = (0.03, 100.0)
# A peak whose σ is under this many channels may be noise, if its fit fails.
_LEAST_SIGMA = 2.0
# A range that ends within this many of the longest lifetime may merge it with the next one,
# unless the decays have by then fallen to this share of the background.
_LEAST_LIFETIMES, _SPENT_TAIL = 3.0, 0.1
# A converter's edge takes at most this share of the channels after the peak.
_MOST_EDGE = 0.25
# A note names at most this many runs of faulty channels.
_MOST_NAMED = 10


def _stated_range(channels: np.ndarray, stated: tuple[int, int]) -> Range:
    inside = np.flatnonzero((channels >= stated[0]) & (channels <= stated[1]))
    return Range(int(inside[0]), int(inside[-1]) + 1)


def _summed(whole: Binned, peak: Peak, span: Range) -> Binned:
    """Away from the peak the curve changes slowly, so summing channels there loses nothing and saves most time."""
    wanted = peak.zero + widening_edges(peak.sigma, span.start - peak.zero, span.stop - peak.zero, _BINS_PER_SIGMA)
    used = np.asarray(whole.used)
    cuts = np.unique(np.append(wanted.round().astype(int), runs(used)))
    require_bins(used[cuts[:-1]].sum())
    counts = np.add.reduceat((whole.counts * used)[: cuts[-1]], cuts[:-1])
    return replace(whole, edges=whole.edges[cuts], counts=counts, used=used[cuts[:-1]])


def _named(channels: np.ndarray) -> str:
    first, last = channels.min(), channels.max()
    return f"{first}" if first == last else f"{first} to {last}"


def _left_out_notes(channels: np.ndarray, faulty: np.ndarray, span: Range) -> list[str]:
    notes = [
        f"The range leaves out {'channels' if len(part) > 1 else 'channel'} {_named(part)}: {reason}."
        for part, reason in ((channels[: span.start], span.why_before), (channels[span.stop :], span.why_after))
        if reason and len(part)
    ]
    if names := [_named(channels[start:stop]) for start, stop in runs(faulty)]:
        more = f", and {len(names) - _MOST_NAMED} more places" if len(names) > _MOST_NAMED else ""
        notes.append(f"Dead or spiking channels are left out of the fit: {', '.join(names[:_MOST_NAMED])}{more}.")
    return notes


def _require_resolution(sigma_ns: float, channel_ns: float) -> None:
    if not _FWHM_NS[0] <= (fwhm_ns := FWHM_PER_SIGMA * sigma_ns) <= _FWHM_NS[1]:
        raise InputError(
            f"channels of {1e3 * channel_ns:g} ps give a resolution with a FWHM of about {fwhm_ns:.3g} ns, which no "
            "spectrometer has: check the unit, and give a channel's width in ps with --channel-ps"
        )


def _ends_in_the_tail(fit: LifetimeFit, last: int) -> bool:
    """`last` is the last fitted channel's place in the range."""
    results, decays, background = fit.results, fit.parts[:-1, last].sum(), fit.parts[-1, last]
    reach = (results["edges_ns"][last + 1] - results["zero_ns"]) / results["components"][-1]["lifetime_ns"]
    return bool(reach < _LEAST_LIFETIMES and decays > _SPENT_TAIL * background)


def fit_histogram(
    counts: np.ndarray, first_channel: int, channel_ns: float, stated: tuple[int, int] | None, model: Model
) -> LifetimeFit:
    """The fit of the `stated` first to last channel, or of those that hold the spectrum and nothing else."""
    channels, notes = first_channel + np.arange(len(counts)), []
    if stated and not channels[0] <= stated[0] < stated[1] <= channels[-1]:
        raise InputError(f"the range must rise within the spectrum's channels, {channels[0]} to {channels[-1]}")
    start, stop = _stated_range(channels, stated)[:2] if stated else (0, len(counts))
    require_bins(stop - start)
    if (total := counts[start:stop].sum()) < LEAST_EVENTS:
        raise InputError(f"the spectrum has {total} counts to fit, and needs {LEAST_EVENTS}")
    faulty = find_faulty(counts)
    peak = find_peak(bridged(counts, faulty))
    if not start <= peak.top < stop:
        counts, channels, faulty = counts[start:stop], channels[start:stop], faulty[start:stop]
        require_bins((~faulty).sum())
        peak = find_peak(bridged(counts, faulty))
    if peak.backwards:
        counts, channels, faulty = counts[::-1], channels[::-1], faulty[::-1]
        peak = find_peak(bridged(counts, faulty))
        notes.append("The tail lies before the peak, so time is taken to run from the last channel to the first.")
    span = _stated_range(channels, stated) if stated else find_range(bridged(counts, faulty), peak)
    require_bins(span.stop - span.start)
    inside = np.zeros(len(counts), bool)
    inside[span.start : span.stop] = True

    # Time is 0 where channel 0 starts, or where it ends if time runs backwards.
    origin = channels[0] * np.sign(channels[1] - channels[0])
    edges = channel_ns * (origin + np.arange(len(counts) + 1))
    zero_ns, sigma_ns = channel_ns * (origin + peak.zero), channel_ns * peak.sigma
    whole = Binned(edges, counts.astype(float), zero_ns, sigma_ns, used=inside & ~faulty)
    choice = choose(_summed(whole, peak, span), model)
    if not choice.failures and choice.measured.values.centres.max() < edges[1]:
        choice.failures.append("the peak's rising edge is missing, so time zero is unknown: fit a --range that has it")
    if not choice.failures or (choice.measured.has_peak and peak.sigma > _LEAST_SIGMA):
        _require_resolution(sigma_ns, channel_ns)
    notes += _left_out_notes(channels, faulty & inside, span)
    fit = finished(choice, whole.between(span.start, span.stop), notes)

    results, last, end = fit.results, int(np.flatnonzero(whole.used)[-1]), np.flatnonzero(counts)[-1]
    if choice.measured.has_peak and _ends_in_the_tail(fit, last - span.start):
        if span.why_after and end - span.stop > _MOST_EDGE * (end - peak.top):
            results["converged"] = False
            results["failures"].append(
                f"the range ends at channel {channels[last]}, while the tail is still above the background, "
                f"since {span.why_after}: look at the spectrum, and state a --range"
            )
        else:
            results["notes"].append("The range ends before the tail does, so long lifetimes may be merged or missed.")
    results.update(
        channel_ps=1e3 * channel_ns,
        range=sorted(channels[[span.start, span.stop - 1]].tolist()),
        faulty_channels=sorted(channels[faulty & inside].tolist()),
    )
    return fit._replace(whole=whole)
