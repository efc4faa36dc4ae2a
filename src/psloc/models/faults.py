"""Measures what each fault does to a trained network, and so how far data may depart before the harm matters."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, with_columns
from psloc.core.options import Decay, private_seed
from psloc.data.running.chunks import split
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.models.arrays import Arrays
from psloc.models.card import Card
from psloc.models.fingerprint import DEPARTURES, Fingerprint, departures
from psloc.models.network import Network
from psloc.models.places import size_mm
from psloc.models.supply import scarcity, with_dead_share, with_each_readout
from psloc.readout.acquisition import ANALYSED_DECAYS, Acquisition
from psloc.setup.detector import Detector

# Harm is a score this much worse, or a 68% region that covers this much less than it did.
WORSE_SCORE, LOST_COVERAGE = 0.05, 0.03
# A fault that leaves fewer events than this is not scored.
LEAST_TRIAL_EVENTS = 100
# The samples that the network settles on, and that data are compared with, are this many times a trial's size.
SETTLING_TRIALS, TEMPLATE_TRIALS, LEAST_TEMPLATE_DECAYS = 20, 30, 100_000
# The departures of so many faultless samples, of so many events, give each departure's statistical error.
NOISE_SAMPLES, NOISE_EVENTS = 100, 500
# Where few decays trigger, a trial has more of them, up to this many.
MOST_TRIAL_DECAYS = 100_000
# Harmless errors in the gains of N crystals move the centre of energy by this share of the detector's size, over √N.
GAIN_SHIFT = 0.1
# Among a trial's few events in a large detector, noise inflates these departures beyond what the faults give.
MOST_LIMITS = {"across": 4.0, "along": 6.0, "pattern": 0.25}

# A fault's label and size, and the network's `quality` under it.
FaultScores = dict[str, Any]


class Bench:
    """The same decays, so many of each of the task's `trial_decays`, acquired with one fault or another."""

    def __init__(self, card: Card, decays: int) -> None:
        self.card, self.seed, self.scarcity = card, private_seed(card.seed, "faults"), scarcity(card)
        self.decays = min(decays * self.scarcity, MOST_TRIAL_DECAYS)
        self.engines = [self.engine(decay) for decay in card.task.trial_decays]

    def engine(self, decay: Decay, shift_mm: tuple[float, ...] = (0, 0, 0)) -> Engine:
        source = self.card.source
        source = source.model_copy(update={"position_mm": tuple(np.add(source.position_mm, shift_mm))})
        return Engine(Experiment(self.card.detector, source, decay), self.seed)

    def sample(self, decay: Decay, trials: int) -> pa.RecordBatch:
        decays = range(max(trials * self.decays, LEAST_TEMPLATE_DECAYS * self.scarcity))
        return pa.concat_batches(list(map(Acquisition(self.engine(decay)), split(decays, ANALYSED_DECAYS))))

    def acquired(self, engines: list[Engine], detector: Detector | None = None) -> pa.RecordBatch:
        chunks = [
            Acquisition(engine, detector)(range(index * self.decays, (index + 1) * self.decays))
            for index, engine in enumerate(engines)
        ]
        return pa.concat_batches([chunk.select(chunks[0].schema.names) for chunk in chunks])

    @cached_property
    def faultless(self) -> pa.RecordBatch:
        return self.acquired(self.engines)

    def moved(self, *shift_mm: float) -> pa.RecordBatch:
        return self.acquired([self.engine(decay, shift_mm) for decay in self.card.task.trial_decays])

    def scaled(self, column: str, factor: float) -> pa.RecordBatch:
        events = self.faultless
        if column == "trigger_kev":
            return with_columns(events, {column: events[column].to_numpy() * np.float32(factor)})
        hits = Hits.of(events)
        return with_columns(events, hits._replace(**{column: getattr(hits, column) * np.float32(factor)}).columns())

    def with_readout(self, **keys: float) -> pa.RecordBatch:
        return self.acquired(self.engines, with_each_readout(self.card.detector, lambda _: keys))

    def with_dead(self, share: float) -> pa.RecordBatch:
        return self.acquired(self.engines, with_dead_share(self.card.detector, share, np.random.default_rng(self.seed)))


class Fault(NamedTuple):
    """A fault at growing sizes. The first is always let through, and nothing beyond the last is.

    `departure` is the one in which it shows. The threshold has none: it is stated, and the network is told it.
    """

    label: str
    departure: str | None
    sizes: tuple[float, ...]
    apply: Callable[[Bench, float], pa.RecordBatch]


FAULTS = (
    Fault("source moved along x, mm", "across", (0.3, 0.6, 1, 2), lambda b, mm: b.moved(mm, 0, 0)),
    Fault("source moved along z, mm", "along", (0.5, 1, 3), lambda b, mm: b.moved(0, 0, mm)),
    Fault("energy scale, high", "scale", (1.06, 1.1, 1.2), lambda b, k: b.scaled("energy_kev", k)),
    Fault("energy scale, low", "scale", (0.94, 0.9, 0.8), lambda b, k: b.scaled("energy_kev", k)),
    Fault("film scale, high", "film", (1.08, 1.15, 1.4), lambda b, k: b.scaled("trigger_kev", k)),
    Fault("film scale, low", "film", (0.92, 0.85, 0.7), lambda b, k: b.scaled("trigger_kev", k)),
    Fault("z scale, high", "z_scale", (1.1, 1.2, 1.4), lambda b, k: b.scaled("z_mm", k)),
    Fault("z scale, low", "z_scale", (0.9, 0.8, 0.6), lambda b, k: b.scaled("z_mm", k)),
    Fault("gain spread", "pattern", (0.06, 0.1, 0.15, 0.25), lambda b, spread: b.with_readout(gain_spread=spread)),
    Fault("share of dead crystals", "dead", (0.04, 0.08, 0.16), Bench.with_dead),
    Fault("threshold, keV", None, (15, 30, 50), lambda b, kev: b.with_readout(threshold_kev=kev)),
)


def _harm(scores: dict[str, float], nominal: dict[str, float]) -> float:
    """1 at the edge of what is tolerated."""
    first = next(iter(scores))
    lost = nominal.get("coverage_gap", 0) - scores.get("coverage_gap", 0)
    return max((scores[first] / nominal[first] - 1) / WORSE_SCORE, lost / LOST_COVERAGE)


def _is_unread(departure: str, card: Card) -> bool:
    """Whether it is the scale of a column that the model does not read."""
    return departure in ("film", "z_scale") and DEPARTURES[departure].column not in card.optional_columns


def _trials(network: Network, bench: Bench) -> tuple[dict[str, float], list[FaultScores]]:
    """The departure at which each fault starts to harm, and every score."""
    detector = bench.card.detector
    threshold = detector.readout.threshold_kev
    nominal, expected = network.quality(bench.faultless, threshold), [Fingerprint.of(bench.faultless, detector)]
    limits: dict[str, float] = {}
    rows = [{"fault": "none", "size": 0, **nominal}]
    for fault in FAULTS:
        if fault.departure and not detector.crystals and _is_unread(fault.departure, bench.card):
            continue
        harms, distances = [0.0], [0.0]
        for size in fault.sizes:
            if not fault.departure and size < threshold:
                continue
            events = fault.apply(bench, size)
            if len(events) < LEAST_TRIAL_EVENTS:
                break
            scores = network.quality(events, threshold if fault.departure else size)
            rows.append({"fault": fault.label, "size": size, **scores})
            if fault.departure:
                # The harms must rise, to be interpolated in.
                harms.append(max(_harm(scores, nominal), harms[-1] + 1e-6))
                distances.append(abs(departures(Fingerprint.of(events, detector), expected, detector)[fault.departure]))
        if fault.departure:
            limits[fault.departure] = min(np.interp(1, harms, distances), limits.get(fault.departure, np.inf))
    return limits, rows


def _errors_of_one_event(events: pa.RecordBatch, whole: Fingerprint, detector: Detector) -> dict[str, float]:
    """Each departure's statistical error for N events is this over √N."""
    # Each sample is a small part of the whole, which would otherwise share its noise.
    size = min(NOISE_EVENTS, max(len(events) // 20, 1))
    small = [
        Fingerprint.of(events.slice(start, size), detector) for start in range(0, len(events), size)[:NOISE_SAMPLES]
    ]
    found = [(departures(sums, [whole], detector), sums.events) for sums in small]
    return {name: np.sqrt(np.mean([sizes[name] ** 2 * count for sizes, count in found])) for name in DEPARTURES}


def measure_tolerance(network: Network, decays: int, own: pa.RecordBatch) -> tuple[Arrays, list[FaultScores]]:
    """Let the network settle, and return the arrays that `Guard` needs and the scores under each fault.

    Faults are tried on `decays` decays each; with none, only the least limits apply. `own` are events of the network's
    supply, which from a file may differ a little from the engine's. A model with no guard is only scored on them.
    """
    card, detector = network.card, network.card.detector
    if not card.task.has_point_source:
        return {}, [{"fault": "none", "size": 0, **network.quality(own, detector.readout.threshold_kev)}]
    bench = Bench(card, decays)
    network.settle(lambda: bench.sample("physical", SETTLING_TRIALS))
    limits, rows = _trials(network, bench) if decays and len(bench.faultless) >= LEAST_TRIAL_EVENTS else ({}, [])
    # A coincidence window loses delayed annihilations, so the physical mode is then no mixture of the other two.
    modes: tuple[Decay, ...] = ("2gamma", "3gamma") if detector.crystals else ("2gamma", "3gamma", "physical")
    first, *others = (bench.sample(decay, TEMPLATE_TRIALS) for decay in modes)
    samples = [first, *(events for events in others if len(events) >= LEAST_TRIAL_EVENTS)]
    if not detector.crystals:
        limits = {name: min(limit, MOST_LIMITS.get(name, np.inf)) for name, limit in limits.items()}
        shift_mm = GAIN_SHIFT * size_mm(detector, card.source.position_mm) / np.sqrt(len(detector.geometry))
        limits |= {name: max(limits.get(name, 0), shift_mm) for name in ("across", "along")}
    expected = [Fingerprint.of(events, detector) for events in ([*samples, own] if card.seen else samples)]
    arrays = {f"guard.{name}": np.array([getattr(sums, name) for sums in expected]) for name in Fingerprint._fields}
    for name, error in _errors_of_one_event(samples[0], expected[0], detector).items():
        arrays[f"guard.limit.{name}"] = np.array([max(limits.get(name, 0), DEPARTURES[name].least_limit), error])
    return arrays, rows
