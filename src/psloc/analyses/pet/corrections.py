"""Corrections for attenuation, scatter, randoms and dead time, from a simulated twin of the scan.

The twin has a first image as its source, the user's body map, and the observed rate of events.
"""

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from psloc.analyses.pet.grid import AXIAL, GENTLE, TRANSAXIAL, SmoothMaps
from psloc.analyses.pet.imager import Imager, bounded, decays_for
from psloc.analyses.pet.lines import ByClass, count_of
from psloc.analyses.pet.list_mode import ListMode
from psloc.analyses.pet.osem import SystemMatrix, osem
from psloc.analyses.pet.start import start_image
from psloc.analyses.pet.timing import ScanTime
from psloc.core.errors import InputError
from psloc.core.options import private_seed
from psloc.data.nifti import Volume
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.engines.solids import Solid, Solids
from psloc.models.fingerprint import Fingerprint, causes_of, departures
from psloc.readout.acquisition import Acquisition
from psloc.readout.timeline import MAX_ACTIVITY_BQ, Activity
from psloc.setup.detector import Detector
from psloc.setup.point_source import PointSource

# The first image need only be rough: its updates, how many of the last are averaged, and the lines in a subset.
_FIRST_UPDATES, _FIRST_AVERAGED, _FIRST_LINES = 30, 5, 40_000
# Its edges ring, so it is smoothed, by these multiples of the PSF's σ. A body map gives the twin its edges instead.
_SMOOTHING_WITH_MAP, _SMOOTHING_WITHOUT = 1.5, 0.3
# Simulated decays for each of the scan's events, or of the hot spots' decays, and bounds on those simulations' time.
_TWIN_SHARE, _MOST_TWIN_DECAYS = 0.3, 2e7
_SPOT_SHARE, _MOST_SPOT_DECAYS = 2, 400_000
# The twin's activity is iterated until it changes by less than this share. If it never does, the detector saturates.
_RATE_TOLERANCE, _RATE_ITERATIONS = 0.01, 12
# The `departures` from its twin that a scan is allowed, and the standard errors that are allowed besides.
_DEAD_LIMIT, _SCALE_LIMIT, _PATTERN_LIMIT = 0.015, 0.08, 0.12
_SCALE_ERRORS, _PATTERN_ERRORS = 3, 4


class Corrections(NamedTuple):
    """`sensitivity` is in lines for each decay. It includes `survival`, the share left by attenuation and dead time."""

    matrix: SystemMatrix
    sensitivity: np.ndarray
    survival: np.ndarray
    start: np.ndarray
    twin: Fingerprint


def _engine(imager: Imager, annihilations: Volume, body: Solids | None, purpose: str) -> Engine:
    solids = Solids([*(body.cold() if body else ()), Solid.of_voxels("the image", annihilations)])
    experiment = Experiment(imager.detector, PointSource(nuclide=imager.nuclide), solids=solids, at_rest=True)
    return Engine(experiment, private_seed(imager.seed, purpose))


def _at_rate(engine: Engine, events_per_s: float, window_ns: float | None) -> Acquisition:
    """With the activity at which it triggers as often as the scan did."""
    deposits, bq = engine(range(engine.chunk_events)), events_per_s
    for _ in range(_RATE_ITERATIONS):
        events = Acquisition(engine, activity=Activity(bq), window_ns=window_ns).digitise(deposits)
        bq, before = events_per_s * len(deposits) / max(len(events), 1), bq
        if bq > MAX_ACTIVITY_BQ:
            break
        if abs(bq / before - 1) < _RATE_TOLERANCE:
            return Acquisition(engine, activity=Activity(bq), window_ns=window_ns)
    raise InputError(f"{events_per_s:,.0f} events a second saturate this detector, so its losses can't be corrected")


def corrections_for(
    imager: Imager, scan: ListMode, body: Solids | None, time: ScanTime | None, window_ns: float | None, pool: Executor
) -> Corrections:
    """The twin reconstructs as its own source with these, so they also undo what a Gaussian PSF gets wrong."""
    grid, (fine, fine_start) = imager.grid, start_image(imager.grid, body, imager.detector, imager.nuclide)
    start, (matrix, normalisation) = grid.mean_of(fine_start), imager.normalised(imager.blank_psf, pool)
    subsets = max(count_of(scan.lines) // _FIRST_LINES, 1)
    first = osem(matrix, scan.lines, normalisation, start, _FIRST_UPDATES, subsets, _FIRST_AVERAGED)

    width_mm = (_SMOOTHING_WITH_MAP if body else _SMOOTHING_WITHOUT) * matrix.psf.sigma_mm
    uptake = grid.blurred(first, width_mm) / grid.blurred(start, width_mm)
    engine = _engine(imager, fine.volume(fine_start * fine.spread(uptake)), body, "twin scan")
    decays = decays_for(scan.events, _TWIN_SHARE, _MOST_TWIN_DECAYS)
    twin = imager.simulated(_at_rate(engine, time.events_per_s, window_ns) if time else Acquisition(engine), decays)

    matrix, normalisation = imager.normalised(imager.psf_of(twin), pool)
    source = start * uptake * (decays / (start * uptake).sum())
    detected = source * matrix.back_ratio(source, imager.classes.split(twin.lines, imager.detector))
    survival = SmoothMaps(grid, matrix.psf.sigma_mm).factor(
        detected, source * normalisation, (TRANSAXIAL, AXIAL, GENTLE)
    )
    return Corrections(matrix, normalisation * survival, survival, start, twin.fingerprint)


def require_like_twin(scan: Fingerprint, twin: Fingerprint, detector: Detector) -> None:
    error = 1 / np.sqrt(max(float(scan.events), 1))
    allowed = {
        "dead": _DEAD_LIMIT,
        "scale": _SCALE_LIMIT + _SCALE_ERRORS * error,
        "pattern": np.hypot(_PATTERN_LIMIT, _PATTERN_ERRORS * np.sqrt(len(scan.hits)) * error),
    }
    if causes := causes_of(departures(scan, [twin], detector), allowed):
        raise InputError(f"these events are not those of {detector.name}, and the image would be wrong: {causes}")


def simulated_lines(imager: Imager, body: Solids | None, annihilations: np.ndarray) -> ByClass:
    """Those of a small simulation of an image of hot spots, at a low rate."""
    decays = bounded(_SPOT_SHARE * annihilations.sum(), _MOST_SPOT_DECAYS)
    engine = _engine(imager, imager.grid.volume(annihilations), body, "hot spots")
    return imager.classes.split(imager.simulated(Acquisition(engine), decays).lines, imager.detector)
