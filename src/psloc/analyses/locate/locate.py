"""`locate`: events to positions, by any method."""

from functools import partial
from pathlib import Path
from typing import Unpack, get_args, overload

import numpy as np
import pyarrow as pa

from psloc.analyses.locate.tasks import CORNERS, spacing_in
from psloc.core.columns import ANALYSED, XY, Hits, answered, answers_batch, hit_xy, numbers, without_pile_up
from psloc.core.errors import InputError
from psloc.core.options import Cut, InParts, Locator, Scheduler, choose
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.output import Chunks, PathLike
from psloc.data.provenance import Step
from psloc.data.running.chunks import run
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import TableJob, Target
from psloc.models.card import Model, was_seen
from psloc.models.matching import model_for, require_positrons
from psloc.models.places import seen_along_z
from psloc.readout.topview import passes
from psloc.setup.detector import Detector

# The methods that need no model, each with its default cut in a square array. Other detectors have no cuts.
CLASSICAL: dict[str, Cut] = {"centre": "none", "kmeans": "upper"}
LEARNED = get_args(Locator)


def _classical(method: str, cut: Cut, data: Dataset, threads: int | None) -> Chunks:
    """Either method gives NaN where the cut leaves no pixel lit."""
    detector = data.provenance.detector

    def estimate(events: pa.RecordBatch) -> pa.RecordBatch:
        lit, places = seen_along_z(without_pile_up(events), detector, cut)
        if method == "centre":
            x = y = np.where(np.diff(lit.offsets) > 0, 0.0, np.nan)
        else:
            # With k = 1, Lloyd's algorithm ends after one step, at the energy-weighted mean of the pixels' centres.
            row, weight = lit.row, lit.energy_kev.astype(float)
            moments = [np.bincount(row, weight * mm, lit.rows) for mm in places]
            with np.errstate(invalid="ignore"):
                x, y = moments / np.bincount(row, weight, lit.rows)
        return answers_batch(events, {"x_mm": x, "y_mm": y})

    return run(estimate, data.chunks((*ANALYSED, *XY)), data.rows, threads, "Locating")


def _line_angle(events: pa.RecordBatch, detector: Detector, source_mm: tuple[float, ...]) -> np.ndarray:
    """The azimuth of the photons' line: the mean axis through the hits, less those too bright for 511 keV."""
    hits, xy = Hits.of(events), hit_xy(events)
    places = detector.geometry.centre_mm[hits.crystal, :2] if xy is None else xy
    weight = hits.energy_kev * passes(hits.energy_kev, detector, "upper")
    if not detector.crystals:
        # A line may pass far from the axis of a wide bore. One hit alone is seen from the source.
        total = hits.sum(weight) + 1e-3
        middle = [(hits.sum(weight * mm) + 1e-3 * at) / total for mm, at in zip(places.T, source_mm, strict=False)]
        places = places - np.transpose(middle)[hits.row]
    doubled = 2 * np.arctan2(places[:, 1], places[:, 0])
    return np.arctan2(hits.sum(weight * np.sin(doubled)), hits.sum(weight * np.cos(doubled))) / 2


def _region_columns(model: Model, inside: np.ndarray, placed: np.ndarray) -> dict[str, pa.Array]:
    """The lower corners of each region's cells, and their sides unless they are of 1 mm."""
    (row, cell), spacing = np.nonzero(inside), spacing_in(model.arrays)
    offsets, lists = np.searchsorted(row, np.arange(len(inside) + 1)).astype(np.int32), {}
    for axis, edges in enumerate(model.arrays[CORNERS].T):
        lists[f"region68_{'xy'[axis]}_mm"] = spacing.edges_mm(edges, axis)
        if spacing.growth:
            lists[f"region68_side_{'xy'[axis]}_mm"] = spacing.sides_mm(edges)
    return {name: pa.ListArray.from_arrays(offsets, mm[cell], mask=pa.array(~placed)) for name, mm in lists.items()}


def _by_model(model: Model, regions: bool, check: bool, data: Dataset, threads: int | None) -> Chunks:
    from psloc.models.apply import apply
    from psloc.models.network import network_of

    network, detector = network_of(model), data.provenance.detector
    options = (
        {"cells": regions, "two_gamma": data.provenance.decay == "2gamma"} if model.card.kind == "posterior" else {}
    )

    def estimate(events: pa.RecordBatch) -> pa.RecordBatch:
        found = network.answers(events, detector.readout.threshold_kev, **options)
        placed = np.isfinite(found["x_mm"])
        found["line_angle_rad"] = np.where(placed, _line_angle(events, detector, model.card.source.position_mm), np.nan)
        extra = _region_columns(model, found.pop("inside"), placed) if regions else {}
        if (seen := was_seen(model.card, data.provenance, numbers(events["event"]))) is not None:
            extra["in_training"] = seen
        return answers_batch(events, found, extra)

    return apply(estimate, model, data, check, threads, "Locating")


class _Options(InParts, total=False):
    method: str | Path | Model
    cut: Cut | None
    regions: bool
    check: bool


@overload
def locate(events: Data, output: None = None, **options: Unpack[_Options]) -> pa.Table: ...
@overload
def locate(events: Data, output: PathLike, **options: Unpack[_Options]) -> Path: ...
@checked
def locate(
    events: Data,
    output: PathLike | None = None,
    *,
    method: str | Path | Model = "posterior",
    cut: Cut | None = None,
    regions: bool = False,
    check: bool = True,
    threads: int | None = None,
    scheduler: Scheduler | None = None,
    parts: bool = False,
    force: bool = False,
) -> pa.Table | Path:
    """Estimate where each event's positron annihilated. An event that can't be placed keeps its row, with nulls.

    `method` is centre, kmeans, a model, or cnn or posterior for the shipped model that fits. A model brings its own
    cut; otherwise it is `upper` for kmeans in a square array, or `none`. `regions` lists the cells of the posterior's
    68% region. A model refuses events that differ harmfully from its training, unless `check` is False.
    """
    data = Dataset(events, "events")
    cut = None if cut is None else choose("cut", cut, Cut)
    require_positrons(data.provenance.source, "locating")
    if cut not in (None, "none"):
        data.provenance.detector.square_array("a cut on the paper's top view")
    word = "" if isinstance(method, Model) else str(method).lower()
    name = word.replace("center", "centre").replace("k-means", "kmeans")
    names = (*CLASSICAL, *LEARNED)
    if name not in names and not isinstance(method, Model) and not Path(method).exists():
        raise InputError(f"the method {str(method)!r} is not a model file, nor one of {', '.join(names)}")
    target = Target(output, Execution(threads, scheduler, parts, force), [events, None if name in names else method])
    model = None if name in CLASSICAL else model_for(data, method, LEARNED, cut)
    if regions and not (model and model.card.kind == "posterior"):
        raise InputError("only the posterior model gives regions")

    if model:
        card, job = model.card, partial(_by_model, model, regions, check)
        settings = {"method": card.kind, "cut": card.cut, "inputs": card.inputs, **model.identity, "checked": check}
        settings |= {"regions": True} if regions else {}
        settings |= {"cells": spacing._asdict()} if (spacing := spacing_in(model.arrays)).growth else {}
    else:
        chosen = cut or (CLASSICAL[name] if data.provenance.detector.crystals else "none")
        settings, job = {"method": name, "cut": chosen}, partial(_classical, name, chosen)
    provenance = data.provenance.then("positions", Step(command="locate", settings=settings, inputs=(data.label,)))
    if_empty = f"the cut {settings['cut']} leaves nothing of the {data.rows:,} events in {data.name}"
    return target.make(TableJob(job, provenance, "Locating", if_empty, partial(answered, "x_mm")), data)
