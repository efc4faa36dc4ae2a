"""Whether a model is meant for a file, by their descriptions, and how to get one that is."""

import json
import math
import shlex
from pathlib import Path

import numpy as np

from psloc.core.columns import XY
from psloc.core.description import differences
from psloc.core.errors import InputError
from psloc.core.options import Inputs
from psloc.data.dataset import Dataset
from psloc.models.card import Card, Model, columns_read
from psloc.models.task import task_of
from psloc.physics.nuclides import nuclides
from psloc.setup.detector import Detector
from psloc.setup.load_detector import PRESETS, load_detector
from psloc.setup.readout import Readout
from psloc.setup.source import PointSource, Source, require_point

SHIPPED = Path(__file__).parent / "shipped"
SHIPPED_MODELS = {path.stem: path for path in sorted(SHIPPED.glob("*.safetensors"))}

# How far a described readout may be from the one that was trained for.
RESOLUTION_FACTOR = 1.25
THRESHOLD_TOLERANCE_KEV = 10.0
# Allowed to a model that has met higher thresholds in training, or that does not see the threshold.
HIGHER_THRESHOLD_KEV = 50.0
SOURCE_TOLERANCE_MM = 0.02
# The share of a detector of arrays that may be listed as dead, beyond those that its model knows of.
MOST_DEAD_SHARE = 0.08


def require_positrons(source: Source | None, job: str) -> None:
    if source and not nuclides()[source.nuclide].positron_branches:
        raise InputError(f"{job} needs a source of positrons, such as F18 or Na22, and {source} gives none")


def plainest_inputs(detector: Detector) -> Inputs:
    """Those that need no more than each crystal's energy."""
    return "image" if detector.crystals else "crystals"


def lacking(columns: set[str], data: Dataset) -> list[str]:
    """Those of a model's optional columns that the table has no measurement of."""
    return sorted(columns & {*data.provenance.unmeasured, *(name for name in XY if name not in data.columns)})


def _source_mismatches(trained: PointSource, source: Source | None) -> list[str]:
    if source is None:
        return ["the source is not stated"]
    is_there = source.kind == "point" and np.allclose(source.position_mm, trained.position_mm, 0, SOURCE_TOLERANCE_MM)
    return [] if is_there and source.nuclide == trained.nuclide else [f"the source is {source}, not {trained}"]


def _are_far(ours: float | None, theirs: float | None) -> bool:
    """Of two resolutions, either of which may be absent."""
    low, high = sorted(math.inf if value is None else value for value in (ours, theirs))
    return high > RESOLUTION_FACTOR * low


def _differing_keys(card: Card, ours: Readout, theirs: Readout, told_kev: float) -> list[tuple[str, object, object]]:
    """For one array. The network is told that the threshold is `told_kev` higher than in its training."""
    compared = ["energy_fwhm", "coincidence_ns"] + (["time_sigma_ns"] if card.task.reads_flight(card) else [])
    keys = [key for key in compared if _are_far(getattr(ours, key), getattr(theirs, key))]
    # Training on a file meets no other threshold than the stated one.
    higher = THRESHOLD_TOLERANCE_KEV if card.seen and card.task.sees_threshold else HIGHER_THRESHOLD_KEV
    raised = ours.threshold_kev - theirs.threshold_kev
    if not -THRESHOLD_TOLERANCE_KEV <= raised <= higher or abs(raised - told_kev) > THRESHOLD_TOLERANCE_KEV:
        keys.append("threshold_kev")
    window, trained_window = (one.window_kev or (0, math.inf) for one in (ours, theirs))
    if not np.allclose(window, trained_window, 0, THRESHOLD_TOLERANCE_KEV):
        keys.append("window_kev")
    if ours.sum != theirs.sum:
        keys.append("sum")
    found = [(key, getattr(ours, key), getattr(theirs, key)) for key in keys]
    axes = (0, 1, 2) if card.task.reads_xy else (2,)
    if card.inputs in ("hits", "crystals+z") and any(_are_far(ours.sigmas_mm[n], theirs.sigmas_mm[n]) for n in axes):
        if ours.position_sigma_mm or theirs.position_sigma_mm:
            return [*found, ("position_sigma_mm", ours.sigmas_mm, theirs.sigmas_mm)]
        return [*found, ("z_sigma_mm", ours.z_sigma_mm, theirs.z_sigma_mm)]
    return found


def _in_words(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_in_words, value))}]"
    return "absent" if value is None else f"{value:g}" if isinstance(value, float | int) else str(value)


def _readout_mismatches(card: Card, ours: Detector) -> list[str]:
    theirs, far = card.detector, []
    told_kev = ours.readout.threshold_kev - theirs.readout.threshold_kev
    for index, (one, other) in enumerate(zip(ours.readouts, theirs.readouts, strict=False)):
        table = f"arrays.{index}.readout" if len(ours.readouts) > 1 else "readout"
        far += [(f"{table}.{key}", a, b) for key, a, b in _differing_keys(card, one, other, told_kev)]
    if abs(ours.trigger.threshold_kev - theirs.trigger.threshold_kev) > THRESHOLD_TOLERANCE_KEV and ours.film_half_mm:
        far.append(("trigger.threshold_kev", ours.trigger.threshold_kev, theirs.trigger.threshold_kev))
    if {ours.trigger.kind, theirs.trigger.kind} == {"coincidence", "single"}:
        far.append(("trigger.kind", ours.trigger.kind, theirs.trigger.kind))
    found = [f"{key} is {_in_words(a)}, not {_in_words(b)}" for key, a, b in far]
    dead, known = len(ours.readout.dead_crystals), len(theirs.readout.dead_crystals)
    if ours.arrays and dead - known > MOST_DEAD_SHARE * len(ours.geometry):
        found.append(f"{dead:,} crystals are dead, not {known:,}")
    if revived := set(theirs.readout.dead_crystals) - set(ours.readout.dead_crystals):
        found.append(f"crystal {min(revived)} is live, not dead")
    return found


def mismatches(card: Card, data: Dataset, cut: str | None = None) -> list[str]:
    """How a file's description differs from what the model is for, each as 'what is the file's, not the model's'."""
    provenance = data.provenance
    if bool(provenance.detector.arrays) != bool(card.detector.arrays):
        return [f"the detector is {provenance.detector.in_words()}, not {card.detector.in_words()}"]
    found = differences(provenance.detector.hardware(), card.detector.hardware())
    if card.task.has_point_source:
        found += _source_mismatches(card.source, provenance.source)
    found += _readout_mismatches(card, provenance.detector)
    if cut not in (None, card.cut):
        found.append(f"the cut is {cut}, not {card.cut}")
    return found + [f"{column} was not measured" for column in lacking(card.optional_columns, data)]


def _detector_option(detector: Detector, path: str | None) -> str:
    """A preset's name if nothing in it was changed; else the table that states the detector, or its keys as JSON."""
    if detector.name in PRESETS and detector == load_detector(detector.name):
        return detector.name
    if path is None:
        # A film is the default only in a square array.
        stated = {"trigger": detector.trigger.model_dump()} if detector.arrays and detector.film_half_mm else {}
        tables = detector.model_dump(mode="json", exclude_defaults=True) | stated
        return json.dumps(tables, separators=(",", ":"), ensure_ascii=False)
    return f"./{path}" if path.lower() in PRESETS or path.startswith(("-", "{")) else path


def training_command(data: Dataset, kind: str, cut: str | None) -> str:
    """The command whose model fits the table, which must state its source."""
    provenance, path = data.provenance, data.name if data.paths else None
    source, task = provenance.source, task_of(kind)
    assert source
    words = ["psloc", "train", "--detector", _detector_option(provenance.detector, path), "--source", source.nuclide]
    if task.has_point_source and source.kind == "point" and any(source.position_mm):
        words += ["--position", *(f"{value:g}" for value in source.position_mm)]
    words += ["--model", kind]
    if cut:
        words += ["--cut", cut]
    plainest = plainest_inputs(provenance.detector)
    if lacking(columns_read(task, provenance.detector, "hits"), data) and not task.refusal(plainest, "upper"):
        words += ["--inputs", plainest]
    return shlex.join([*words, "-o", "MODEL.safetensors"])


def _advice(data: Dataset, kind: str, cut: str | None) -> str:
    """It ends with the command, so that nothing else is copied with it."""
    if data.provenance.source is None:
        remedy = "Import the data again with --source, which says what model it needs"
    else:
        remedy = f"Train one with: {training_command(data, kind, cut)}"
    return f"{task_of(kind).advice} {remedy}".lstrip()


def _is_alike(trained: Source, given: Source | None) -> bool:
    """Whether the likeliest positrons of both nuclides come with a photon, or those of neither."""
    likeliest = [nuclides()[one.nuclide].positron_branches[0] for one in (trained, given) if one]
    return len({bool(branch.photons_kev) for branch in likeliest}) == 1


def _shipped_for(data: Dataset, kind: str, cut: str | None) -> Model:
    candidates = [Model.load(path) for name, path in SHIPPED_MODELS.items() if name.startswith(f"{kind}-")]
    faults = [mismatches(model.card, data, cut) for model in candidates]
    if all(faults):
        nearest = min(faults, key=len, default=None)
        against = f" (against the nearest, {'; '.join(nearest)})" if nearest else ""
        raise InputError(f"no shipped {kind} model fits {data.name}{against}. {_advice(data, kind, cut)}")
    fitting = [model for model, found in zip(candidates, faults, strict=True) if not found]
    return max(fitting, key=lambda model: _is_alike(model.card.source, data.provenance.source))


def model_for(data: Dataset, given: str | Path | Model, kinds: tuple[str, ...], cut: str | None = None) -> Model:
    """The model that `given` names, or the shipped one of that kind, if it is meant for `data`."""
    require_positrons(data.provenance.source, f"a {kinds[-1]} model")
    if data.provenance.source and all(task_of(kind).has_point_source for kind in kinds):
        require_point(data.provenance.source, f"a {kinds[-1]} model")
    if isinstance(given, str) and given.lower() in kinds:
        task_of(given.lower()).require(data.provenance.detector)
        return _shipped_for(data, given.lower(), cut)
    model = given if isinstance(given, Model) else Model.load(given)
    if model.card.kind not in kinds:
        raise InputError(f"{model.name} is a {model.card.kind} model, not a {' or '.join(kinds)} one")
    model.card.task.require(data.provenance.detector)
    if cut not in (None, model.card.cut):
        raise InputError(f"{model.name} was trained with the cut {model.card.cut}, not {cut}")
    if found := mismatches(model.card, data):
        raise InputError(
            f"{model.name} was made for another detector or source: in {data.name}, {'; '.join(found)}. "
            + _advice(data, model.card.kind, cut)
        )
    return model
