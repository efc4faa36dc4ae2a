"""What each crystal should see, simulated, and pooled over the crystals that are alike."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from psloc.core.columns import Hits, hit_xy, numbers
from psloc.core.options import MAX_SEED
from psloc.data.running.chunks import run, split
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.geometry.crystals import CrystalTable
from psloc.ingest.raw.calibrate.pairs import Pairs
from psloc.ingest.raw.calibrate.spectra import KEV, STEP, bin_of, histogram
from psloc.ingest.raw.sensors import Bars, crystal_by_crystal, in_every_array, isomers_apart
from psloc.physics.constants import LIGHT_MM_PER_NS
from psloc.readout.digitiser import Digitiser
from psloc.readout.intrinsic import has_intrinsic

# The hits that set a bar's z scale and its delay, and the bins of their times after the trigger.
WINDOW_KEV, TIMES_NS = (200.0, 1400.0), np.arange(-50, 300, 0.25)
# Pairs of hits that time the crystals lie above the first energy. In lutetium the second keeps its own photons out.
TIMED_KEV, ABOVE_LUTETIUM_KEV, MOST_PAIRS = 150.0, 380.0, 2_000_000
# Beyond those that users give, so that no rehearsed run is its own template.
SEED = MAX_SEED + 1
# The first decays show how many are needed for the hits that are wanted.
FIRST_DECAYS, MOST_DECAYS = 1 << 18, 30_000_000
# An array has at most so many kinds of spectrum, each from crystals that the source lights about equally.
MOST_KINDS = 16


def z_sums(index: np.ndarray, rows: int, energy: np.ndarray, z: np.ndarray) -> np.ndarray:
    """For each value of `index`, the sums of z⁰ to z⁴ over the hits in the window."""
    chosen = (energy > WINDOW_KEV[0]) & (energy < WINDOW_KEV[1])
    index, z = index[chosen], z[chosen].astype(float)
    return np.array([np.bincount(index, power, rows) for power in (None, z, z * z, z * z * z, (z * z) ** 2)]).T


def mean_variance_kurtosis(sums: np.ndarray) -> tuple[float, float, float]:
    """From one row of `z_sums`."""
    _, mean, second, third, fourth = sums / sums[0]
    variance = second - mean**2
    return mean, variance, (fourth - 4 * third * mean + 6 * second * mean**2 - 3 * mean**4) / max(variance, 1e-30) ** 2


def time_bins(energy: np.ndarray, time_ns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which hits lie in the window and in `TIMES_NS`, and the bins of those."""
    place = np.rint((time_ns - TIMES_NS[0]) / (TIMES_NS[1] - TIMES_NS[0])).astype(np.intp)
    chosen = (energy > WINDOW_KEV[0]) & (energy < WINDOW_KEV[1]) & (place >= 0) & (place < len(TIMES_NS))
    return chosen, place[chosen]


def prompt_time(counts: np.ndarray) -> float:
    """The mean time of the prompt peak: three times as wide as the narrowest span that has half the hits."""
    running = np.cumulative_sum(counts, include_initial=True)
    ends = np.searchsorted(running, running + running[-1] / 2)
    start = np.where(ends < len(running), ends - np.arange(len(ends)), np.inf).argmin()
    span = slice(max(2 * start - ends[start], 0), 2 * ends[start] - start)
    return float(counts[span] @ TIMES_NS[span] / max(counts[span].sum(), 1))


def in_coincidence(geometry: CrystalTable, offsets: np.ndarray, crystal: np.ndarray) -> np.ndarray:
    """Whether each event has hits in two modules, or in two crystals if there is only one module."""
    group, counts = geometry.module[crystal] if geometry.module[-1] else crystal, np.diff(offsets)
    row = np.repeat(np.arange(len(counts)), counts)
    return np.bincount(row, group != group[offsets[row]], len(counts)) > 0


def _senses(experiment: Experiment, bars: Bars) -> np.ndarray:
    """For each crystal as it is, and then turned end for end: a number that it shares with its symmetric images."""
    detector, source = experiment.detector, experiment.source
    geometry, count = detector.geometry, len(detector.geometry)
    if source.kind == "phantom":
        return np.arange(2 * count).reshape(2, -1)
    symmetries = detector.symmetries(source.position_mm if source.kind == "point" else (0, 0, 0))
    # The least turn, and one of each sort of reflection, generate them all.
    sort = 2 * (np.linalg.det(symmetries[:, :2, :2]) < 0) + (symmetries[:, 2, 2] < 0)
    by_angle, own, links = np.argsort(-symmetries[:, 0, 0]), geometry.numbers, []
    for matrix in symmetries[np.concatenate([by_angle[sort[by_angle] == one][: 1 if one else 2] for one in range(4)])]:
        image = geometry.images(matrix)[own]
        is_turned = (bars.direction[own] @ matrix.T * bars.direction[image]).sum(axis=1) < 0
        links += [(own, image + count * is_turned), (own + count, image + count * ~is_turned)]
    first, second = np.concatenate(links, axis=1)
    graph = sparse.coo_array((np.ones(len(first)), (first, second)), (2 * count, 2 * count))
    return connected_components(graph, directed=False)[1].reshape(2, -1)


class Expected(NamedTuple):
    """Sums over simulated decays. By `kind`, the `true` spectrum. By crystal, its `hits` above the threshold, and its
    `z` sums, as measured from its centre. Both are means over its symmetric images.
    """

    true: np.ndarray
    hits: np.ndarray
    z: np.ndarray

    def with_share_of(self, other: "Expected", weight: float) -> "Expected":
        """Scaled so that neither part counts for more than was simulated."""
        return Expected(*((ours + weight * theirs) / max(weight, 1) for ours, theirs in zip(self, other, strict=True)))


class Templates:
    """What is `expected` of the hits that a calibration uses: those in events that fire the film, those that are
    `in_coincidence`, or all. It takes `decays`, or as many more as give `hits`. The kinds may be those of another.

    `film` is the film's spectrum, and `times` that of all hits' times. `flight_ns` is from the source to each crystal.
    """

    def __init__(
        self,
        experiment: Experiment,
        threads: int | None,
        decays: int = FIRST_DECAYS,
        hits: int = 0,
        coincident: bool = False,
        kind: np.ndarray | None = None,
    ) -> None:
        detector = in_every_array(crystal_by_crystal(experiment.detector), dead_crystals=(), gain_spread=0.0)
        if detector.crystals:
            detector = detector.with_readout(threshold_kev=0.0)
        if not detector.film_half_mm:
            detector = in_every_array(detector, time_sigma_ns=0.0)
        self.detector, self.coincident, self.threads = detector, coincident, threads
        self.geometry = geometry = detector.geometry
        self.bars, experiment = Bars.of(geometry), experiment._replace(detector=detector)
        self.threshold_kev = geometry.by_lattice([one.threshold_kev for one in detector.readouts])
        self.timed_kev, self.flight_ns = _timed_kev(experiment), _flight_ns(experiment)
        self.engine, self.measure = Engine(experiment, SEED), Digitiser(detector, SEED, triggered=False)

        senses = _senses(experiment, self.bars)
        _, _, self.alike, members = np.unique_all(np.where(geometry.exists, senses.min(axis=0), senses.size))
        self.true, self.z = np.zeros((len(members), len(KEV)), np.int32), np.zeros((len(geometry), 5))
        self.film, self.times, self.decays = np.zeros(len(KEV), int), np.zeros(len(TIMES_NS), int), 0
        self._pairs: list[Pairs] = []
        self._simulate(decays)
        if hits > (found := int(self.true.sum())):
            self._simulate(min(hits * decays // max(found, 1), MOST_DECAYS))
        self.pairs = Pairs.joined(self._pairs)

        first = np.unique(self.alike, return_index=True)[1]
        lit = self.true.sum(axis=1, where=self.threshold_kev[first, None] <= KEV) / members
        self.kind = self._kinds(lit, geometry.array[first])[self.alike] if kind is None else kind
        self.members = np.bincount(self.kind)
        shares = sparse.csr_array((1 / members[self.alike], (self.kind, self.alike)))
        self.images = members[self.alike]
        z = self._with_images(self.z, senses) / self.images[:, None]
        self.expected = Expected(shares @ self.true, lit[self.alike], z)
        del self.true, self.z, self._pairs

    def _kinds(self, lit: np.ndarray, array: np.ndarray) -> np.ndarray:
        """For each set of symmetric crystals, from how many hits each has."""
        if self.detector.crystals:
            return np.arange(len(lit))
        order, counts = np.lexsort([lit, array]), np.bincount(array)
        rank = np.argsort(order) - np.cumulative_sum(counts, include_initial=True)[array]
        return np.unique_inverse(MOST_KINDS * array + MOST_KINDS * rank // counts[array]).inverse_indices

    @staticmethod
    def _with_images(z: np.ndarray, senses: np.ndarray) -> np.ndarray:
        """An image that is turned end for end has the odd powers' signs changed."""
        pooled = np.zeros((senses.size, z.shape[1]))
        np.add.at(pooled, senses, [z, z * (1, -1, 1, -1, 1)])
        return pooled[senses[0]] / (1 + (senses[0] == senses[1]))[:, None]

    def _simulate(self, up_to: int) -> None:
        decays, self.decays = range(self.decays, up_to), up_to
        chunks = split(decays, self.engine.chunk_events)
        for place, film, z, times, pairs in run(self._sums, chunks, len(decays), self.threads, "Simulating templates"):
            np.add.at(self.true.ravel(), place, np.int32(1))
            self.film, self.z, self.times = self.film + film, self.z + z, self.times + times
            if sum(len(part.first) for part in self._pairs) < MOST_PAIRS:
                self._pairs.append(pairs)

    def _used(self, chunk: pa.RecordBatch) -> np.ndarray:
        """Whether each of its hits is."""
        hits = Hits.of(chunk)
        if not self.coincident:
            return np.ones(len(hits.crystal), bool)
        fired = hits.where(hits.energy_kev > self.threshold_kev[hits.crystal])
        return in_coincidence(self.geometry, fired.offsets, fired.crystal)[hits.row]

    def _sums(self, decays: range) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Pairs]:
        deposits = pa.concat_batches(isomers_apart(self.engine(decays)))
        events, film = self.measure(deposits), numbers(deposits["trigger_kev"])
        if self.detector.film_half_mm:
            events = events.filter(numbers(events["trigger_kev"]) > self.detector.trigger.threshold_kev)
            deposits = deposits.take(numbers(events["event"]) - decays.start)
        true, seen, used = Hits.of(deposits).where(self._used(deposits)), Hits.of(events), self._used(events)
        time_ns, kev = numbers(events["time_ns"].flatten()), seen.energy_kev * used
        along_mm = self.bars.along_mm(seen.crystal, seen.z_mm, hit_xy(events))
        timed_kev = kev * (not self.detector.film_half_mm)
        true_kev = true.energy_kev
        if self.detector.arrays:
            # A bench has counts enough to show that a line was moved to its bin's centre, so two bins share it.
            true_kev = true_kev * np.exp(STEP * np.random.default_rng(decays.start).uniform(-0.5, 0.5, len(true_kev)))
        return (
            self.alike[true.crystal] * len(KEV) + bin_of(true_kev, KEV),
            histogram(film[film > 0], KEV),
            z_sums(seen.crystal, len(self.geometry), kev, along_mm),
            np.bincount(time_bins(kev, time_ns - self.flight_ns[seen.crystal])[1], minlength=len(TIMES_NS)),
            Pairs.of(seen._replace(energy_kev=timed_kev), time_ns, self.timed_kev),
        )


def _timed_kev(experiment: Experiment) -> np.ndarray:
    detector = experiment.detector
    lowest_kev = ABOVE_LUTETIUM_KEV if has_intrinsic(detector, experiment.source) else TIMED_KEV
    return detector.geometry.by_lattice([max(lowest_kev, one.threshold_kev) for one in detector.readouts])


def _flight_ns(experiment: Experiment) -> np.ndarray:
    """A square array is too small for it to matter."""
    centres_mm, source = experiment.detector.geometry.centre_mm, experiment.source
    if experiment.detector.crystals:
        return np.zeros(len(centres_mm), np.float32)
    if experiment.solids:
        source_mm = experiment.solids.decay_points(SEED, range(10_000)).mean(axis=0)
    else:
        source_mm = source.position_mm if source.kind == "point" else 0
    return np.linalg.norm(centres_mm - source_mm, axis=1) / LIGHT_MM_PER_NS
