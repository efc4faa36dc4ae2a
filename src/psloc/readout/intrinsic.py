"""Lutetium's own decays, which join those that are laid out in time. Only those that can change an event are made.

They are drawn from a pool of simulated decays, and turned by the ring's symmetries. A pulse is a sum before its energy
window. By how many of its pulses are in the window, a decay is one of three kinds:

- `ALWAYS` has enough to trigger by itself. These are a Poisson process.
- `LOUD` has too few. At a rate r and in a window w, each has another within w after it with probability
  p = 1 − exp(−rw). So runs of two or more begin at the rate r·p·(1 − p), and the rest, at r·(1 − p)², are only made
  within a window of some other pulse.
- `QUIET` has none, and matters only by pile-up. Single pulses are made around those that they could pile up on. A pulse
  that pile-up lifts into the window is in the pool as a decay of its own, with the probability as its weight.
"""

import math
import threading
from functools import lru_cache

import numpy as np

from psloc.core.columns import numbers
from psloc.core.options import private_seed
from psloc.data.running.chunks import split
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.engines.intrinsic import intrinsic_bq_per_mm3, intrinsic_solids
from psloc.engines.solids import Solids
from psloc.readout.building import FILM, Built, Window, end_to_end
from psloc.readout.logic import logic_of
from psloc.readout.pulses import INTRINSIC, PULSE, gates_ps, pulses_of, taken
from psloc.readout.sensors import Sensors, true_hits
from psloc.setup.detector import Detector
from psloc.setup.source import Intrinsic, Source

POOL_DECAYS = 1 << 18
QUIET, LOUD, ALWAYS = range(3)
# The shortcuts hold to first order. Past these values of r·w, and of a sum's rate × its blind time, all are made.
_MOST_PER_WINDOW, _MOST_PER_GATE = 0.02, 0.1
_BUILDING = threading.Lock()


def has_intrinsic(detector: Detector, source: Source | None) -> bool:
    """Whether the crystals' own decays join those of the source when they are laid out in time."""
    pairs = zip(detector.geometry.lattices, detector.readouts, strict=True)
    return not isinstance(source, Intrinsic) and any(one.intrinsic and intrinsic_bq_per_mm3(of) for of, one in pairs)


def without_intrinsic(detector: Detector) -> Detector:
    """With `readout.intrinsic` off in every array that has lutetium."""
    if not has_intrinsic(detector, None):
        return detector
    arrays = tuple(
        one.model_copy(update={"readout": one.readout and one.readout.model_copy(update={"intrinsic": None})})
        for one in detector.arrays
    )
    return detector.with_readout(intrinsic=False).model_copy(update={"arrays": arrays})


def intrinsic_engine(detector: Detector, seed: int) -> Engine:
    """For a detector that `has_intrinsic`: the decays that join, whose rate is its experiment's `activity_bq`."""
    off = [
        one for one, readout in zip(detector.geometry.lattices, detector.readouts, strict=True) if not readout.intrinsic
    ]
    solids = Solids([solid for solid in intrinsic_solids(detector).members if solid.lattice not in off])
    return Engine(Experiment(detector, Intrinsic(), solids=solids), private_seed(seed, "intrinsic"))


def _in_spans(
    random: np.random.Generator, starts: np.ndarray, lengths: np.ndarray, rates: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """The points of Poisson processes in spans that do not overlap, and the span of each."""
    expected = np.cumsum(lengths * rates)
    total = expected[-1] if len(expected) else 0.0
    span = np.searchsorted(expected, total * random.random(random.poisson(total)))
    return starts[span] + (lengths[span] * random.random(len(span))).astype(np.int64), span


class Pool:
    """Entry i has the `pulses` from offsets[i] up to offsets[i + 1], timed from the first that is in its window.

    Rates are per ps.
    """

    def __init__(self, detector: Detector, seed: int, window: Window) -> None:
        self.detector, self.geometry, self.logic = detector, detector.geometry, logic_of(detector)
        self.summing_ps, self.blind_ps = gates_ps(detector)
        engine, sensors, parts = intrinsic_engine(detector, seed), Sensors(detector, seed), []
        for decays in split(range(POOL_DECAYS), POOL_DECAYS // 8):
            event = numbers((deposits := engine(decays))["event"])
            parts.append(self.logic.sums(sensors(true_hits(deposits, detector), event, True, "intrinsic")))
        sums = Built.joined(parts)
        each = (engine.experiment.activity_bq or 0.0) / 1e12 / POOL_DECAYS
        self._count_pulses(sums, each)
        busiest = (self.pulse_rate * self.blind_ps[self.geometry.array]).max()
        weights, count = np.full(POOL_DECAYS, each), len(sums.hits.crystal)
        if self.logic.has_windows and busiest <= _MOST_PER_GATE:
            sums, weights = self._with_lifted(sums, weights, np.random.default_rng([seed, 9]))

        kind, self.pulses, self.offsets, spread_ps = self._sorted_out(sums)
        self.before_ps, self.after_ps = (window.before if window.triggered else window.after) + spread_ps, window.after
        self.per_window = 0.0 if window.triggered else weights[kind == LOUD].sum() * window.after
        if busiest > _MOST_PER_GATE:
            kind[np.diff(self.offsets) > 0] = ALWAYS
        elif self.per_window > _MOST_PER_WINDOW:
            kind[kind == LOUD] = ALWAYS
        self.kind_of_pulse = kind[sums.hits.row[:count]][self.by_array]
        self.entries = [np.flatnonzero(kind == one) for one in range(3)]
        self.cumulative = [np.cumsum(weights[entries]) for entries in self.entries]
        self.rates = [float(weights[entries].sum()) for entries in self.entries]

        turns = sum(matrix[2, 2] > 0 and np.linalg.det(matrix) > 0 for matrix in detector.symmetries())
        has_gains = any(readout.gain_spread for readout in detector.readouts)
        self.turns = 1 if has_gains else math.gcd(turns, *(lattice.ring for lattice in self.geometry.lattices))

    def _count_pulses(self, sums: Built, each: float) -> None:
        """The pulses' energies by array, and by crystal its sum's rate of pulses, which goes by its volume."""
        array, of_pulses = self.geometry.array, self.geometry.array[sums.hits.crystal]
        self.by_array = np.argsort(of_pulses.astype(np.uint8), kind="stable")
        self.pulse_kev, self.counts = sums.hits.energy_kev[self.by_array], np.bincount(of_pulses, None, array[-1] + 1)
        volume = self.geometry.size_mm.prod(axis=1) * self.logic.is_alive
        share = np.bincount(self.logic.sum_of, volume)[self.logic.sum_of] / np.bincount(array, volume).clip(1e-9)[array]
        self.pulse_rate = each * self.counts[array] * share
        self.crystals_in_sum = np.bincount(self.logic.sum_of)

    def _any_pulse(self, random: np.random.Generator, crystal: np.ndarray) -> np.ndarray:
        """For each crystal, one of its array's pulses, as an index into `pulse_kev`."""
        array = self.geometry.array[crystal]
        return (np.cumsum(self.counts) - self.counts)[array] + random.integers(self.counts[array])

    def _with_lifted(self, sums: Built, weights: np.ndarray, random: np.random.Generator) -> tuple[Built, np.ndarray]:
        """With a copy of each decay in which another pulse, drawn at random, lifts one of its own into the window."""
        hits, passes = sums.hits, self.logic.passes
        piled_kev = hits.energy_kev + self.pulse_kev[self._any_pulse(random, hits.crystal)]
        pulse = np.flatnonzero(passes(hits.crystal, piled_kev) & ~passes(hits.crystal, hits.energy_kev))
        decay, crystal = hits.row[pulse], hits.crystal[pulse]
        lifted = sums.take(decay)
        lifted.hits.energy_kev[lifted.hits.offsets[:-1] + pulse - hits.offsets[decay]] = piled_kev[pulse]
        moved = weights[decay] * self.pulse_rate[crystal] * self.summing_ps[self.geometry.array[crystal]]
        return Built.joined([sums, lifted]), np.append(weights - np.bincount(decay, moved, len(weights)), moved)

    def _sorted_out(self, sums: Built) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """Each entry's kind, the pulses and their offsets, and the longest that a loud decay's pulses lie apart."""
        trigger, counted = self.detector.trigger, self.logic.in_window(sums)
        count = np.diff(counted.hits.offsets)
        enough = {"film": sums.film_kev > trigger.threshold_kev, "single": count > 0, "coincidence": count > 1}
        kind = np.where(enough[trigger.kind], ALWAYS, np.where(count > 0, LOUD, QUIET))
        pulses = pulses_of(sums, -(1e3 * counted.first_ns()).astype(np.int64), self.detector)
        pulses = taken(pulses, np.argsort(pulses["decay"], kind="stable"))
        offsets = np.searchsorted(pulses["decay"], np.arange(len(kind) + 1))
        pulses["decay"] = INTRINSIC
        spread_ns = counted.from_first_hit().time_ns[kind[counted.hits.row] == LOUD].max(initial=0)
        return kind, pulses, offsets, int(1e3 * spread_ns)

    @property
    def made_bq(self) -> float:
        """The rate of the decays that are made with no source near."""
        return 1e12 * (self.rates[ALWAYS] + 2 * self.rates[LOUD] * self.per_window)

    def _decays(self, random: np.random.Generator, kind: int, time_ps: np.ndarray) -> np.ndarray:
        """The pulses of random decays of one kind at these times."""
        cumulative = self.cumulative[kind]
        if not len(time_ps):
            return np.empty(0, PULSE)
        entry = self.entries[kind][np.searchsorted(cumulative, cumulative[-1] * random.random(len(time_ps)))]
        counts = self.offsets[entry + 1] - self.offsets[entry]
        decay = np.repeat(np.arange(len(entry)), counts)
        pulses = taken(self.pulses, (self.offsets[entry] - np.cumsum(counts) + counts)[decay] + np.arange(len(decay)))
        pulses["key"] += time_ps[decay]
        if self.turns > 1:
            turn, crystal = random.integers(self.turns, size=len(entry))[decay], pulses["crystal"]
            array, starts = self.geometry.array[crystal], self.geometry.starts
            first, length = starts[array], starts[array + 1] - starts[array]
            turned = first + (crystal - first + turn * (length // self.turns)) % length
            pulses["crystal"] = np.where(crystal == FILM, FILM, turned)
            factors = np.exp(2j * np.pi * np.arange(self.turns) / self.turns).astype(np.complex64)
            pulses["xy"].view(np.complex64)[:, 0] *= factors[turn]
        return pulses

    def _heard(self, pulses: np.ndarray) -> np.ndarray:
        """The crystals' pulses that are in their windows."""
        return taken(
            pulses, np.flatnonzero(self.logic.passes(pulses["crystal"], pulses["first"]) & (pulses["crystal"] != FILM))
        )

    def during(self, random: np.random.Generator, start_ps: int, stop_ps: int, others: np.ndarray) -> np.ndarray:
        """The pulses that matter in a stretch of time, in which the source gives the `others`."""

        def all_along(rate: float) -> np.ndarray:
            return np.sort(random.integers(start_ps, stop_ps + 1, random.poisson(rate * (stop_ps - start_ps))))

        always = self._decays(random, ALWAYS, all_along(self.rates[ALWAYS]))
        rate, follows = self.rates[LOUD], -math.expm1(-self.per_window)
        firsts = all_along(rate * follows * (1 - follows))
        times = [firsts]
        while len(firsts):
            firsts = firsts + (-np.log1p(-follows * random.random(len(firsts))) / rate).astype(np.int64)
            times.append(firsts)
            firsts = firsts[random.random(len(firsts)) < follows]

        if self.detector.film_half_mm:
            near = np.concatenate([one["key"][one["crystal"] == FILM] for one in (others, always)])
        else:
            near = np.concatenate([others["key"], self._heard(always)["key"]]) if rate else np.empty(0, np.int64)
        width = self.before_ps + self.after_ps
        starts = np.sort(near) - self.before_ps
        lengths = np.diff(starts, append=starts[-1:] + width).clip(0, width)
        times.append(_in_spans(random, starts, lengths, rate * (1 - follows) ** 2)[0])
        made = end_to_end(always, self._decays(random, LOUD, np.concatenate(times)))

        exposed = end_to_end(taken(others, np.flatnonzero(others["crystal"] != FILM)), self._heard(made))
        time_ps, crystal, pulse = self._piling_up(random, exposed)
        is_near = np.searchsorted(starts, time_ps) > np.searchsorted(starts, time_ps - width)
        # The other pulses are of decays that have been made already.
        new = np.flatnonzero(self.kind_of_pulse[pulse] <= np.where(is_near, QUIET, LOUD))
        return end_to_end(made, self._placed(random, time_ps[new], crystal[new], self.pulse_kev[pulse[new]]))

    def _piling_up(self, random: np.random.Generator, exposed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The time, crystal and pulse of all that reaches the same sums in time to blind them or to add to them.

        A pulse before those may in turn blind one of them, so the spans reach back two blind times.
        """
        order = np.lexsort((exposed["key"], self.logic.sum_of[exposed["crystal"]]))
        time_ps, crystal = exposed["key"][order], exposed["crystal"][order]
        array = self.geometry.array[crystal]
        starts, lengths = time_ps - 2 * self.blind_ps[array], (2 * self.blind_ps + self.summing_ps)[array]
        shares = np.flatnonzero(np.diff(self.logic.sum_of[crystal]) == 0)
        lengths[shares] = np.minimum(lengths[shares], np.diff(starts)[shares])
        time_ps, span = _in_spans(random, starts, lengths, self.pulse_rate[crystal])
        return time_ps, crystal[span], self._any_pulse(random, crystal[span])

    def _placed(self, random: np.random.Generator, time_ps: np.ndarray, lit: np.ndarray, kev: np.ndarray) -> np.ndarray:
        """Pulses anywhere in the sums of the `lit` crystals."""
        geometry, first = self.geometry, self.logic.sum_of[lit]
        crystal = first + random.integers(self.crystals_in_sum[first])
        crystal = np.where(self.logic.is_alive[crystal], crystal, lit)
        own = (random.random((len(lit), 3)) - 0.5) * geometry.size_mm[crystal] * geometry.measured[crystal]
        own[geometry.is_round[crystal], 1:] /= math.sqrt(2)
        points = geometry.centre_mm[crystal] + np.einsum(
            "ni,nij->nj", own, geometry.module_axes[geometry.module[crystal]]
        )
        pulses = np.zeros(len(lit), PULSE)
        pulses["key"], pulses["crystal"], pulses["first"], pulses["decay"] = time_ps, crystal, kev, INTRINSIC
        pulses["xy"], pulses["second"] = kev[:, None] * points[:, :2], kev * points[:, 2]
        return pulses


_pools = lru_cache(maxsize=2)(Pool)


def pool_of(detector: Detector, seed: int, window: Window) -> Pool:
    """Made when it is first needed, and once for all the threads of a process."""
    with _BUILDING:
        return _pools(detector, seed, window)
