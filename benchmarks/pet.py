"""PET: python -m benchmarks.pet [projector|whole|point|flat|gain|tumours]. The last takes an hour of one core."""

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import psloc
from benchmarks.measure import command, run_parts
from psloc.analyses.pet import projector as joseph
from psloc.analyses.pet.finders import LineFinder, ListMode, list_mode
from psloc.analyses.pet.grid import Grid
from psloc.analyses.pet.imager import Imager
from psloc.analyses.pet.lines import LinesOfResponse, Psf, WidthClasses, unit_mm
from psloc.analyses.pet.osem import SystemMatrix
from psloc.analyses.pet.reconstruction import ImageOptions, reconstruct
from psloc.analyses.pet.result import Image
from psloc.core.columns import numbers
from psloc.data.dataset import Dataset
from psloc.data.running.execution import Execution
from psloc.design.scanner.figures_of_merit import peak_widths
from psloc.engines.decays import FIRSTS
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.readout.acquisition import Acquisition
from psloc.readout.timeline import Activity

DETECTOR = psloc.load_detector("kapae-pet")
GRID = Grid.of(DETECTOR)
BODY = {"shape": "cylinder", "diameter_mm": 25, "length_mm": 50, "activity_bq_per_ml": 2e4}
BODY_ML, DECAYS = np.pi * 1.25**2 * 5, 20_000_000
# A 5 mm tumour at 5:1 has this many decays above the body's, for each of those.
EXCESS = 4 * np.pi / 6 * 0.5**3 / BODY_ML


def parallelproj(lines: np.ndarray, image: np.ndarray, values: np.ndarray, name: str) -> None:
    """Call joseph3d_fwd or joseph3d_back of the library that PARALLELPROJ names, on centred voxels of 1 mm."""
    os.environ["OMP_NUM_THREADS"] = "1"
    shape = np.array(image.shape, np.int32)
    arrays = (
        lines[:, :3].copy(),
        lines[:, 3:].copy(),
        image,
        np.float32((1 - shape) / 2),
        np.ones(3, np.float32),
        values,
    )
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in (*arrays, shape)]
    getattr(ctypes.CDLL(os.environ["PARALLELPROJ"]), name)(*pointers[:-1], ctypes.c_longlong(len(lines)), pointers[-1])


def projector(_: Path) -> None:
    """Random lines through 64³ voxels, on one core."""
    random, grid = np.random.default_rng(0), Grid((64,) * 3, (1.0,) * 3)
    way, through = random.normal(size=(10**6, 3)), random.uniform(-20, 20, (10**6, 3))
    way *= 100 / np.linalg.norm(way, axis=1)[:, None]
    lines, image = (
        np.float32(np.hstack([through - way, through + way])),
        grid.blurred(np.float32(random.random(grid.shape)), (3, 3)).copy(),
    )
    raster, ours, theirs = joseph.Raster.of(grid), *np.zeros((2, len(lines)), np.float32)

    def rate(function: Any, *arguments: Any) -> float:
        function(*arguments)
        started = time.process_time()
        function(*arguments)
        return len(lines) / (time.process_time() - started) / 1e6

    forward = (
        rate(joseph.forward, raster, lines, np.pad(image, 1).ravel(), ours),
        rate(parallelproj, lines, image, theirs, "joseph3d_fwd"),
    )
    print(f"largest difference {abs(ours / theirs - 1).max():.1e}")
    back = (
        rate(joseph.backward, raster, lines, ours, np.pad(image, 1).ravel()),
        rate(parallelproj, lines, image, ours, "joseph3d_back"),
    )
    for name, (own, peer) in (("forward", forward), ("back", back)):
        print(f"{name}: {own:.1f} million lines a second, {own / peer:.1f} times libparallelproj's {peer:.1f}")


def whole(folder: Path) -> None:
    cost = command("run", "image", "--source", "mouse", "--events", DECAYS, "-o", folder / "mouse.nii.gz")
    print("from phantom to report: {:.0f} s and {:.2f} GB".format(*cost))


def point(_: Path) -> None:
    """Geant4's events of a point in a 10 mm cube of water, 8 mm off the axis, with and without the body map."""
    centre = {"centre_mm": [8, 0, 0]}
    phantom = {
        "regions": [{"shape": "box", "size_mm": [10] * 3} | centre, {"shape": "point", "activity_bq": 2e4} | centre]
    }
    events = psloc.digitize(psloc.simulate(phantom, 1e5, detector=DETECTOR, engine="geant4", seed=1), seed=1)
    for body in (phantom, None):
        image = psloc.image(events, attenuation=body)
        near = image.values * (image.values > image.values.max() / 2)
        centroid = image.affine[:3] @ [*(np.average(index, weights=near) for index in np.indices(near.shape)), 1]
        spots = [np.round(spot.centre_mm, 2).tolist() for spot in image.results.hot_spots]
        print(
            f"map {bool(body)}: fitted {spots}, centroid {centroid.round(2)}, FWHM {np.round(peak_widths(image), 2)} mm"
        )


def flatness(image: Image, bq_per_ml: float) -> str:
    """Every 5 × 5 × 10 mm region that lies within 75% of the cylinder's diameter and of its length."""
    regions = np.lib.stride_tricks.sliding_window_view(image.values / bq_per_ml, (5, 5, 5)).mean(axis=(3, 4, 5))
    x, y, z = np.ix_(*(abs(axis[2:-2]) for axis in GRID.axes()))
    central = regions[(np.hypot(x + 2.5, y + 2.5) <= 0.75 * 12.5 + 0.5) & (z + 5 <= 0.75 * 25 + 0.5)]
    return f"regions {central.min():.3f} to {central.max():.3f}, total {image.results.total / bq_per_ml / BODY_ML:.3f}"


def flat(_: Path) -> None:
    """Both are shares of the true activity."""
    for bq_per_ml in (200, 2e4):
        phantom = {"regions": [BODY | {"activity_bq_per_ml": bq_per_ml}]}
        image = psloc.run("image", phantom, DECAYS, seed=1)
        print(
            f"{bq_per_ml * BODY_ML:,.0f} Bq over {image.results.seconds:.0f} s: {flatness(image, bq_per_ml)}",
            flush=True,
        )


def _tumour(centre: Any) -> dict[str, Any]:
    """The excess alone, at the body's rate."""
    sphere = {"shape": "sphere", "centre_mm": list(centre), "diameter_mm": 5, "activity_bq": 2e4 * BODY_ML}
    return {"regions": [BODY | {"activity_bq_per_ml": 0}, sphere]}


def _true_crystals(events: pa.RecordBatch) -> LinesOfResponse:
    """The limit: both first crystals are known, and each photon's z as well as from one hit of 511 keV."""
    firsts = np.column_stack([numbers(events[name]) for name in FIRSTS]).reshape(-1, 2, 4)
    ends = DETECTOR.geometry.centre_mm[np.nan_to_num(firsts[..., 3]).astype(int)]
    ends[..., 2] = firsts[..., 2] + np.random.default_rng(len(events)).normal(
        0, DETECTOR.readout.z_sigma_mm, (len(events), 2)
    )
    return LinesOfResponse.of(
        np.isfinite(firsts).all(axis=(1, 2)), np.nan_to_num(ends).reshape(-1, 6), np.ones((len(ends), 2)), DETECTOR
    )


def _variances(find: Any, body: pa.RecordBatch, tumours: dict[tuple, pa.RecordBatch]) -> np.ndarray:
    """Of each tumour's x, y and z, by the sandwich formula, which holds even where the lines' blur is not Gaussian."""
    lines = find(body)
    classes = WidthClasses.of(lines)
    psf = Psf.fitted(classes.number(lines), lines.misses_mm2(body))
    matrix = SystemMatrix(GRID, psf, unit_mm(DETECTOR), ThreadPoolExecutor(1))
    warm, fine, found = classes.split(lines, DETECTOR), GRID.finer(2), []
    filled = GRID.mean_of(Experiment.of(DETECTOR, {"regions": [BODY]}).solids.media_at(fine.axes()) > 0) + 0.01
    points = np.stack(np.meshgrid(*GRID.axes(), indexing="ij"), axis=-1)
    for centre, events in tumours.items():
        hot, blob = classes.split(find(events), DETECTOR), np.exp(-((points - centre) ** 2).sum(axis=-1) / 3.5)
        blob *= EXCESS * filled.sum() / blob.sum()
        for offset in np.moveaxis(points - centre, -1, 0):
            scores = matrix.forward(blob * offset, warm) / matrix.forward(filled + blob, warm).clip(1e-9)
            slope = matrix.forward(blob * (offset**2 / 1.75 - 1), hot) / matrix.forward(filled + blob, hot).clip(1e-9)
            found.append(np.square(scores).sum() / slope.sum() ** 2)
    return np.reshape(found, (-1, 3))


def gain(_: Path) -> None:
    """How many times the learned method's decays each other needs, for the same statistical error, on the same
    events.
    """

    def events(phantom: dict[str, Any], decays: int, bq: float) -> pa.RecordBatch:
        engine = Engine(Experiment.of(DETECTOR, phantom), 1, with_firsts=True)
        return Acquisition(engine, activity=Activity(bq))(range(decays))

    learned = LineFinder.named("learned", None, Dataset(psloc.stream("F18", 1, detector=DETECTOR)))
    for bq in (5e3, 5e5):
        body = events({"regions": [BODY]}, 1_500_000, bq)
        tumours = {
            centre: events(_tumour(centre), 300_000, bq) for centre in ((0, 0, 0), (5, -3, 8), (0, 9, -15), (-7, 6, 21))
        }
        with learned.started(DETECTOR) as find:
            ours = _variances(find, body, tumours)
        others = {"true first crystals": _variances(_true_crystals, body, tumours)}
        for sigmas in (1.5, 2, 3, 4, 5, 6, 7, 8):
            with LineFinder(None, sigmas).started(DETECTOR) as find:
                others[f"window of {sigmas} σ"] = _variances(find, body, tumours)
        for name, theirs in others.items():
            across, along = (theirs / ours)[:, :2].mean(axis=1), (theirs / ours)[:, 2]
            ratios = (f"{ratio.mean():.2f} ± {ratio.std(ddof=1) / 2:.2f}" for ratio in (across, along))
            print("{:.0f} Bq, {}: {} across, {} along z".format(bq, name, *ratios), flush=True)


def _merged(body: ListMode, tumour: ListMode) -> ListMode:
    """The tumour's lines go evenly among the body's."""
    pairs = zip(body.lines, tumour.lines, strict=True)
    lines = [np.insert(a, np.linspace(0, len(a), len(b), dtype=int), b, axis=0) for a, b in pairs]
    return ListMode(lines, body.events + tumour.events, body.fingerprint.plus(tumour.fingerprint), body.times)


def tumours(_: Path, seeds: range = range(20)) -> None:
    """Twenty uniform bodies, each imaged alone and with the decays of a tumour added.

    Every other tumour touches the surface, and two in five an end.
    """
    options = ImageOptions(Experiment.of(DETECTOR, {"regions": [BODY]}).solids, half_life_s=6586.2)
    execution, misses, errors, false = Execution(), [], [], 0
    for seed in seeds:
        random = np.random.default_rng(seed)
        radius, turn = 10 * (np.sqrt(random.random()) if seed % 2 else 1), random.uniform(0, 2 * np.pi)
        centre = (
            radius * np.cos(turn),
            radius * np.sin(turn),
            {0: 22.5, 1: -22.5}.get(seed % 5, random.uniform(-20, 20)),
        )
        body = Dataset(
            psloc.stream({"regions": [BODY]}, DECAYS / (1 + EXCESS) // 1, detector=DETECTOR, seed=100 + seed)
        )
        finder = LineFinder.named("learned", None, body)
        imager = Imager(DETECTOR, "F18", finder, GRID, DECAYS, seed, execution.local_threads)
        scan = list_mode(body, finder, imager.classes, execution)
        uniform = reconstruct(imager, body, scan, options)
        excess = Dataset(psloc.stream(_tumour(centre), body.rows * EXCESS // 1, detector=DETECTOR, seed=200 + seed))
        both = _merged(scan, list_mode(excess, finder, imager.classes, execution))
        spots = reconstruct(imager, body, both, options).results.hot_spots
        false += len(uniform.results.hot_spots)
        misses.append(np.subtract(spots[0].centre_mm, centre))
        errors.append([spots[0][f"{axis}{kind}_error_mm"] for kind in ("", "_statistical") for axis in "xyz"])
        print(
            np.round(centre, 1),
            len(spots),
            np.round(misses[-1], 3),
            np.round(errors[-1], 3),
            flatness(uniform, 2e4),
            flush=True,
        )
    squares, pulls = np.square(misses), np.square(np.divide(misses, np.array(errors)[:, :3]))
    print(
        f"RMS miss: {squares[:, :2].sum(axis=1).mean() ** 0.5:.3f} mm across (x and y in quadrature), "
        f"{squares[:, 2].mean() ** 0.5:.3f} mm along z"
    )
    print(
        f"RMS pull: {pulls[:, :2].mean() ** 0.5:.2f} across, {pulls[:, 2].mean() ** 0.5:.2f} along z. False spots: "
        f"{false}"
    )


if __name__ == "__main__":
    run_parts(projector, whole, point, flat, gain, tumours)
