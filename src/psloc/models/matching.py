"""Whether a model is meant for a file, by their descriptions, and how to get one that is."""

import shlex
from pathlib import Path

import numpy as np

from psloc.core.description import differences
from psloc.core.errors import InputError
from psloc.data.dataset import Dataset
from psloc.data.provenance import Provenance
from psloc.models.card import Card, Model
from psloc.models.task import task_of
from psloc.physics.nuclides import nuclides
from psloc.setup.detector import Detector
from psloc.setup.load_detector import PRESETS, load_detector
from psloc.setup.source import PointSource, Source, require_point

SHIPPED = Path(__file__).parent / "shipped"
SHIPPED_MODELS = {path.stem: path for path in sorted(SHIPPED.glob("*.safetensors"))}

# How far a described readout may be from the one that was trained for.
RESOLUTION_FACTOR = 1.25
THRESHOLD_TOLERANCE_KEV = 10.0
# Allowed to a model that has met higher thresholds in training, or that does not see the threshold.
HIGHER_THRESHOLD_KEV = 50.0
SOURCE_TOLERANCE_MM = 0.02


def _source_mismatches(trained: PointSource, source: Source | None) -> list[str]:
    if source is None:
        return ["the source is not stated"]
    is_there = source.kind == "point" and np.allclose(source.position_mm, trained.position_mm, 0, SOURCE_TOLERANCE_MM)
    return [] if is_there and source.nuclide == trained.nuclide else [f"the source is {source}, not {trained}"]


def _readout_mismatches(card: Card, ours: Detector) -> list[str]:
    theirs = card.detector
    resolutions = [("readout.energy_fwhm", ours.energy_fwhm, theirs.energy_fwhm)]
    if "z_mm" in card.optional_columns:
        resolutions.append(("readout.z_sigma_mm", ours.readout.z_sigma_mm, theirs.readout.z_sigma_mm))
    far = [(key, a, b) for key, a, b in resolutions if max(a, b) > RESOLUTION_FACTOR * min(a, b)]
    # Training on a file meets no other threshold than the stated one.
    higher = THRESHOLD_TOLERANCE_KEV if card.seen and card.task.sees_threshold else HIGHER_THRESHOLD_KEV
    if not -THRESHOLD_TOLERANCE_KEV <= ours.readout.threshold_kev - theirs.readout.threshold_kev <= higher:
        far.append(("readout.threshold_kev", ours.readout.threshold_kev, theirs.readout.threshold_kev))
    if abs(ours.trigger.threshold_kev - theirs.trigger.threshold_kev) > THRESHOLD_TOLERANCE_KEV and ours.film_half_mm:
        far.append(("trigger.threshold_kev", ours.trigger.threshold_kev, theirs.trigger.threshold_kev))
    found = [f"{key} is {a:g}, not {b:g}" for key, a, b in far]
    if revived := set(theirs.readout.dead_crystals) - set(ours.readout.dead_crystals):
        found.append(f"crystal {min(revived)} is live, not dead")
    return found


def mismatches(card: Card, provenance: Provenance, cut: str | None = None) -> list[str]:
    """How a file's description differs from what the model is for, each as 'what is the file's, not the model's'."""
    found = differences(provenance.detector.hardware(), card.detector.hardware())
    if card.task.has_point_source:
        found += _source_mismatches(card.source, provenance.source)
    found += _readout_mismatches(card, provenance.detector)
    if cut not in (None, card.cut):
        found.append(f"the cut is {cut}, not {card.cut}")
    return found + [f"{column} was not measured" for column in provenance.unmeasured if column in card.optional_columns]


def _detector_option(detector: Detector, path: str | None) -> str:
    """A preset's name if nothing in it was changed; else the table that states the detector, or its keys as JSON."""
    if detector.name in PRESETS and detector == load_detector(detector.name):
        return detector.name
    if path is None:
        return detector.model_dump_json(exclude_defaults=True)
    return f"./{path}" if path.lower() in PRESETS or path.startswith(("-", "{")) else path


def training_command(provenance: Provenance, kind: str, cut: str | None, path: str | None = None) -> str:
    """The command whose model fits the table at `path`, which must state its source."""
    source, task = provenance.source, task_of(kind)
    assert source
    words = ["psloc", "train", "--detector", _detector_option(provenance.detector, path), "--source", source.nuclide]
    if task.has_point_source and source.kind == "point" and any(source.position_mm):
        words += ["--position", *(f"{value:g}" for value in source.position_mm)]
    words += ["--model", kind]
    if cut:
        words += ["--cut", cut]
    if provenance.unmeasured and not task.refusal("image", "upper"):
        words += ["--inputs", "image"]
    return shlex.join([*words, "-o", "MODEL.safetensors"])


def _advice(data: Dataset, kind: str, cut: str | None) -> str:
    """It ends with the command, so that nothing else is copied with it."""
    if data.provenance.source is None:
        remedy = "Import the data again with --source, which says what model it needs"
    else:
        remedy = f"Train one with: {training_command(data.provenance, kind, cut, data.name if data.paths else None)}"
    return f"{task_of(kind).advice} {remedy}".lstrip()


def _is_alike(trained: Source, given: Source | None) -> bool:
    """Whether both nuclides have a prompt photon, or neither."""
    return len({bool(nuclides()[one.nuclide].branches[0].photons_kev) for one in (trained, given) if one}) == 1


def _shipped_for(data: Dataset, kind: str, cut: str | None) -> Model:
    candidates = [Model.load(path) for name, path in SHIPPED_MODELS.items() if name.startswith(f"{kind}-")]
    faults = [mismatches(model.card, data.provenance, cut) for model in candidates]
    if all(faults):
        nearest = min(faults, key=len, default=None)
        against = f" (against the nearest, {'; '.join(nearest)})" if nearest else ""
        raise InputError(f"no shipped {kind} model fits {data.name}{against}. {_advice(data, kind, cut)}")
    fitting = [model for model, found in zip(candidates, faults, strict=True) if not found]
    return max(fitting, key=lambda model: _is_alike(model.card.source, data.provenance.source))


def model_for(data: Dataset, given: str | Path | Model, kinds: tuple[str, ...], cut: str | None = None) -> Model:
    """The model that `given` names, or the shipped one of that kind, if it is meant for `data`."""
    if data.provenance.source and all(task_of(kind).has_point_source for kind in kinds):
        require_point(data.provenance.source, f"a {kinds[-1]} model")
    if isinstance(given, str) and given.lower() in kinds:
        return _shipped_for(data, given.lower(), cut)
    model = given if isinstance(given, Model) else Model.load(given)
    if model.card.kind not in kinds:
        raise InputError(f"{model.name} is a {model.card.kind} model, not a {' or '.join(kinds)} one")
    if cut not in (None, model.card.cut):
        raise InputError(f"{model.name} was trained with the cut {model.card.cut}, not {cut}")
    if found := mismatches(model.card, data.provenance):
        raise InputError(
            f"{model.name} was made for another detector or source: in {data.name}, {'; '.join(found)}. "
            + _advice(data, model.card.kind, cut)
        )
    return model
