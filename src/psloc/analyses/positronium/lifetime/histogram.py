"""The fit of a spectrometer's histogram: which channels it takes, and what it says of the others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from psloc.analyses.positronium.lifetime.channels import ChannelRange, Peak, find_faulty, find_peak, find_range, runs
from psloc.analyses.positronium.lifetime.fit import LifetimeFit
from psloc.analyses.positronium.lifetime.model import Binned, LifetimeModel, widening_edges
from psloc.analyses.positronium.lifetime.result import Lifetimes, summary
from psloc.analyses.positronium.lifetime.search import LEAST_COUNTS, Search, require_bins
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


def _stated_range(channels: np.ndarray, stated: Sequence[int]) -> ChannelRange:
    inside = np.flatnonzero((channels >= stated[0]) & (channels <= stated[1]))
    return ChannelRange(int(inside[0]), int(inside[-1]) + 1)


def summed(whole: Binned, peak: Peak, span: ChannelRange) -> Binned:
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


def _left_out_remarks(channels: np.ndarray, faulty: np.ndarray, span: ChannelRange) -> list[str]:
    remarks = [
        f"The range leaves out {'channels' if len(part) > 1 else 'channel'} {_named(part)}: {reason}."
        for part, reason in ((channels[: span.start], span.why_before), (channels[span.stop :], span.why_after))
        if reason and len(part)
    ]
    if names := [_named(channels[start:stop]) for start, stop in runs(faulty)]:
        more = f", and {len(names) - _MOST_NAMED} more places" if len(names) > _MOST_NAMED else ""
        remarks.append(f"Dead or spiking channels are left out of the fit: {', '.join(names[:_MOST_NAMED])}{more}.")
    return remarks


def _require_resolution(sigma_ns: float, channel_ns: float) -> None:
    if not _FWHM_NS[0] <= (fwhm_ns := FWHM_PER_SIGMA * sigma_ns) <= _FWHM_NS[1]:
        raise InputError(
            f"channels of {1e3 * channel_ns:g} ps give a resolution with a FWHM of about {fwhm_ns:.3g} ns, which no "
            "spectrometer has: check the unit, and give a channel's width in ps with --channel-ps"
        )


def _ends_in_the_tail(fit: LifetimeFit, result: Lifetimes, last_channel: Binned) -> bool:
    there = fit.curve_in(last_channel)
    reach = (last_channel.edges[-1] - result.zero_ns) / result.components[-1].lifetime_ns
    return bool(reach < _LEAST_LIFETIMES and there.signal.sum() > _SPENT_TAIL * there.background.sum())


def fit_histogram(
    counts: np.ndarray, first_channel: int, channel_ns: float, stated: Sequence[int], model: LifetimeModel
) -> Lifetimes:
    """The fit of the `stated` first to last channel, or by default of those that hold the spectrum and nothing else."""
    channels, remarks = first_channel + np.arange(len(counts)), []
    if stated and not channels[0] <= stated[0] < stated[1] <= channels[-1]:
        raise InputError(f"the range must rise within the spectrum's channels, {channels[0]} to {channels[-1]}")
    start, stop, *_ = _stated_range(channels, stated) if stated else ChannelRange(0, len(counts))
    require_bins(stop - start)
    if (total := counts[start:stop].sum()) < LEAST_COUNTS:
        raise InputError(f"the spectrum has {total} counts to fit, and needs {LEAST_COUNTS}")
    faulty = find_faulty(counts)
    peak = find_peak(counts, faulty)
    if not start <= peak.top < stop:
        counts, channels, faulty = counts[start:stop], channels[start:stop], faulty[start:stop]
        require_bins((~faulty).sum())
        peak = find_peak(counts, faulty)
    if peak.backwards:
        counts, channels, faulty = counts[::-1], channels[::-1], faulty[::-1]
        peak = find_peak(counts, faulty)
        remarks.append("The tail lies before the peak, so time is taken to run from the last channel to the first.")
    span = _stated_range(channels, stated) if stated else find_range(counts, faulty, peak)
    require_bins(span.stop - span.start)
    inside = np.zeros(len(counts), bool)
    inside[span.start : span.stop] = True

    # Time is 0 where channel 0 starts, or where it ends if time runs backwards.
    origin = channels[0] * np.sign(channels[1] - channels[0])
    edges = channel_ns * (origin + np.arange(len(counts) + 1))
    zero_ns, sigma_ns = channel_ns * (origin + peak.zero), channel_ns * peak.sigma
    whole = Binned(edges, counts.astype(float), zero_ns, sigma_ns, used=inside & ~faulty)
    fit = Search(summed(whole, peak, span), model).best()
    if not fit.failures and fit.values.centres.max() < edges[1]:
        fit.failures.append("the peak's rising edge is missing, so time zero is unknown: fit a --range that has it")
    if not fit.failures or (fit.has_peak and peak.sigma > _LEAST_SIGMA):
        _require_resolution(sigma_ns, channel_ns)
    remarks += _left_out_remarks(channels, faulty & inside, span)
    result = summary(fit, whole.between(span.start, span.stop), remarks, whole)

    last, end = int(np.flatnonzero(whole.used)[-1]), np.flatnonzero(counts)[-1]
    if fit.has_peak and _ends_in_the_tail(fit, result, whole.between(last, last + 1)):
        if span.why_after and end - span.stop > _MOST_EDGE * (end - peak.top):
            result.converged = False
            result.failures.append(
                f"the range ends at channel {channels[last]}, while the tail is still above the background, "
                f"since {span.why_after}: look at the spectrum, and state a --range"
            )
        else:
            result.remarks.append("The range ends before the tail does, so long lifetimes may be merged or missed.")
    result.channel_ps, result.range = 1e3 * channel_ns, sorted(channels[[span.start, span.stop - 1]].tolist())
    result.faulty_channels = sorted(channels[faulty & inside].tolist())
    return result
