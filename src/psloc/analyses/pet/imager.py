"""What imaging needs before any scan: a way to find lines of response, and the normalisation from a blank scan."""

from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.analyses.pet.finders import LineFinder
from psloc.analyses.pet.grid import Grid
from psloc.analyses.pet.lines import LinesOfResponse, Psf, WidthClasses, unit_mm
from psloc.analyses.pet.osem import SystemMatrix
from psloc.core.errors import InputError
from psloc.core.options import private_seed
from psloc.engines.bore import filled_bore
from psloc.engines.engine import Engine
from psloc.models.fingerprint import Fingerprint
from psloc.readout.acquisition import Acquisition
from psloc.setup.detector import Detector

# The fewest decays in any simulation, and the fewest lines of response that are accepted from one.
LEAST_DECAYS, _LEAST_LINES = 150_000, 1000
# The blank scan's decays for each of a scan's events, counting their symmetric copies, and a bound on its time.
_BLANK_SHARE, _MOST_BLANK_DECAYS = 2, 1e7
# A scan with under _SMALL_SCAN events is quick, and can afford simulations that are up to _MOST_BOOST times larger.
_SMALL_SCAN, _MOST_BOOST = 6e6, 4
# The detector's length, in σ of the normalisation's smoothing along z. The floor keeps OSEM from dividing by 0.
_SIGMAS_IN_LENGTH, _FLOOR = 6, 1e-3


class SimulatedScan(NamedTuple):
    lines: LinesOfResponse
    misses_mm2: np.ndarray
    fingerprint: Fingerprint


def bounded(decays: float, most: float) -> int:
    return int(np.clip(decays, LEAST_DECAYS, most))


def decays_for(events: int, share: float, most: float) -> int:
    """The size of a simulation whose noise should matter little beside that of a scan of so many events."""
    return bounded(share * max(events, min(_MOST_BOOST * events, _SMALL_SCAN)), most)


def _symmetrised(image: np.ndarray, detector: Detector) -> np.ndarray:
    images = []
    for matrix in detector.symmetries():
        axes = abs(matrix).argmax(axis=1)
        images.append(np.flip(image.transpose(axes), tuple(np.flatnonzero(matrix.sum(axis=1) < 0))))
    return np.mean(images, axis=0)


class Imager:
    """It simulates the blank scan, of an evenly active and empty bore. `events` is about how many a scan will have."""

    def __init__(
        self, detector: Detector, nuclide: str, finder: LineFinder, grid: Grid, events: int, seed: int, threads: int
    ) -> None:
        # The gains' errors are known only as a spread, and a simulation would add others than the scan's own.
        self.detector = detector.with_readout(gain_spread=0.0)
        self.nuclide, self.finder, self.grid, self.seed, self.threads = nuclide, finder, grid, seed, threads
        # Its threads end when the imager and its system matrices are let go.
        self._pool = ThreadPoolExecutor(threads)
        engine = Engine(filled_bore(self.detector, nuclide, with_water=False), private_seed(seed, "blank scan"))
        self.blank_decays = decays_for(events, _BLANK_SHARE / len(detector.symmetries()), _MOST_BLANK_DECAYS)
        blank = self.simulated(Acquisition(engine), self.blank_decays)
        self.classes = WidthClasses.of(blank.lines)
        self.blank_lines, self.blank_psf = self.classes.split(blank.lines, self.detector), self.psf_of(blank)

    def simulated(self, acquisition: Acquisition, decays: int) -> SimulatedScan:
        def of_chunk(events: pa.RecordBatch) -> SimulatedScan:
            lines = find(events)
            return SimulatedScan(lines, lines.misses_mm2(events), Fingerprint.of(events, self.detector))

        with self.finder.started(self.detector) as find:
            chunks = acquisition.each(of_chunk, range(decays), self.threads, "Simulating corrections")
            lines, misses_mm2, fingerprints = zip(*chunks, strict=True)
        joined = LinesOfResponse(*map(np.concatenate, zip(*lines, strict=True)))
        if len(joined.row) < _LEAST_LINES:
            raise InputError(
                f"only {len(joined.row)} of {decays:,} simulated decays give a line of response, so this method can't "
                "make an image"
            )
        return SimulatedScan(joined, np.concatenate(misses_mm2), reduce(Fingerprint.plus, fingerprints))

    def psf_of(self, scan: SimulatedScan) -> Psf:
        return Psf.fitted(self.classes.number(scan.lines), scan.misses_mm2)

    def normalised(self, psf: Psf) -> tuple[SystemMatrix, np.ndarray]:
        """The system matrix with this PSF, and its normalisation: the sensitivity image of the empty bore.

        That holds the ripple which the crystals' pitch leaves. The ripple changes slowly along z, so its noise is
        smoothed away there.
        """
        grid, geometry = self.grid, self.detector.geometry
        matrix = SystemMatrix(grid, psf, unit_mm(self.detector), self._pool)
        bore = grid.share_within(geometry.cavity_half_size_mm)
        noisy = matrix.back_ratio(bore * (self.blank_decays / bore.sum()), self.blank_lines)
        noisy = _symmetrised(noisy, self.detector)
        profile = noisy.mean(axis=(0, 1))
        *_, smoothing = grid.blurs((0, geometry.length_mm / _SIGMAS_IN_LENGTH))
        return matrix, (profile * (noisy @ smoothing) / (profile @ smoothing)).clip(_FLOOR * profile.max())
