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
from psloc.analyses.positronium.lifetime.sample import hits_in_integration, surroundings, three_photon_efficiency
from psloc.analyses.positronium.lifetime.search import LEAST_COUNTS, Search, best_for_sample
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
# Only the starts in the prompt photon's peak are used, if they are at least so many, and this share of all.
_LEAST_IN_PEAK, _LEAST_PEAK_SHARE = 3000, 0.2
# To find the peak, channels are summed until the fullest has this many counts, or only so many are left.
_PEAK_COUNTS, _LEAST_CHANNELS = 60, 32
# The spectrum's foot lies within this many σ before time zero.
_FOOT_SIGMAS = 10
# The times stop abruptly if this last share of their span has over so many, and the rest would have too.
_END_SHARE, _END_COUNTS = 0.25, 20
# The range ends here, unless the counts are then above those before the peak by so many σ, and by this share.
_USUAL_RANGE_NS, _TAIL_SIGMAS, _LEAST_TAIL = 50.0, 4.0, 0.2
# A resolution with a wider σ hides para-positronium and direct annihilation in one peak.
_UNRESOLVED_SIGMA_NS = 0.8
# A note is due if this share of the positrons miss the sample and its foil, or the range has so few lifetimes.
_MOST_ELSEWHERE, _LEAST_LIFETIMES = 0.01, 3
# So many of ortho-positronium's lifetimes in water or plastic.
_LEAST_RANGE_NS = _LEAST_LIFETIMES * 2.0
# Past this chance that another decay adds to a hit, false starts lower the intensities by more than a usual error.
_MOST_PILE_UP = 0.03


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

    def stops(inside: np.ndarray, empty: int) -> bool:
        return inside.sum() > _END_COUNTS and inside.mean() * empty > _END_COUNTS

    early, late = (round(_END_SHARE * abs(end - peak.zero)) for end in (first, last))
    starts_late = first < peak.zero - _FOOT_SIGMAS * peak.sigma and stops(counts[first : first + early], first)
    stops_early = stops(counts[last - late : last], len(counts) - last)
    return ChannelRange(
        first + min(margin, early) if starts_late else 0, last - min(margin, late) if stops_early else len(counts)
    )


def _needed_range(counts: np.ndarray, span: ChannelRange, peak: Peak, channel_ns: float) -> ChannelRange:
    """At high rates the background is flat only near the peak, so the range goes further only to follow a tail."""
    stop, length = round(peak.zero + _USUAL_RANGE_NS / channel_ns), round(_END_SHARE * (peak.zero - span.start))
    early, late = counts[span.start :][:length].sum(), counts[:stop][::-1][:length].sum()
    has_tail = late - early > max(_TAIL_SIGMAS * math.sqrt(early + late), _LEAST_TAIL * early)
    return span if has_tail else ChannelRange(span.start, min(span.stop, stop))


def _for_the_sample(
    model: LifetimeModel, data: Dataset, clock: PromptClock, counts: int
) -> tuple[LifetimeModel, list[str]]:
    """With the source's own part, unless the user gave it, and with the three-photon decays that are missed."""
    if data.provenance.source is None or math.isinf(clock.reach_mm):
        return model, [
            "The source's place is not stated in shapes, so the intensities do not allow for three-photon decays, "
            "which mostly miss the stop window, nor for a foil, unless --source-component gives its part."
        ]
    experiment = Experiment.of(clock.detector, data.provenance.source)
    model = replace(model, three_photon_efficiency=three_photon_efficiency(experiment, clock))
    if model.source or not clock.is_compact:
        return model, []
    around = surroundings(experiment, counts)
    remarks = ["The source's own part is from a simulation of the stated matter."] if around.source else []
    if around.elsewhere > _MOST_ELSEWHERE:
        remarks.append(
            f"By a simulation of the stated matter, {around.elsewhere:.0%} of the annihilations are outside the sample "
            "and its foil. Those that are seen count as the sample's, which the errors do not include."
        )
    return replace(model, source=around.source), remarks


def _judge_range(result: Lifetimes, is_stated: bool) -> None:
    """A scanner's usual coincidence window cuts off ortho-positronium's tail, which then merges with the rest."""
    reach_ns = result.edges_ns[-1] - result.zero_ns
    if reach_ns < _LEAST_RANGE_NS and not is_stated:
        result.converged = False
        result.failures.append(
            f"the coincidence window ends the spectrum at {reach_ns:.2g} ns, within the tail of ortho-positronium: "
            "digitize with a coincidence_ns of some 40 or more, or state the --components"
        )
    elif reach_ns < _LEAST_LIFETIMES * result.components[-1].lifetime_ns and not result.failures:
        result.remarks.append("The range ends before the tail does, so long lifetimes may be merged or missed.")


def _judge_pile_up(result: Lifetimes, data: Dataset, clock: PromptClock) -> None:
    """The random pairs in each ns, over the true pairs, are the source's decays in each ns."""
    background = result.background_per_ns * (result.edges_ns[-1] - result.edges_ns[0])
    if "time_ps" not in data.columns or data.provenance.source is None or not clock.is_compact or result.failures:
        return
    bq = 1e9 * result.background_per_ns / max(result.events - background, 1)
    if (chance := bq * hits_in_integration(Experiment.of(clock.detector, data.provenance.source))) > _MOST_PILE_UP:
        result.converged = False
        result.failures.append(
            f"by the background, another decay adds to {min(chance, 1):.0%} or more of a crystal's hits, which makes "
            "false starts: use a weaker source, or state the crystals' true readout.integration_ns if it is shorter"
        )


def _filled(data: Dataset, clock: PromptClock, edges: np.ndarray, execution: Execution) -> tuple[np.ndarray, Span]:
    """The spectrum, and the start window that it has.

    Below the peak, a start may be a sum of two photons, and its scattered photon may add to the stop. That spoils about
    1% of a bench's counts, which is less than a short run's errors. Small crystals have few such sums, and little peak.
    """

    def delays(part: Dataset, threads: int | None) -> Generator[tuple[np.ndarray, np.ndarray], None, None]:
        return run(lambda chunk: clock.delays(without_pile_up(chunk)), part.chunks(), part.rows, threads, "Filling")

    (low, high), peak_kev = clock.windows.start_kev, clock.windows.peak_kev
    below, in_peak = counts = np.zeros((2, len(edges) - 1))
    for delay_ns, start_kev in results_of(delays, data, execution, "Filling"):
        inside = (edges[0] <= delay_ns) & (delay_ns < edges[-1])
        channel = np.searchsorted(edges, delay_ns[inside], "right") - 1
        np.add.at(counts, ((start_kev[inside] >= peak_kev).astype(int), channel), 1)
    if in_peak.sum() >= max(_LEAST_IN_PEAK, _LEAST_PEAK_SHARE * counts.sum()):
        return in_peak, (peak_kev, high)
    return below + in_peak, (low, high)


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
    span = ChannelRange(0, channels)
    if not span_ns:
        span = _needed_range(counts, _filled_range(counts, peak, margin), peak, channel_ns)
    used = (span.start <= np.arange(channels)) & (np.arange(channels) < span.stop)
    whole = Binned(edges, counts, first + channel_ns * peak.zero, channel_ns * peak.sigma, used=used)
    binned = summed(whole, peak, span)

    if whole.sigma_ns > _UNRESOLVED_SIGMA_NS:
        fit = Search(binned, replace(model, prompt=True)).best()
        remarks = ["The short lifetimes are in the prompt peak, so intensities are not shares of all annihilations."]
    else:
        model = replace(model, prompt=clock.windows.has_false_pairs and not clock.needs_pair)
        model, remarks = _for_the_sample(model, data, clock, total)
        fit = best_for_sample(binned, model)
    result = summary(fit, binned, remarks, binned)
    _judge_range(result, is_stated=bool(span_ns or model.components))
    _judge_pile_up(result, data, clock)
    result.clock = "prompt"
    result.start_kev, result.stop_kev = list(start_kev), list(clock.windows.stop_kev)
    return result
