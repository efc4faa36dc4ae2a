"""The ten distributions on which two simulations are compared, and the gaps between them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, numbers, true_positions
from psloc.report.result import Row, entry
from psloc.setup.detector import MAX_CRYSTALS

# The gap that is allowed between two samples of unlimited size.
TOLERANCE = 0.015
# A critical value of Kolmogorov's statistic: by chance, one of ten gaps exceeds it once in a thousand runs.
_CHANCE = 2.2
# A sample that would be expected to have this many values has none once in a thousand runs.
_NONE_BY_CHANCE = 7
# Bins of time are 5 ps wide, which is 1.5 mm of flight, up to here. From here to a millisecond they are 0.2% wide.
EVEN_UP_TO_NS = 2.5
TIME = "time_between_hits"


class Observable(NamedTuple):
    label: str
    edges: np.ndarray

    def bins(self, values: np.ndarray) -> np.ndarray:
        """Bin 0 is below the first edge, and there is one more above the last."""
        edges, width = self.edges, self.edges[1] - self.edges[0]
        if edges[-1] - edges[-2] != width:
            return np.searchsorted(edges, values, "right")
        return ((values.astype(float) - edges[0]) / width + 1).clip(0, len(edges)).astype(np.intp)


# They cover the largest detector, so that a table needs no description of its own.
_KEV, _MM = np.arange(5, 6000, 10), np.arange(-13_000, 13_001)
_NS = np.append(np.linspace(0, EVEN_UP_TO_NS, 500, endpoint=False), np.geomspace(EVEN_UP_TO_NS, 1e6, 6456))
OBSERVABLES = {
    "hit_energy": Observable("energy per crystal hit (keV)", _KEV),
    "total_energy": Observable("total energy in crystals (keV)", _KEV),
    "film_energy": Observable("energy in the film (keV)", _KEV),
    "crystals_hit": Observable("number of crystals hit", np.arange(-0.5, 512)),
    "crystal": Observable("crystal number", np.arange(-0.5, MAX_CRYSTALS, dtype=np.float32)),
    "hit_z": Observable("hit z (mm)", _MM),
    "annihilation_x": Observable("annihilation x (mm)", _MM),
    "annihilation_y": Observable("annihilation y (mm)", _MM),
    "annihilation_z": Observable("annihilation z (mm)", _MM),
    TIME: Observable("time after the decay's first hit (ns)", _NS),
}


def _after_first_hit(hits: Hits, time_ns: np.ndarray) -> np.ndarray:
    """For every hit but the earliest of its decay: how long after that one it comes."""
    in_order, firsts = time_ns[np.lexsort((time_ns, hits.row))].astype(float), hits.offsets[hits.row]
    return (in_order - in_order[firsts])[firsts != np.arange(len(firsts))]


def _values(chunk: pa.RecordBatch) -> Iterator[np.ndarray]:
    """In the order of OBSERVABLES. A table without times ends before the last."""
    hits, truth, names = Hits.of(chunk), true_positions(chunk), chunk.schema.names
    film_kev = numbers(chunk["trigger_kev"]) if "trigger_kev" in names else np.zeros(len(chunk))
    yield from (hits.energy_kev, hits.sum(hits.energy_kev), film_kev, np.diff(hits.offsets), hits.crystal, hits.z_mm)
    yield from truth[np.isfinite(truth).all(axis=1)].T
    if "time_ns" in names:
        yield _after_first_hit(hits, numbers(chunk["time_ns"].flatten()))


def padded(*counts: np.ndarray) -> list[np.ndarray]:
    """With empty bins added, to the length of the longest."""
    return [np.pad(one, (0, max(map(len, counts)) - len(one))) for one in counts]


class Histograms(NamedTuple):
    """The counts in `Observable.bins`, up to the last that has any."""

    decays: int
    counts: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, chunks: Iterable[pa.RecordBatch]) -> "Histograms":
        decays, counts = 0, dict[str, np.ndarray]()
        for chunk in chunks:
            for (name, observable), values in zip(OBSERVABLES.items(), _values(chunk), strict=False):
                found = np.bincount(observable.bins(values))
                counts[name] = np.add(*padded(counts[name], found)) if name in counts else found
            decays += len(chunk)
        return cls(decays, counts)


class Gap(Row):
    observable: str = entry("What is compared, such as hit_energy")
    gap: float | None = entry("The Kolmogorov–Smirnov distance: 0 if neither sample has values, None if just one has")
    allowed: float = entry("The largest gap that agrees, at these sample sizes")
    agrees: bool = entry("Whether the gap is allowed. Without a gap, whether chance can explain the empty sample")
    sizes: list[int] = entry("How many values each sample has")


def gaps(first: Histograms, second: Histograms) -> list[Gap]:
    """For cumulative distributions F: gap = max |F₁ − F₂|, and allowed² = TOLERANCE² + _CHANCE² (1/n₁ + 1/n₂).

    The hits of one decay are not independent, so n is no larger than the sample's number of decays. Times are left out
    unless both samples have them.
    """
    rows, decays = [], np.array([first.decays, second.decays])
    for name in (name for name in OBSERVABLES if name in first.counts and name in second.counts):
        a, b = padded(first.counts[name], second.counts[name])
        sizes = np.array([a.sum(), b.sum()])
        gap: float | None
        if sizes.all():
            gap = float(abs(np.cumsum(a) / a.sum() - np.cumsum(b) / b.sum()).max())
            allowed = float(np.hypot(TOLERANCE, _CHANCE * np.sqrt(np.sum(1 / np.minimum(sizes, decays)))))
            agrees = gap <= allowed
        else:
            expected = float(np.max(sizes / decays * decays[::-1]))
            gap, allowed, agrees = None if expected else 0.0, TOLERANCE, expected < _NONE_BY_CHANCE
        rows.append(Gap(observable=name, gap=gap, allowed=allowed, agrees=agrees, sizes=sizes.tolist()))
    return rows
