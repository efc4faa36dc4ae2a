"""Corrections for attenuation, scatter, randoms and dead time, from a simulated twin of the scan.

The twin has a first image as its source, the user's body map, and the observed rate of events.
"""

import numpy as np

from psloc.analyses.pet.finders import ListMode
from psloc.analyses.pet.grid import AXIAL, GENTLE, TRANSAXIAL, Grid, SmoothMaps
from psloc.analyses.pet.imager import Imager, bounded, decays_for
from psloc.analyses.pet.lines import ByClass, count_of
from psloc.analyses.pet.osem import osem
from psloc.analyses.pet.timing import ScanTime
from psloc.core.columns import of_source, true_positions
from psloc.core.errors import InputError
from psloc.core.options import private_seed
from psloc.data.nifti import Volume
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.engines.solids import Solid, Solids
from psloc.models.fingerprint import causes_of, departures
from psloc.readout.acquisition import Acquisition
from psloc.readout.timeline import MAX_ACTIVITY_BQ, Activity
from psloc.setup.detector import Detector
from psloc.setup.source import PointSource

# Outside the body map the image starts at this share, so that activity there can still appear.
_OUTSIDE = 0.003
# The size of the simulation that shows where positrons annihilate.
_START_DECAYS = 1_000_000
# A grid with fewer voxels than this can afford to be made four times finer, and any other twice.
_SMALL_GRID = 2e5
# The search for the positrons' range: its steps, the bounds on each one's factor, and the power that damps it.
_RANGE_STEPS, _RANGE_FACTORS, _RANGE_DAMPING = 4, (0.4, 2), 0.7
# The few annihilations on the walls are smoothed. These are the bore's half width in σ, across and along z.
_WALL_SMOOTHING = (8, 6)
# The first image need only be rough: its updates, how many of the last are averaged, and the lines in a subset.
_FIRST_UPDATES, _FIRST_AVERAGED, _FIRST_LINES = 30, 5, 40_000
# Its edges ring, so it is smoothed, by these multiples of the PSF's σ. A body map gives the twin its edges instead.
_SMOOTHING_WITH_MAP, _SMOOTHING_WITHOUT = 1.5, 0.3
# Simulated decays for each of the scan's events, or of the hot spots' decays, and bounds on those simulations' time.
_TWIN_SHARE, _MOST_TWIN_DECAYS = 0.3, 2e7
_SPOT_SHARE, _MOST_SPOT_DECAYS = 2, 400_000
# The share of the twin's own variance that its smoothing lets through to a hot spot.
_TWIN_NOISE = 0.3
# The twin's activity is iterated until it changes by less than this share. If it never does, the detector saturates.
_RATE_TOLERANCE, _RATE_ITERATIONS = 0.01, 12
# Below this share of the events, the source's rate is lost in the error of lutetium's.
_LEAST_OF_SOURCE = 0.02
# The `departures` from its twin that a scan is allowed, and the standard errors that are allowed besides.
_DEAD_LIMIT, _SCALE_LIMIT, _PATTERN_LIMIT = 0.015, 0.08, 0.12
_SCALE_ERRORS, _PATTERN_ERRORS = 3, 4


def _start_image(grid: Grid, body: Solids | None, detector: Detector, nuclide: str) -> tuple[Grid, np.ndarray]:
    """Where positrons would annihilate if the body were evenly active, on a finer grid that keeps its edges sharp.

    OSEM keeps those details of its start that the PSF can't resolve, so from a flat one the edges show Gibbs ringing.
    """
    fine = grid.finer(4 if np.prod(grid.shape) < _SMALL_GRID else 2)
    filled = (body.media_at(fine.axes()) > 0).astype(np.float32) if body else np.zeros(1)
    if not body or not filled.any():
        return grid, np.ones(grid.shape, np.float32)

    # Positrons that leave the body annihilate on the walls. A simulation gives their share. Where they came from is
    # given by the Gaussian range kernel that carries the same share out of the body.
    solids = Solids([*body.cold(), Solid.of_voxels("the body", fine.volume(filled))])
    engine = Engine(Experiment(detector, PointSource(nuclide=nuclide), "2gamma", solids=solids), 0)
    points, half_bore = true_positions(engine(range(_START_DECAYS))), detector.geometry.cavity_half_size_mm[0]
    points = points[np.isfinite(points[:, 0])]
    escapes = points[abs(points[:, :2]).max(axis=1) > half_bore - 1e-3]
    escape_share, range_mm = len(escapes) / len(points), 1.0
    for _ in range(_RANGE_STEPS):
        lost = filled * (1 - fine.blurred(filled, (range_mm, range_mm))).clip(0)
        share = float(lost.sum(dtype=float) / filled.sum(dtype=float)) + 1e-6
        range_mm *= np.clip(escape_share / share, *_RANGE_FACTORS) ** _RANGE_DAMPING

    edges = [np.append(axis - mm / 2, axis[-1] + mm / 2) for axis, mm in zip(fine.axes(), fine.voxel_mm, strict=True)]
    escapes[:, :2] = escapes[:, :2].clip(-half_bore, half_bore)
    counts = np.histogramdd(escapes, edges)[0].astype(np.float32)
    wall, width_mm = counts.any(axis=2, keepdims=True) * np.ones_like(counts), [half_bore / n for n in _WALL_SMOOTHING]
    on_wall = wall * fine.blurred(counts, width_mm) / (fine.blurred(wall, width_mm) + 1e-9)
    return fine, filled - lost * min(escape_share / share, 1) + on_wall * float(filled.sum() / len(points)) + _OUTSIDE


def _at_rate(engine: Engine, events_per_s: float, window_ns: float | None) -> tuple[Acquisition, float]:
    """With the activity at which it triggers as often as the scan did, and the source's share of the events."""
    deposits, bq = engine(range(engine.chunk_events)), events_per_s
    for _ in range(_RATE_ITERATIONS):
        digitise = Acquisition(engine, activity=Activity(bq), window_ns=window_ns).digitise
        decays = digitise.chunk_decays(len(deposits))
        is_caused = of_source(digitise(deposits.slice(0, decays)))
        caused = int(is_caused.sum())
        due = events_per_s - (len(is_caused) - caused) * bq / decays
        if due < _LEAST_OF_SOURCE * events_per_s:
            raise InputError(
                f"the crystals' own lutetium accounts for over {1 - _LEAST_OF_SOURCE:.0%} of the {events_per_s:,.0f} "
                "events a second. If the scan was simulated without it, its detector needs readout.intrinsic = false"
            )
        bq, before = due * decays / max(caused, 1), bq
        if bq > MAX_ACTIVITY_BQ:
            break
        if abs(bq / before - 1) * due < _RATE_TOLERANCE * events_per_s:
            return Acquisition(engine, activity=Activity(bq), window_ns=window_ns), due / events_per_s
    raise InputError(f"{events_per_s:,.0f} events a second saturate this detector, so its losses can't be corrected")


class Corrections:
    """The twin reconstructs as its own source with these, so they also undo what a Gaussian PSF gets wrong.

    `sensitivity` is in lines for each decay. It includes `survival`, the share left by attenuation and dead time. The
    twin's noise in it raises a hot spot's errors by `error_factor`.
    """

    def __init__(
        self, imager: Imager, scan: ListMode, body: Solids | None, time: ScanTime | None, window_ns: float | None
    ) -> None:
        self.imager, self.scan, self.body = imager, scan, body
        grid, (fine, fine_start) = imager.grid, _start_image(imager.grid, body, imager.detector, imager.nuclide)
        self.start, (matrix, normalisation) = grid.mean_of(fine_start), imager.normalised(imager.blank_psf)
        subsets = max(count_of(scan.lines) // _FIRST_LINES, 1)
        first = osem(matrix, scan.lines, normalisation, self.start, _FIRST_UPDATES, subsets, _FIRST_AVERAGED)

        width_mm = (_SMOOTHING_WITH_MAP if body else _SMOOTHING_WITHOUT) * matrix.psf.sigma_mm
        uptake = grid.blurred(first, width_mm) / grid.blurred(self.start, width_mm)
        engine = self._engine(fine.volume(fine_start * fine.spread(uptake)), "twin scan")
        acquisition, share = _at_rate(engine, time.events_per_s, window_ns) if time else (Acquisition(engine), 1.0)
        decays = decays_for(round(share * scan.events), _TWIN_SHARE, _MOST_TWIN_DECAYS)
        twin = imager.simulated(acquisition, decays)

        self.matrix, normalisation = imager.normalised(imager.psf_of(twin))
        self.smooth, self.twin_fingerprint = SmoothMaps(grid, self.matrix.psf.sigma_mm), twin.fingerprint
        source = self.start * uptake * (decays / (self.start * uptake).sum())
        detected = source * self.matrix.back_ratio(source, imager.classes.split(twin.lines, imager.detector))
        self.survival = self.smooth.factor(detected, source * normalisation, (TRANSAXIAL, AXIAL, GENTLE))
        self.sensitivity = normalisation * self.survival
        self.error_factor = np.sqrt(1 + _TWIN_NOISE * scan.events / float(twin.fingerprint.events))

    def _engine(self, annihilations: Volume, purpose: str) -> Engine:
        solids = Solids([*(self.body.cold() if self.body else ()), Solid.of_voxels("the image", annihilations)])
        source, seed = PointSource(nuclide=self.imager.nuclide), private_seed(self.imager.seed, purpose)
        return Engine(Experiment(self.imager.detector, source, solids=solids, at_rest=True), seed)

    def require_scan_like_twin(self) -> None:
        seen, detector = self.scan.fingerprint, self.imager.detector
        error = 1 / np.sqrt(max(float(seen.events), 1))
        allowed = {
            "dead": _DEAD_LIMIT,
            "scale": _SCALE_LIMIT + _SCALE_ERRORS * error,
            "pattern": np.hypot(_PATTERN_LIMIT, _PATTERN_ERRORS * np.sqrt(len(seen.hits)) * error),
        }
        if causes := causes_of(departures(seen, [self.twin_fingerprint], detector), allowed):
            raise InputError(f"these events are not those of {detector.name}, and the image would be wrong: {causes}")

    def simulated_lines(self, annihilations: np.ndarray) -> ByClass:
        """Those of a small simulation of an image of hot spots in the same body, at a low rate."""
        imager, decays = self.imager, bounded(_SPOT_SHARE * annihilations.sum(), _MOST_SPOT_DECAYS)
        engine = self._engine(imager.grid.volume(annihilations), "hot spots")
        return imager.classes.split(imager.simulated(Acquisition(engine), decays).lines, imager.detector)
