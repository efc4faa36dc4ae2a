"""The CPT-odd coefficient C of dΓ ∝ 1 + C·P·n̂, from an observable that changes sign in a mirror.

Each event gives O, an estimate of n̂·ẑ times a weight that a mirror leaves alone. Then C = ⟨O⟩/R. The response
R = ⟨O·P·n̂⟩ comes from a simulation with no violation, and has the polarisation, misranking and background in it.
There are two estimates of n̂·ẑ. The network's allows for every way of grouping and ranking the hits, and gives the
result. That of three reconstructed and ranked photons is less precise, and checks it.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.analyses.positronium.photons import three_photons
from psloc.analyses.positronium.selection import Selection
from psloc.core.columns import Hits, keep_hits, numbers
from psloc.core.errors import InputError

# Events above the first probability of three photons are selected. Those below the second are the null sample.
SELECTED, NULL = 0.2, 0.02
NORMAL_EDGES = np.linspace(-1, 1, 21)


class Estimate(NamedTuple):
    value: float
    error: float


@dataclass(frozen=True)
class Sums:
    """What a mean and its error need."""

    count: int
    total: float
    squares: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Sums":
        return cls(len(values), values.sum(dtype=float), np.square(values, dtype=float).sum())

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.count + other.count, self.total + other.total, self.squares + other.squares)

    def mean(self, response: float = 1.0) -> Estimate:
        """Divided by the `response`, the mean of O is C."""
        count = max(self.count, 1)
        error = np.sqrt(max(self.squares - self.total**2 / count, 0)) / count
        return Estimate(self.total / count / response, error / abs(response))


def summed(chunks: Iterable[Sequence[Any]]) -> Sequence[Any]:
    """The sum of the chunks' results, field by field."""
    return functools.reduce(lambda a, b: list(map(operator.add, a, b)), chunks)


def weight_of(probability: np.ndarray) -> np.ndarray:
    """Weighting by the probability of three photons gives a smaller error than any cut on it."""
    return np.where(probability > SELECTED, probability, 0)


class Observed(NamedTuple):
    """By event with hits. `network` and `photons` estimate n̂·ẑ, and `normal_z` is the second without its weight."""

    events: pa.RecordBatch
    probability: np.ndarray
    network: np.ndarray
    photons: np.ndarray
    normal_z: np.ndarray

    @property
    def spin(self) -> np.ndarray:
        """The true P·n̂, which only a simulation has."""
        return np.nan_to_num(numbers(self.events["true_spin_normal"])).astype(float)


class Totals(NamedTuple):
    """A sample's sums of each O and of the null sample's n̂·ẑ, and its selected photons' histogram of n̂·ẑ."""

    network: Sums
    photons: Sums
    null: Sums
    normal_counts: np.ndarray
    selected: int
    triggers: int
    piled_up: int


class Observer:
    """Finds O in events. A dead crystal would break the mirror symmetry, so it is masked along with its image."""

    def __init__(self, selection: Selection) -> None:
        self.selection, detector = selection, selection.detector
        frames = detector.with_readout(dead_crystals=()).symmetries(selection.source.position_mm)
        mirrors = [matrix for matrix in frames if np.linalg.det(matrix) < 0 < matrix[2, 2]]
        if not mirrors:
            raise InputError(f"no mirror plane of the detector passes through {selection.source}, so C would be faked")
        self.mirror, dead = mirrors[0], list(detector.readout.dead_crystals)
        self.masked_crystals = sorted({*dead, *detector.geometry.images(self.mirror)[dead].tolist()})

    def masked(self, events: pa.RecordBatch) -> pa.RecordBatch:
        if not self.masked_crystals:
            return events
        return keep_hits(events, ~np.isin(Hits.of(events).crystal, self.masked_crystals))

    def observe(self, events: pa.RecordBatch) -> Observed:
        selection, events = self.selection, self.masked(events)
        events = events.filter(np.diff(Hits.of(events).offsets) > 0)
        found = selection.answers(events)
        photons = three_photons(events, selection.detector, selection.source, selection.timed)
        network, ranked = np.nan_to_num([found["normal_z"], photons.observable]).astype(float)
        return Observed(events, selection.probability(found["log_likelihood_ratio"]), network, ranked, photons.normal_z)

    def totals(self, events: pa.RecordBatch) -> Totals:
        seen = self.observe(events)
        weight = weight_of(seen.probability)
        return Totals(
            network=Sums.of(weight * seen.network),
            photons=Sums.of(weight * seen.photons),
            null=Sums.of(seen.network[seen.probability < NULL]),
            normal_counts=np.histogram(seen.normal_z[(weight > 0) & (seen.normal_z != 0)].clip(-1, 1), NORMAL_EDGES)[0],
            selected=int(np.count_nonzero(weight)),
            triggers=len(events),
            piled_up=events["pile_up"].true_count if "pile_up" in events.schema.names else 0,
        )
