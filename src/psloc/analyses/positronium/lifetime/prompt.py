"""The lifetime spectrum of events whose clock starts on the prompt photon, and its fit as that of a sample."""

import math
from collections.abc import Generator, Sequence
from dataclasses import replace

import numpy as np

from psloc.analyses.positronium.lifetime.channels import ChannelRange, Peak, find_peak
from psloc.analyses.positronium.lifetime.clock import PromptClock
from psloc.analyses.positronium.lifetime.histogram import summed
from psloc.analyses.positronium.lifetime.model import Binned, LifetimeModel
from psloc.analyses.positronium.lifetime.result import Lifetimes, summary
from psloc.analyses.positronium.lifetime.sample import surroundings, three_photon_efficiency
from psloc.analyses.positronium.lifetime.search import LEAST_COUNTS, best_for_sample
from psloc.analyses.positronium.lifetime.windows import Span
from psloc.core.columns import without_pile_up
from psloc.core.errors import InputError
from psloc.data.dataset import Dataset
from psloc.data.running.chunks import run
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import results_of
from psloc.engines.experiment import Experiment
from psloc.readout.building import EARLY_NS, FILM_WINDOW_NS, Window

# The delays are counted in channels this fine, or in so many. The stated time resolution plays no part.
_CHANNEL_NS, _MOST_CHANNELS = 0.004, 1 << 18
# With so many starts in the prompt photon's peak, only those are used.
_PLENTY = 20_000
# To find the peak, channels are summed until the fullest has this many counts, or only so many are left.
_PEAK_COUNTS, _LEAST_CHANNELS = 60, 32
# The spectrum's foot lies within this many σ before time zero.
_FOOT_SIGMAS = 10
# The times stop abruptly if this last share of their span has more than so many.
_END_SHARE, _END_COUNTS = 0.25, 20
# A resolution with a wider σ hides para-positronium and direct annihilation in one peak.
_UNRESOLVED_SIGMA_NS = 0.8
# A note is due if this share of the positrons miss the sample and its foil, or the range has so few lifetimes.
_MOST_ELSEWHERE, _LEAST_LIFETIMES = 0.01, 3


def _default_span_ns(data: Dataset, clock: PromptClock) -> tuple[float, float]:
    """As far as the coincidence window lets every delay through."""
    detector, window_ns = clock.detector, data.provenance.conditions.window_ns
    limits = [readout.coincidence_ns / 2 for readout in detector.readouts if readout.coincidence_ns]
    if window_ns or "time_ps" in data.columns:
        limits.append(Window.of(detector, window_ns, triggered=False).after / 1e3)
    last = min(limits, default=FILM_WINDOW_NS) - clock.flight_spread_ns
    if last <= 0:
        raise InputError(
            "the coincidence window is shorter than the photons' flights differ, so it cuts into every delay: "
            "digitize with a detector that has a coincidence_ns of some 40 or more"
        )
    return -min(last, EARLY_NS), last


def _peak(counts: np.ndarray) -> Peak:
    size = 1
    while counts.max() < _PEAK_COUNTS and len(counts) > 2 * _LEAST_CHANNELS:
        counts, size = np.add.reduceat(counts, np.arange(0, len(counts), 2)), 2 * size
    top, width, zero, sigma, _ = find_peak(counts, np.zeros(len(counts), bool))
    return Peak(size * top, size * width, size * zero, size * sigma, False)


def _filled_range(counts: np.ndarray, peak: Peak, margin: int) -> ChannelRange:
    """The events may have been built in a shorter window than the stated one. Their times then stop abruptly."""
    first, last = np.flatnonzero(counts)[[0, -1]].tolist()
    early, late = (round(_END_SHARE * abs(end - peak.zero)) for end in (first, last))
    starts_late = first < peak.zero - _FOOT_SIGMAS * peak.sigma and counts[first : first + early].sum() > _END_COUNTS
    stops_early = counts[last - late : last].sum() > _END_COUNTS
    return ChannelRange(
        first + min(margin, early) if starts_late else 0, last - min(margin, late) if stops_early else len(counts)
    )


def _for_the_sample(
    model: LifetimeModel, data: Dataset, clock: PromptClock, counts: int
) -> tuple[LifetimeModel, list[str]]:
    """With the source's own part, unless the user gave it, and with the three-photon decays that are missed."""
    if data.provenance.source is None or not clock.is_compact:
        left = "Three-photon decays mostly miss the stop window, and are not allowed for"
        return model, [f"{left}." if model.source else f"{left}, nor are annihilations in a foil or a holder."]
    experiment = Experiment.of(clock.detector, data.provenance.source)
    model = replace(model, three_photon_efficiency=three_photon_efficiency(experiment, clock))
    if model.source:
        return model, []
    around = surroundings(experiment, counts)
    remarks = ["The source's own part is from a simulation of the stated matter."] if around.source else []
    if around.elsewhere > _MOST_ELSEWHERE:
        remarks.append(
            f"By a simulation of the stated matter, {around.elsewhere:.0%} of the positrons stop outside the sample "
            "and its foil. Those that are seen count as the sample's, which the errors do not include."
        )
    return replace(model, source=around.source), remarks


def _filled(data: Dataset, clock: PromptClock, edges: np.ndarray, execution: Execution) -> tuple[np.ndarray, Span]:
    """The spectrum, and the start window that it has.

    A prompt photon that scatters out of one crystal can add to a hit in another, which then stops the clock early.
    That is under 1% of a bench's counts, so the starts below the peak are given up only once there are plenty.
    """

    def delays(part: Dataset, threads: int | None) -> Generator[tuple[np.ndarray, np.ndarray], None, None]:
        return run(lambda chunk: clock.delays(without_pile_up(chunk)), part.chunks(), part.rows, threads, "Filling")

    (low, high), peak_kev = clock.windows.start_kev, clock.windows.peak_kev
    below, in_peak = counts = np.zeros((2, len(edges) - 1))
    for delay_ns, start_kev in results_of(delays, data, execution, "Filling"):
        inside = (edges[0] <= delay_ns) & (delay_ns < edges[-1])
        channel = np.searchsorted(edges, delay_ns[inside], "right") - 1
        np.add.at(counts, ((start_kev[inside] >= peak_kev).astype(int), channel), 1)
    return (in_peak, (peak_kev, high)) if in_peak.sum() >= _PLENTY else (below + in_peak, (low, high))


def fit_delays(
    data: Dataset, clock: PromptClock, span_ns: Sequence[float], model: LifetimeModel, execution: Execution
) -> Lifetimes:
    first, last = span_ns or _default_span_ns(data, clock)
    if not first < last:
        raise InputError("for events, the range is in ns after the start, and must rise")
    channels = min(max(math.ceil((last - first) / _CHANNEL_NS), _LEAST_CHANNELS), _MOST_CHANNELS)
    edges, channel_ns = np.linspace(first, last, channels + 1), (last - first) / channels
    counts, start_kev = _filled(data, clock, edges, execution)
    if (total := int(counts.sum())) < LEAST_COUNTS:
        raise InputError(
            f"{total} events have {clock.windows}{', twice,' if clock.needs_pair else ''} between {first:.4g} and "
            f"{last:.4g} ns, and a fit needs {LEAST_COUNTS}: take more decays, or set --start-kev and --stop-kev"
        )
    peak = _peak(counts)
    margin = math.ceil(clock.flight_spread_ns / channel_ns)
    span = ChannelRange(0, channels) if span_ns else _filled_range(counts, peak, margin)
    used = (span.start <= np.arange(channels)) & (np.arange(channels) < span.stop)
    whole = Binned(edges, counts, first + channel_ns * peak.zero, channel_ns * peak.sigma, used=used)
    binned = summed(whole, peak, span)

    if whole.sigma_ns > _UNRESOLVED_SIGMA_NS:
        model = replace(model, prompt=True)
        remarks = [
            "The short lifetimes are in the prompt peak, so the intensities are not shares of all annihilations."
        ]
    else:
        model = replace(model, prompt=clock.windows.has_false_pairs and not clock.needs_pair)
        model, remarks = _for_the_sample(model, data, clock, total)
    result = summary(best_for_sample(binned, model), binned, remarks, binned)
    if not result.failures and binned.edges[-1] - result.zero_ns < _LEAST_LIFETIMES * result.components[-1].lifetime_ns:
        result.remarks.append(
            "The range ends before the tail does, so long lifetimes may be merged or missed. A longer "
            "coincidence_ns lets more of it through."
        )
    result.clock, result.start_kev, result.stop_kev = (
        "prompt",
        list(start_kev),
        list(clock.windows.stop_kev),
    )
    return result
