"""`image`: a PET volume from a table of events, with its report."""

import logging
from collections.abc import Sequence
from pathlib import Path

from psloc.analyses.pet.finders import LineFinder, list_mode
from psloc.analyses.pet.grid import Grid
from psloc.analyses.pet.imager import Imager
from psloc.analyses.pet.reconstruction import ImageOptions, reconstruct
from psloc.analyses.pet.result import Image
from psloc.analyses.pet.task import require_imaging
from psloc.core.errors import FitError, InputError
from psloc.core.options import UPDATES, Scheduler, as_json, resolve_seed, whole_number
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.kept import HARMLESS_LOSS, cut_failure, kept
from psloc.data.nifti import Volume, volume_bytes
from psloc.data.output import PathLike, check_files, check_report, write_files
from psloc.data.ownership import voucher_for
from psloc.data.running.execution import Execution
from psloc.engines.solids import Solid, Solids, require_room
from psloc.models.card import Model
from psloc.models.matching import require_positrons
from psloc.physics.nuclides import nuclide_name, nuclides
from psloc.setup.detector import Detector
from psloc.setup.source import PointSource, SourceLike, is_nifti, load_phantom


def body_map(attenuation: SourceLike, detector: Detector) -> Solids | None:
    """Only a phantom's matter is read, since its activity is what the image must find."""
    if is_nifti(attenuation):
        solid = Solid.of_attenuation(str(attenuation))
        require_room(solid, detector)
        return Solids([solid])
    members = Solids.of(load_phantom(attenuation), detector).cold()
    return Solids(members) if members else None


def _stated_nuclide(data: Dataset) -> str:
    source = data.provenance.source
    if source is None:
        raise InputError(f"{data.name} does not say which nuclide decayed: give --nuclide")
    if data.provenance.conditions.source_assumed:
        raise InputError(
            f"{data.name} only says that its calibration was made with {source}, and not which nuclide decayed in this "
            "scan: give --nuclide"
        )
    return source.nuclide


def _kept_shares(data: Dataset, check: bool) -> list[float]:
    """For each run, the share of its events that is left, if the activity can be corrected for that."""
    found, before = kept(data), data.provenance.conditions.kept_before
    if found.unknown:
        raise InputError(f"the activity in {data.name} can't be known, since {found.unknown}")
    if before is None or before < 1 - HARMLESS_LOSS:
        raise InputError(
            f"decays were removed from {data.name} before it was digitised, so its activity and its dead time are not "
            "the source's. Digitise all the deposits, and select among the events"
        )
    if "time_ps" not in data.columns and max(found.shares) > min(found.shares) + HARMLESS_LOSS:
        raise InputError(
            f"the runs in {data.name} have no times, and were thinned by different shares: image them apart"
        )
    if check and (failure := cut_failure(data, found, "image")):
        raise InputError(failure)
    return found.shares


def _half_life_s(data: Dataset, nuclide: str) -> float | None:
    """None for a steady source."""
    conditions, half_life_s = data.provenance.conditions, nuclides()[nuclide].half_life_s
    if conditions.steady:
        return None
    live_s = sum(run.live_s or 0 for run in conditions.runs)
    if conditions.clocks_moved and 1 - 0.5 ** (live_s / half_life_s) > HARMLESS_LOSS:
        raise InputError(
            f"the import of {data.name} laid the clocks of several runs end to end, so the decay of {nuclide} between "
            "them is not known. Import each run by itself, and then join the tables with psloc import"
        )
    return half_life_s


def _beside(output: PathLike, ending: str) -> Path:
    path = Path(output)
    return path.with_name(path.name[: path.name.lower().rindex(".nii")] + ending)


@checked
def image(
    events: Data,
    output: PathLike | None = None,
    *,
    attenuation: SourceLike | None = None,
    method: str | Path | Model = "learned",
    window_sigmas: float | None = None,
    nuclide: str | None = None,
    voxel_mm: float | Sequence[float] | None = None,
    updates: int = UPDATES,
    subsets: int | None = None,
    smooth_mm: Sequence[float] | None = None,
    report: PathLike | None = None,
    check: bool = True,
    seed: int = 0,
    threads: int | None = None,
    scheduler: Scheduler | None = None,
    force: bool = False,
) -> Image:
    """Reconstruct the activity by list-mode OSEM, and find its hot spots. Returns `values`, `affine` and `results`.

    `attenuation` is the body: a phantom, of which only the matter is read, or a NIfTI map of μ in 1/cm. `method` is
    `learned`, `window` or a model. The values are Bq/ml at the first event, or decays/ml if the events have no times.
    `output` is a NIfTI file. The results go beside it as JSON, and so does the report, unless `report` says where.
    """
    data = Dataset(events, "events")
    detector = data.provenance.detector
    require_imaging(detector)
    if "z_mm" in data.provenance.unmeasured:
        raise InputError(f"{data.name} has no z, so it can't give an image in three dimensions")
    nuclide = nuclide_name(nuclide or _stated_nuclide(data))
    require_positrons(PointSource(nuclide=nuclide), "imaging")
    if smooth_mm is not None and (len(smooth_mm) != 2 or not all(0 <= mm < 1000 for mm in smooth_mm)):
        raise InputError(f"the smoothing needs a σ across and one along z, in mm and from 0 up, not {smooth_mm}")
    body = attenuation if attenuation is None or is_nifti(attenuation) else load_phantom(attenuation)
    inputs = [events, method, body]
    if output is not None:
        if not is_nifti(output):
            raise InputError(f"{output} should end in .nii or .nii.gz")
        report = report or _beside(output, ".html")
        check_files([_beside(output, ".json"), Path(output)], force, inputs)
    check_report(report, force, inputs)
    options = ImageOptions(
        body=None if attenuation is None else body_map(attenuation, detector),
        half_life_s=_half_life_s(data, nuclide),
        kept=_kept_shares(data, check),
        updates=whole_number("updates", updates, 1, 100_000),
        subsets=None if subsets is None else whole_number("subsets", subsets, 1, 1000),
        smooth_mm=smooth_mm,
        check=check,
    )
    finder, grid = LineFinder.named(method, window_sigmas, data), Grid.of(detector, voxel_mm)
    if attenuation is None:
        logging.getLogger("psloc").warning(
            "With no --attenuation, the body's attenuation and scatter are not corrected."
        )

    execution = Execution(threads, scheduler, force=force)
    imager = Imager(detector, nuclide, finder, grid, data.rows, resolve_seed(seed), execution.local_threads)
    scan = list_mode(data, finder, imager.classes, execution, None if output is None else Path(output).parent)
    made = reconstruct(imager, data, scan, options)
    results, files, page = made.results, {}, None
    if report is not None:
        from psloc.analyses.pet.page import image_page

        results.report = str(report)
        page = image_page(made).as_files(report, results)
    if output is not None:
        files[_beside(output, ".json")] = as_json(results).encode()
        about = {key: results[key] for key in ("program", "input", "detector", "nuclide")}
        about["voucher"] = voucher_for(files.values())
        files[Path(output)] = volume_bytes(Volume(made.values, made.affine), output, results.voxel_units, about)
    write_files(files, force, page)
    if results.failure:
        raise FitError(results.failure, results)
    return made
