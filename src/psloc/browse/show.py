"""`show`: a picture of a detector, of a source or one event in it, of a phantom, or of a run's hits or positions."""

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa

from psloc.analyses.locate.figures import draw_posterior, map_figure
from psloc.analyses.locate.maps import maps
from psloc.core.columns import MEASURED, XY, Hits, hit_xy, numbers, true_positions
from psloc.core.errors import InputError
from psloc.core.options import resolve_seed
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.output import PathLike, check_output, whole_file
from psloc.models.card import Model
from psloc.models.matching import model_for
from psloc.report.detector import detector_figure
from psloc.report.hit_map import hit_map_figure
from psloc.report.style import Figure, isotope, rendered
from psloc.report.words import becquerels
from psloc.setup.detector import Detector
from psloc.setup.load_detector import PRESETS, DetectorLike, load_detector
from psloc.setup.source import Phantom, SourceLike, is_phantom_file, load_phantom
from psloc.version import __version__

# So many events on each side of the wanted one go to the model too, so that its guard has something to judge.
NEIGHBOURS = 1000
MAP_BINS = 96
# A map that is scaled to its positions leaves out this share of them at each side, and spans at least this.
MAP_TAIL, LEAST_MAP_MM = 0.005, 2.0
# The two sides of a map share their edges, of which there are at most so many.
MOST_MAP_EDGES = 1200
SPECTRUM_EDGES_KEV = np.arange(0, 4001, 10)
# A phantom is drawn from where so many of its decays fall, in these voxels.
PHANTOM_DECAYS, PHANTOM_VOXELS = 8_000_000, (64, 64, 32)


def _find(data: Dataset, event: int | None) -> tuple[pa.RecordBatch, int]:
    """The chunk that has `event`, or the first event with hits, and its row there."""
    for chunk in data.chunks():
        wanted = np.diff(Hits.of(chunk).offsets) > 0 if event is None else numbers(chunk["event"]) == event
        if wanted.any():
            return chunk, int(wanted.argmax())
    raise InputError(f"{data.name} has no event " + ("with hits" if event is None else str(event)))


def _tracks(data: Dataset, event: int, hits: Hits) -> dict[str, np.ndarray] | None:
    """Only this version's fast engine can replay a decay, and the replay must give the stored `hits`."""
    provenance = data.provenance
    step = provenance.history[0] if provenance.history else None
    if not step or (step.settings.get("engine"), step.program, len(provenance.history)) != ("fast", __version__, 1):
        return None
    cpt, seed = step.settings.get("cpt"), step.seed
    if not provenance.source or not provenance.decay or not isinstance(cpt, int | float) or seed is None:
        raise InputError(f"{data.name} has damaged psloc metadata: it lacks the settings of its simulation")
    from psloc.engines.experiment import Experiment
    from psloc.engines.fast.engine import FastEngine

    experiment = Experiment.of(provenance.detector, provenance.source, None, provenance.decay, cpt)
    engine = FastEngine(experiment, resolve_seed(seed))
    replayed, stored = np.sort(Hits.of(engine(range(event, event + 1))).energy_kev), np.sort(hits.energy_kev)
    is_same = len(data.simulated) < 2 and len(replayed) == len(stored) and np.allclose(replayed, stored, 1e-3, 0.1)
    return engine.tracks(event) if is_same else None


def _map(
    data: Dataset, chunk: pa.RecordBatch, row: int, method: str | Path | Model | None
) -> Callable[[Any], None] | None:
    """What draws an event's posterior, if it has one."""
    start = max(row - NEIGHBOURS, 0)
    around = pa.table(chunk.slice(start, 2 * NEIGHBOURS)).replace_schema_metadata(data.provenance.metadata())
    try:
        found = maps(around, method=model_for(data, method or "posterior", ("posterior",)))
    except InputError as error:
        if method is not None:
            raise
        logging.getLogger("psloc").warning("The picture has no map: %s", error)
        return None
    return partial(draw_posterior, maps=found, row=row - start) if np.isfinite(found.elsewhere[row - start]) else None


def _drawable(data: Dataset) -> Phantom | None:
    """A table's phantom, unless it has voxel maps, which may have moved since."""
    source = data.provenance.source
    return source if isinstance(source, Phantom) and not any(region.file for region in source.regions) else None


def _event(data: Dataset, event: int | None, method: str | Path | Model | None) -> Figure:
    chunk, row = _find(data, event)
    detector, number = data.provenance.detector, chunk["event"][row].as_py()
    hits, truth = Hits.of(chunk.slice(row, 1)), true_positions(chunk)[row]
    draw = partial(detector_figure, detector, hits, truth, xy_mm=hit_xy(chunk.slice(row, 1)), source=_drawable(data))
    if data.provenance.level == "events":
        figure = draw(draw_map=_map(data, chunk, row, method))
    else:
        figure = draw(_tracks(data, number, hits))
    in_film = f": {chunk['trigger_kev'][row].as_py():.0f} keV in the film" if detector.film_half_mm else ""
    figure.suptitle(f"Event {number}{in_film}", fontsize=10)
    return figure


def _hit_map(data: Dataset) -> Figure:
    geometry = data.provenance.detector.geometry
    counts, spectrum = np.zeros(len(geometry), np.int64), np.zeros(len(SPECTRUM_EDGES_KEV) - 1, np.int64)
    for chunk in data.chunks(MEASURED):
        hits = Hits.of(chunk)
        np.add.at(counts, hits.crystal, 1)
        spectrum += np.histogram(hits.energy_kev, len(spectrum), (0, SPECTRUM_EDGES_KEV[-1]))[0]
    if not spectrum.any():
        raise InputError(f"{data.name} has no hits under {SPECTRUM_EDGES_KEV[-1]} keV")
    figure = hit_map_figure(geometry, counts, spectrum, SPECTRUM_EDGES_KEV)
    figure.suptitle(f"{counts.sum():,} hits", fontsize=10)
    return figure


def _map_limits(data: Dataset, prefixes: Iterable[str]) -> np.ndarray:
    """For x and y: one crystal beyond a square array's cavity, or else a square around the first chunk's positions."""
    detector = data.provenance.detector
    if detector.crystals:
        return (detector.geometry.cavity_half_size_mm[0] + detector.geometry.pitch_mm) * np.array([[-1, 1], [-1, 1]])
    for chunk in data.chunks():
        points = np.hstack([[numbers(chunk[f"{prefix}{name}"]) for name in XY] for prefix in prefixes])
        if (points := points[:, np.isfinite(points).all(axis=0)]).size:
            ends = np.quantile(points, (MAP_TAIL, 1 - MAP_TAIL), axis=1).T
            side_mm = max(1.2 * np.ptp(ends, axis=1).max(), LEAST_MAP_MM)
            return ends.mean(axis=1)[:, None] + [-side_mm / 2, side_mm / 2]
    raise InputError(f"{data.name} has no event with a position")


def _positions(data: Dataset) -> Figure:
    """Maps of the answers and of any truth."""
    prefixes = {"Located": "", "Truth": "true_"} if "true_x_mm" in data.columns else {"Located": ""}
    limits = _map_limits(data, prefixes.values())
    bins = min(round(MAP_BINS * np.ptp(limits) / np.ptp(limits[0])), MOST_MAP_EDGES)
    edges = np.linspace(limits.min(), limits.max(), bins + 1)
    counts = {title: np.zeros((bins, bins)) for title in prefixes}
    for chunk in data.chunks():
        for title, prefix in prefixes.items():
            x, y = numbers(chunk[f"{prefix}x_mm"]), numbers(chunk[f"{prefix}y_mm"])
            counts[title] += np.histogram2d(y, x, edges)[0]
    figure = map_figure(counts, edges)
    figure.axes[0].set(xlim=limits[0], ylim=limits[1])
    return figure


def _detector(detector: Detector, source: SourceLike | None) -> Figure:
    title, placed = detector.in_words(), None
    if source is not None:
        from psloc.engines.experiment import Experiment

        experiment = Experiment.of(detector, source)
        placed = experiment.source
        if placed.kind == "intrinsic":
            title += f", which hold {becquerels(experiment.activity_bq or 0)} of {isotope(placed.nuclide)}"
    figure = detector_figure(detector, source=placed)
    figure.suptitle(f"{title}\n", fontsize=10, wrap=True, linespacing=0.8)
    return figure


def _phantom(phantom: Phantom) -> Figure:
    """Its activity or, where that would not show its cold matter, its sections."""
    from psloc.analyses.pet.page import views_figure
    from psloc.engines.solids import Solids

    solids = Solids.of(phantom, None)
    solids.require_activity()
    extents = [
        np.ptp([solid.bounds for solid in solids.members if solid.activity_bq or with_cold], axis=(0, 1))
        for with_cold in (False, True)
    ]
    has_tube = any(region.inner_diameter_mm for region in phantom.regions)
    if (has_tube or (2 * extents[0] < extents[1]).any()) and not any(region.file for region in phantom.regions):
        return detector_figure(None, source=phantom)
    points = solids.decay_points(0, range(PHANTOM_DECAYS))
    half = 1.1 * abs(points).max(axis=0) + 1
    half[:2] = half[:2].max()
    counts = np.histogramdd(points, PHANTOM_VOXELS, list(zip(-half, half, strict=True)))[0]
    voxel_mm = 2 * half / counts.shape
    affine = np.diag([*voxel_mm, 1.0])
    affine[:3, 3] = voxel_mm / 2 - half
    values = counts * (1000 * solids.activity_bq / len(points) / voxel_mm.prod())
    return views_figure(values, affine, "Bq/ml")


@checked
def show(
    subject: Data | DetectorLike = "kapae",
    output: PathLike | None = None,
    *,
    event: int | None = None,
    method: str | Path | Model | None = None,
    source: SourceLike | None = None,
    hits: bool = False,
    force: bool = False,
) -> Figure:
    """Draw a detector, a phantom, one event of a table, or a map of positions. `output` is a PNG, PDF or SVG.

    Simulated deposits get their tracks. Events get the map of the posterior `method`, or of the shipped one that fits.
    A `source` is drawn in the detector. With `hits`, a table's picture is the map and the spectrum of all its hits.
    """
    kind = "png" if output is None else Path(output).suffix.lower().lstrip(".")
    if kind not in ("png", "pdf", "svg"):
        raise InputError(f"{output} should end in .png, .pdf or .svg")
    check_output(output, force, [subject, method, source])
    named = str(subject).lower() if isinstance(subject, str | Path) else ""
    keys = {str(key).lower() for key in subject} if isinstance(subject, Mapping) else set()
    is_phantom = isinstance(subject, Phantom) or "regions" in keys or (named and is_phantom_file(Path(str(subject))))
    is_detector = named in PRESETS or named.endswith(".toml") or isinstance(subject, Detector | Mapping)
    data = None if is_phantom or is_detector else Dataset(subject, "deposits", "events", "positions")
    if source is not None and (data or is_phantom):
        raise InputError("a source is drawn in a detector, and not in a table or a phantom")
    if hits and (event is not None or method is not None):
        raise InputError("the map of hits is of all events, so it takes no event or method")
    if data and data.has_hits:
        figure = _hit_map(data) if hits else _event(data, event, method)
    elif hits or event is not None or method is not None:
        raise InputError("an event, a method or hits need a table of events, not a detector, a phantom or positions")
    elif data:
        figure = _positions(data)
    elif is_phantom:
        figure = _phantom(load_phantom(cast(SourceLike, subject)))
    else:
        figure = _detector(load_detector(subject), source)
    if output is not None:
        with whole_file(output, force) as unfinished:
            unfinished.write_bytes(rendered(figure, kind))
    return figure
