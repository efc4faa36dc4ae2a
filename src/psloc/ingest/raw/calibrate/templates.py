"""What each crystal should see, simulated, and pooled over the crystals that symmetry makes alike."""

import numpy as np
import pyarrow as pa

from psloc.core.columns import Hits, numbers
from psloc.core.options import MAX_SEED
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.ingest.raw.calibrate.spectra import KEV, histogram, histograms
from psloc.readout.acquisition import Acquisition
from psloc.setup.detector import Detector
from psloc.setup.source import PointSource

# The hits that set a bar's z scale and its delay, and the bins of their times after the trigger.
WINDOW_KEV, TIMES_NS = (200.0, 1400.0), np.arange(-50, 300, 0.25)
# Beyond those that users give, so that no rehearsed run is its own template.
SEED = MAX_SEED + 1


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


def time_spectra(index: np.ndarray, rows: int, energy: np.ndarray, time_ns: np.ndarray) -> np.ndarray:
    """For each value of `index`, the times of the hits in the window."""
    place = np.rint((time_ns - TIMES_NS[0]) / (TIMES_NS[1] - TIMES_NS[0])).astype(np.intp)
    chosen = (energy > WINDOW_KEV[0]) & (energy < WINDOW_KEV[1]) & (place >= 0) & (place < len(TIMES_NS))
    flat = index[chosen].astype(np.intp) * len(TIMES_NS) + place[chosen]
    return np.bincount(flat, minlength=rows * len(TIMES_NS)).reshape(rows, -1)


def prompt_time(counts: np.ndarray) -> float:
    """The mean time of the prompt peak: three times as wide as the narrowest span that has half the hits."""
    running = np.cumulative_sum(counts, include_initial=True)
    ends = np.searchsorted(running, running + running[-1] / 2)
    start = np.where(ends < len(running), ends - np.arange(len(ends)), np.inf).argmin()
    span = slice(max(2 * start - ends[start], 0), 2 * ends[start] - start)
    return float(counts[span] @ TIMES_NS[span] / max(counts[span].sum(), 1))


class Templates:
    """For each `kind` of crystal, summed over its `members`: the `true` spectrum in triggered events, and `z`, the
    `z_sums` as measured from the crystal's centre. `film` is the film's spectrum, and `times` that of all hits' times.
    """

    def __init__(self, detector: Detector, source: PointSource, decays: int, threads: int | None) -> None:
        detector = detector.with_readout(dead_crystals=(), gain_spread=0.0, threshold_kev=0.0)
        self.geometry, symmetries = detector.geometry, detector.symmetries(source.position_mm)
        # Like crystals have the same lowest number among their images. Numbers with no crystal are a kind of their own.
        lowest = np.min([self.geometry.images(symmetry) for symmetry in symmetries], axis=0)
        _, _, self.kind, self.members = np.unique_all(np.where(self.geometry.exists, lowest, len(lowest)))
        acquisition = Acquisition(Engine(Experiment(detector, source), SEED))
        totals = [0, 0, 0, 0]
        for parts in acquisition.each_with_deposits(self._sums, range(decays), threads, "Simulating templates"):
            totals = [total + part for total, part in zip(totals, parts, strict=True)]
        self.true, self.film, self.z, self.times = map(np.asarray, totals)
        if (symmetries[:, 2, 2] < 0).any():
            # Where z is mirrored, its odd powers have no mean.
            self.z[:, 1::2] = 0

    def _sums(self, deposits: pa.RecordBatch, events: pa.RecordBatch) -> tuple[np.ndarray, ...]:
        triggered = deposits.take(numbers(events["event"]) - deposits["event"][0].as_py())
        true, seen, kinds = Hits.of(triggered), Hits.of(events), len(self.members)
        film, z_mm = numbers(deposits["trigger_kev"]), seen.z_mm - self.geometry.centre_mm[seen.crystal, 2]
        return (
            histograms(self.kind[true.crystal], kinds, true.energy_kev, KEV),
            histogram(film[film > 0], KEV),
            z_sums(self.kind[seen.crystal], kinds, seen.energy_kev, z_mm),
            time_spectra(np.zeros_like(seen.crystal), 1, seen.energy_kev, numbers(events["time_ns"].flatten()))[0],
        )
