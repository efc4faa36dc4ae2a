"""From a scan in list mode to an image in units of activity, with its hot spots."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from psloc.analyses.pet.corrections import Corrections
from psloc.analyses.pet.finders import ListMode
from psloc.analyses.pet.imager import Imager
from psloc.analyses.pet.lines import count_of, every_nth
from psloc.analyses.pet.osem import osem
from psloc.analyses.pet.result import Image, ImageResults, Iterate, LineWidth
from psloc.analyses.pet.spots import failure_of, hot_spots
from psloc.analyses.pet.timing import scan_time
from psloc.core.errors import InputError
from psloc.core.options import UPDATES
from psloc.data.dataset import Dataset
from psloc.data.running.progress import progress
from psloc.engines.solids import Solids
from psloc.physics.constants import FWHM_PER_SIGMA
from psloc.version import __version__

# A small subset makes a noisy update. Its fewest lines, by default and on request, and the most subsets by default.
_USUAL_LINES, _LEAST_LINES, _MOST_SUBSETS = 20_000, 2000, 32
# The default post-filter, as a share of the PSF's σ across and along z.
_POST_FILTER = (0.4, 0.35)
# With fewer events, the rate is not known.
_LEAST_TIMED_EVENTS = 20
# To cost little, convergence is recorded on a sample of the lines: at the first updates, and at so many more.
_WATCHED_LINES, _FIRST_WATCHED, _WATCHED = 50_000, 3, 16


class ImageOptions(NamedTuple):
    """Without a half-life the source is steady. `kept` has, for each run, the share of events that a selection left."""

    body: Solids | None = None
    half_life_s: float | None = None
    kept: Sequence[float] = (1.0,)
    updates: int = UPDATES
    subsets: int | None = None
    smooth_mm: Sequence[float] | None = None
    check: bool = True
    find_spots: bool = True


def _subsets(options: ImageOptions, lines: int) -> int:
    subsets = options.subsets or max(min(lines // _USUAL_LINES, _MOST_SUBSETS, options.updates), 1)
    if subsets > max(min(options.updates, lines // _LEAST_LINES), 1):
        raise InputError(
            f"{subsets} subsets need as many updates and {_LEAST_LINES * subsets:,} lines, and there are {lines:,}"
        )
    return subsets


def reconstruct(imager: Imager, data: Dataset, scan: ListMode, options: ImageOptions) -> Image:
    """`scan` holds the lines of `data`."""
    grid, lines, provenance = imager.grid, count_of(scan.lines), data.provenance
    is_timed = scan.events >= _LEAST_TIMED_EVENTS
    time = scan_time(scan.times, provenance.runs, options.kept, options.half_life_s) if is_timed else None
    # From decays to the total's unit: Bq at the first event, or decays before any selection.
    scale = 1 / time.decays_per_bq if time else 1 / min(options.kept)
    updates, subsets = options.updates, _subsets(options, lines)

    corrections = Corrections(imager, scan, options.body, time, provenance.conditions.window_ns)
    if options.check:
        corrections.require_scan_like_twin()
    matrix, sensitivity = corrections.matrix, corrections.sensitivity
    smooth_mm = matrix.psf.sigma_mm * _POST_FILTER if options.smooth_mm is None else options.smooth_mm
    sample = every_nth(scan.lines, lines // _WATCHED_LINES + 1)
    convergence: list[Iterate] = []

    def watch(done: int, image: np.ndarray) -> None:
        show(done)
        if done <= _FIRST_WATCHED or done % max(updates // _WATCHED, 1) == 0:
            expected = matrix.forward(image / (image * sensitivity).sum(), sample)
            likelihood = float(np.log(expected[expected > 0]).mean(dtype=float))
            peak = float(grid.blurred(image, smooth_mm).max() * scale / grid.voxel_ml)
            convergence.append(Iterate(updates=done, log_likelihood_per_line=likelihood, peak=peak))

    with progress("Reconstructing", updates) as show:
        # In the mean over one pass through the subsets, every line counts alike.
        decays = osem(matrix, scan.lines, sensitivity, corrections.start, updates, subsets, subsets, watch)
    spots = hot_spots(corrections, decays, scale) if options.find_spots else []

    across, along = (FWHM_PER_SIGMA * matrix.psf.sigma_mm).tolist()
    results = ImageResults(
        voxel_units="Bq/ml" if time else "decays/ml",
        total=float(decays.sum(dtype=float)) * scale,
        total_units="Bq" if time else "decays",
        hot_spots=spots,
        events=scan.events,
        kept_share=list(options.kept),
        lines=lines,
        seconds=time.seconds if time else None,
        half_life_s=options.half_life_s if time else None,
        body_map=options.body is not None,
        kept_by_body_and_rate=float((decays * corrections.survival).sum() / decays.sum()),
        halo_share=float(matrix.psf.class_share @ matrix.psf.halo_share),
        line_fwhm_mm=LineWidth(across=across, along=along),
        voxel_mm=grid.voxel_mm,
        updates=updates,
        subsets=subsets,
        smooth_mm=[float(mm) for mm in smooth_mm],
        seed=imager.seed,
        convergence=convergence,
        program=__version__,
        input=data.label,
        detector=imager.detector.name,
        nuclide=imager.nuclide,
        failure=failure_of(spots),
        report=None,
        **imager.finder.settings,
    )
    values = grid.blurred(decays, smooth_mm, keep_sum=True) * np.float32(scale / grid.voxel_ml)
    return Image(*grid.volume(values), results)
