"""What each crystal should see, simulated, and pooled over the crystals that symmetry makes alike."""

import numpy as np

from psloc.core.columns import Hits, numbers
from psloc.core.options import MAX_SEED
from psloc.data.running.chunks import run, split
from psloc.engines.experiment import Experiment
from psloc.engines.fast.engine import FastEngine
from psloc.ingest.raw.calibrate.spectra import KEV, histograms
from psloc.readout.digitiser import Digitiser
from psloc.setup.load_source import require_point

# The hits that set a bar's z scale and its delay.
Z_WINDOW_KEV = (200.0, 1400.0)
# Beyond those that users give, so that no rehearsed run is its own template.
SEED = MAX_SEED + 1
TIMES_NS = np.arange(-50, 300, 0.25)


def z_sums(index: np.ndarray, rows: int, energy: np.ndarray, z: np.ndarray) -> np.ndarray:
    """For each value of `index`, the sums of z⁰ to z⁴ over the hits in the window."""
    chosen = (energy > Z_WINDOW_KEV[0]) & (energy < Z_WINDOW_KEV[1])
    index, z = index[chosen], z[chosen].astype(float)
    return np.array([np.bincount(index, power, rows) for power in (None, z, z * z, z * z * z, (z * z) ** 2)]).T


def time_spectra(index: np.ndarray, rows: int, energy: np.ndarray, time_ns: np.ndarray) -> np.ndarray:
    """For each value of `index`, the times of the hits in the window."""
    place = np.rint((time_ns - TIMES_NS[0]) / (TIMES_NS[1] - TIMES_NS[0])).astype(np.intp)
    chosen = (energy > Z_WINDOW_KEV[0]) & (energy < Z_WINDOW_KEV[1]) & (place >= 0) & (place < len(TIMES_NS))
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
    """By `kind` of crystal: the true spectrum of triggered events, and `z_sums` as measured. `film` is the
    film's, and `times` that of all crystals' hits."""

    def __init__(self, experiment: Experiment, decays: int, threads: int | None) -> None:
        detector = experiment.detector.with_readout(dead_crystals=(), gain_spread=0.0, threshold_kev=0.0)
        geometry, frames = (
            detector.geometry,
            detector.symmetries(require_point(experiment.source, "calibration").position_mm),
        )
        # Of a crystal's images, the first in lexical order names its kind.
        images = np.einsum("fij,cj->cfi", frames, geometry.centre_mm).round(3) @ [1e10, 1e5, 1]
        _, self.kind = np.unique(np.where(geometry.exists, images.min(axis=1).round(1), np.inf), return_inverse=True)
        kinds = self.kind.max() + 1
        self.members = np.bincount(self.kind)
        self.is_mirrored = bool((frames[:, 2, 2] < 0).any())
        engine, digitiser = FastEngine(experiment._replace(detector=detector), SEED), Digitiser(detector, SEED)

        def sums(events: range) -> tuple[np.ndarray, ...]:
            deposits = engine(events)
            measured = digitiser(deposits)
            true, seen = Hits.of(deposits.take(numbers(measured["event"]) - events.start)), Hits.of(measured)
            film = numbers(deposits["trigger_kev"])
            return (
                histograms(self.kind[true.crystal], kinds, true.energy_kev, KEV),
                histograms(np.zeros(np.count_nonzero(film), int), 1, film[film > 0], KEV),
                z_sums(self.kind[seen.crystal], kinds, seen.energy_kev, seen.z_mm),
                time_spectra(0 * seen.crystal, 1, seen.energy_kev, numbers(measured["time_ns"].flatten()))[0],
            )

        totals = [0, 0, 0, 0]
        for parts in run(sums, split(range(decays), engine.chunk_events), decays, threads, "Simulating templates"):
            totals = [total + part for total, part in zip(totals, parts, strict=True)]
        self.true, self.film, self.z, self.times = map(np.asarray, totals)
        if self.is_mirrored:
            self.z[:, 1::2] = 0
