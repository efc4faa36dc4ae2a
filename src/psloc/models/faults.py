"""Measures what each fault does to a trained network, and so how far data may depart before the harm matters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, with_columns
from psloc.core.options import Decay, private_seed
from psloc.engines.experiment import Experiment
from psloc.engines.fast.engine import FastEngine
from psloc.models.arrays import Arrays
from psloc.models.fingerprint import Fingerprint, departures
from psloc.models.network import Network
from psloc.models.supply import with_dead_share
from psloc.readout.digitiser import Digitiser
from psloc.setup.detector import Detector

# Harm is a score this much worse, or a 68% region that covers this much less than it did.
WORSE_SCORE, LOST_COVERAGE = 0.05, 0.03
LEAST_TEMPLATE_DECAYS = 100_000


class Bench:
    """The same decays, read out with one fault or another. A classifier's have both kinds of decay."""

    def __init__(self, network: Network, decays: int) -> None:
        self.network, self.card, self.decays = network, network.card, decays
        self.seed = private_seed(self.card.seed, "faults")
        self.modes: tuple[Decay, ...] = ("2gamma", "3gamma") if self.card.kind == "classifier" else ("2gamma",)
        self.deposits = self.simulate(self.modes, decays)

    def simulate(self, modes: tuple[Decay, ...], decays: int, shift: tuple[float, ...] = (0, 0, 0)) -> pa.RecordBatch:
        source = self.card.source
        source = source.model_copy(update={"position_mm": tuple(np.add(source.position_mm, shift))})
        chunks = [
            FastEngine(Experiment(self.card.detector, source, mode), self.seed)(range(i * decays, (i + 1) * decays))
            for i, mode in enumerate(modes)
        ]
        return pa.concat_batches([chunk.select(chunks[0].schema.names) for chunk in chunks])

    def read(self, detector: Detector | None = None, deposits: pa.RecordBatch | None = None) -> pa.RecordBatch:
        return Digitiser(detector or self.card.detector, self.seed)(self.deposits if deposits is None else deposits)

    def moved(self, *shift: float) -> pa.RecordBatch:
        return self.read(deposits=self.simulate(self.modes, self.decays, shift))

    def scaled(self, column: str, factor: float) -> pa.RecordBatch:
        events = self.read()
        if column == "trigger_kev":
            return with_columns(events, {column: events[column].to_numpy() * np.float32(factor)})
        hits = Hits.of(events)
        return with_columns(events, hits._replace(**{column: getattr(hits, column) * np.float32(factor)}).columns())

    def with_readout(self, **keys: float) -> pa.RecordBatch:
        return self.read(self.card.detector.with_readout(**keys))

    def with_dead(self, share: float) -> pa.RecordBatch:
        return self.read(with_dead_share(self.card.detector, share, np.random.default_rng(self.seed)))


class Fault(NamedTuple):
    """A fault at growing sizes. The first is always let through, and nothing beyond the last is."""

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
# What is let through however a trial falls: the least sizes above, as departures. A few dead crystals may well be inner
# ones, and the centre of energy moves with the gains.
_LEAST = {"across": 0.25, "along": 0.5, "scale": 0.06, "film": 0.08, "z_scale": 0.1, "pattern": 0.06, "dead": 0.15}


def _harm(scores: dict[str, float], nominal: dict[str, float]) -> float:
    """1 at the edge of what is tolerated."""
    first = next(iter(scores))
    lost = nominal.get("coverage_gap", 0) - scores.get("coverage_gap", 0)
    return max((scores[first] / nominal[first] - 1) / WORSE_SCORE, lost / LOST_COVERAGE)


def _trials(bench: Bench) -> tuple[dict[str, float], list[dict[str, Any]]]:
    """The departure at which each fault starts to harm, and every score."""
    detector, events = bench.card.detector, bench.read()
    threshold = detector.readout.threshold_kev
    nominal, expected = bench.network.quality(events, threshold), [Fingerprint.of(events, detector)]
    limits: dict[str, float] = {}
    rows: list[dict[str, Any]] = [{"fault": "none", "size": 0, **nominal}]
    for fault in FAULTS:
        harms, distances = [0.0], [0.0]
        for size in fault.sizes:
            events = fault.apply(bench, size)
            if len(events) < 100:
                break
            scores = bench.network.quality(events, threshold if fault.departure else size)
            rows.append({"fault": fault.label, "size": size, **scores})
            if fault.departure:
                harms.append(max(_harm(scores, nominal), harms[-1] + 1e-6))
                distances.append(abs(departures(Fingerprint.of(events, detector), expected, detector)[fault.departure]))
        if fault.departure:
            limits[fault.departure] = min(np.interp(1, harms, distances), limits.get(fault.departure, np.inf))
    return limits, rows


def measure_tolerance(network: Network, decays: int, own: pa.RecordBatch | None) -> tuple[Arrays, list[dict[str, Any]]]:
    """Let the network settle, and return the arrays that `Guard` needs and the scores under each fault.

    Faults are tried on `decays` decays each; with none, only the least limits apply. `own` are events of the file that
    the network was trained on, which may differ a little from what the engine gives.
    """
    bench, detector = Bench(network, max(decays, 1)), network.card.detector
    network.settle(lambda: bench.read(deposits=bench.simulate(("physical",), max(20 * decays, LEAST_TEMPLATE_DECAYS))))
    limits, rows = _trials(bench) if decays else ({}, [])
    samples = [
        bench.read(deposits=bench.simulate((mode,), max(30 * decays, LEAST_TEMPLATE_DECAYS)))
        for mode in ("2gamma", "3gamma")
    ]
    expected = [Fingerprint.of(events, detector) for events in (*samples, *([] if own is None else [own]))]
    # The departures of small samples that have no fault give each one's statistical error for one event.
    small = [Fingerprint.of(samples[0].slice(start, 500), detector) for start in range(0, len(samples[0]), 500)[:100]]
    noise = [{k: v**2 * sums.events for k, v in departures(sums, expected[:1], detector).items()} for sums in small]
    arrays = {f"guard.{name}": np.array([getattr(sums, name) for sums in expected]) for name in Fingerprint._fields}
    for name, least in _LEAST.items():
        error = np.sqrt(np.mean([squares[name] for squares in noise]))
        arrays[f"guard.limit.{name}"] = np.array([max(limits.get(name, 0), least), error])
    return arrays, rows
