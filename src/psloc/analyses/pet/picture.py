"""A recorded scan as an image in units of activity, with its hot spots and the figures that describe it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from psloc.analyses.pet.mlem import count_of, reconstruct, usual_subsets
from psloc.analyses.pet.scanner import Recorded, Scanner
from psloc.analyses.pet.spots import Fit, hot_spots
from psloc.analyses.pet.timing import scan_time
from psloc.core.errors import InputError
from psloc.core.options import UPDATES
from psloc.data.running.progress import progress
from psloc.data.runs import Run
from psloc.engines.solids import Solids
from psloc.models.fingerprint import Fingerprint, departures
from psloc.models.guard import causes_of
from psloc.physics.constants import FWHM_PER_SIGMA

# The final smoothing, as a share of one line's σ, across and along z.
SMOOTHING = (0.4, 0.35)
# The share of the twin scan's own variance that its smoothing lets through to a hot spot.
TWIN_NOISE = 0.3
# With fewer events, the rate is not known.
LEAST_TIMED_EVENTS = 20


class Image(NamedTuple):
    """`values[ix, iy, iz]` is in `results["units"]`, and `affine` takes those indices to the detector's x, y and z."""

    values: np.ndarray
    affine: np.ndarray
    results: dict[str, Any]


class Settings(NamedTuple):
    """Without a half-life the source is steady. `window_ns` is the one that the events were built with.

    `kept` has, for each of the `runs`, the share of its events that a selection has left.
    """

    body: Solids | None = None
    half_life_s: float | None = None
    window_ns: float | None = None
    updates: int = UPDATES
    subsets: int | None = None
    smooth_mm: Sequence[float] | None = None
    check: bool = True
    find_spots: bool = True
    runs: Sequence[Run] = (Run(origin=""),)
    kept: Sequence[float] = (1.0,)


def _check(scanner: Scanner, seen: Fingerprint, twin: Fingerprint) -> None:
    """The corrections hold only if the scan's events are like its twin's."""
    chance = 1 / np.sqrt(max(float(seen.events), 1))
    allowed = {
        "dead": 0.015,
        "scale": 0.08 + 3 * chance,
        "pattern": np.hypot(0.12, 4 * np.sqrt(len(seen.hits)) * chance),
    }
    if causes := causes_of(departures(seen, [twin], scanner.detector), allowed):
        raise InputError(
            f"these events are not those of {scanner.detector.name}, and the image would be wrong: {causes}"
        )


def picture(scanner: Scanner, scan: Recorded, settings: Settings) -> Image:
    grid, lines = scanner.grid, count_of(scan.lines)
    is_timed = scan.events >= LEAST_TIMED_EVENTS
    exposure = scan_time(scan.times, settings.runs, settings.kept, settings.half_life_s) if is_timed else None
    subsets = settings.subsets or min(usual_subsets(scan.lines), settings.updates)
    if subsets > max(min(settings.updates, lines // 2000), 1):
        raise InputError(
            f"{subsets} subsets need as many updates and {2000 * subsets:,} lines, and there are {lines:,}"
        )

    with ThreadPoolExecutor(scanner.threads) as pool:
        response = scanner.response(scan, settings.body, exposure, settings.window_ns, pool)
        if settings.check:
            _check(scanner, scan.fingerprint, response.twin)
        system, resolution = response.system, response.system.resolution
        smooth_mm = resolution.typical_mm * SMOOTHING if settings.smooth_mm is None else settings.smooth_mm
        # Decays in a voxel, as Bq at the first event if there are times.
        scale = 1 / exposure.decays_per_bq if exposure else 1 / min(settings.kept)
        sample = [np.ascontiguousarray(own[:: lines // 50_000 + 1]) for own in scan.lines]
        convergence: list[dict[str, float]] = []

        def watch(done: int, image: np.ndarray) -> None:
            show(done)
            if done % max(settings.updates // 16, 1) == 0 or done < 4:
                expected = system.integrals(image / (image * response.sensitivity).sum(), sample)
                peak = grid.blurred(image, smooth_mm).max() * scale / grid.voxel_ml
                likelihood = np.log(expected[expected > 0]).mean(dtype=float)
                convergence.append({"update": done, "log_likelihood_per_line": float(likelihood), "peak": float(peak)})

        with progress("Reconstructing", settings.updates) as show:
            decays = reconstruct(
                system, scan.lines, response.sensitivity, response.start, settings.updates, subsets, watch=watch
            )
        noise = np.sqrt(1 + TWIN_NOISE * scan.events / float(response.twin.events))
        fit = Fit(system, scan.lines, response.sensitivity, partial(scanner.lines_of, settings.body), noise)
        half_bore_mm = scanner.detector.geometry.cavity_half_size_mm[0]
        spots = hot_spots(fit, decays, response.start, half_bore_mm, scale) if settings.find_spots else []

    results = {
        "units": "Bq/ml" if exposure else "decays/ml",
        "total": float(decays.sum(dtype=float)) * scale,
        "total_units": "Bq" if exposure else "decays",
        "hot_spots": spots,
        "events": scan.events,
        "kept_share": list(settings.kept),
        "lines": lines,
        "seconds": exposure and exposure.seconds,
        "half_life_s": settings.half_life_s if exposure else None,
        "body_map": settings.body is not None,
        "kept_by_body_and_rate": float((decays * response.factor).sum() / decays.sum()),
        "halo_share": float(resolution.share @ resolution.halo_share),
        "line_fwhm_mm": dict(zip(("across", "along"), (FWHM_PER_SIGMA * resolution.typical_mm).tolist(), strict=True)),
        **scanner.method.settings,
        "voxel_mm": grid.voxel_mm,
        "updates": settings.updates,
        "subsets": subsets,
        "smooth_mm": [float(mm) for mm in smooth_mm],
        "seed": scanner.seed,
        "convergence": convergence,
    }
    return Image(
        *grid.volume(grid.blurred(decays, smooth_mm, keep_sum=True) * np.float32(scale / grid.voxel_ml)), results
    )
