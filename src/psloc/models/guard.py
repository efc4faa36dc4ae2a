"""Whether a model fits a file: first by their descriptions, then chunk by chunk by the events themselves."""

import shlex
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa

from psloc.core.description import differences
from psloc.core.errors import InputError
from psloc.data.dataset import Dataset
from psloc.data.provenance import Provenance
from psloc.models.card import Card, Model
from psloc.models.fingerprint import Fingerprint, departures
from psloc.physics.nuclides import nuclides
from psloc.setup.detector import Detector
from psloc.setup.load_detector import PRESETS, load_detector
from psloc.setup.load_source import Source, require_point

SHIPPED = Path(__file__).parent / "shipped"

# How far a described readout may be from the one that was trained for.
RESOLUTION_FACTOR = 1.25
THRESHOLD_KEV = 50.0
FILM_THRESHOLD_KEV = 10.0
SOURCE_MM = 0.02
# Fewer events than this say too little to be checked.
LEAST_EVENTS = 30

_LOGARITHMS = ("scale", "film", "z_scale")
_CAUSES = {
    "dead": "crystals that should take {:.0%} of the energy never fire. Is the channel map complete?",
    "scale": "events have {:+.0%} of energy against the simulation. Is the energy calibration right, and the isotope?",
    "film": "the film's energies are off by {:+.0%}. Is its calibration right, and is the source inside it?",
    "along": "the centre of energy lies {:+.1f} mm off along z. Has the source moved?",
    "across": "the centre of energy lies {:.1f} mm off in x and y. Has the source moved, or are gains uneven?",
    "z_scale": "the hits' spread in z is off by {:+.0%}. Is the z calibration right?",
    "pattern": "the crystals' shares of energy are off by {:.0%} RMS. Are the gains calibrated, and is the map right?",
}


def _used_columns(card: Card) -> set[str]:
    film = {"trigger_kev"} if card.detector.film_half_mm else set()
    return {"hits": {"z_mm", *film}, "crystals+z": {"z_mm"}}.get(card.inputs, set())


def mismatches(card: Card, provenance: Provenance, cut: str | None = None) -> list[str]:
    """How a file's description differs from what the model is for, each as 'what is the file's, not the model's'."""
    ours, theirs, source = provenance.detector, card.detector, provenance.source
    found = differences(ours.hardware(), theirs.hardware())
    if card.kind == "interactions":
        pass  # It has learnt the whole bore, and `image` measures how it does on the source at hand.
    elif source is None:
        found.append("the source is not stated")
    elif (
        source.kind != "point"
        or source.nuclide != card.source.nuclide
        or not np.allclose(source.position_mm, card.source.position_mm, 0, SOURCE_MM)
    ):
        found.append(f"the source is {source}, not {card.source}")
    ratios = [("readout.energy_fwhm", ours.energy_fwhm, theirs.energy_fwhm)]
    if "z_mm" in _used_columns(card):
        ratios.append(("readout.z_sigma_mm", ours.readout.z_sigma_mm, theirs.readout.z_sigma_mm))
    far = [(key, a, b) for key, a, b in ratios if max(a, b) > RESOLUTION_FACTOR * min(a, b)]
    # Only training from the engine meets other thresholds than the stated one.
    threshold, trained = ours.readout.threshold_kev, theirs.readout.threshold_kev
    if not -10 <= threshold - trained <= (10 if card.seen and card.kind != "cnn" else THRESHOLD_KEV):
        far.append(("readout.threshold_kev", threshold, trained))
    if abs(ours.trigger.threshold_kev - theirs.trigger.threshold_kev) > FILM_THRESHOLD_KEV and ours.film_half_mm:
        far.append(("trigger.threshold_kev", ours.trigger.threshold_kev, theirs.trigger.threshold_kev))
    found += [f"{key} is {a:g}, not {b:g}" for key, a, b in far]
    if revived := set(theirs.readout.dead_crystals) - set(ours.readout.dead_crystals):
        found.append(f"crystal {min(revived)} is live, not dead")
    if cut not in (None, card.cut):
        found.append(f"the cut is {cut}, not {card.cut}")
    return found + [f"{column} was not measured" for column in provenance.unmeasured if column in _used_columns(card)]


def _detector_option(detector: Detector, path: str | None) -> str:
    """A preset's name if nothing in it was changed; else the table that states the detector, or its keys as JSON."""
    if detector.name in PRESETS and detector == load_detector(detector.name):
        return detector.name
    if path is None:
        return detector.model_dump_json(exclude_defaults=True)
    return f"./{path}" if path.lower() in PRESETS or path.startswith(("-", "{")) else path


def training_command(provenance: Provenance, kind: str, cut: str | None, path: str | None = None) -> str:
    """The command whose model fits the table at `path`, which must state its source."""
    source = provenance.source
    assert source
    words = ["psloc", "train", "--detector", _detector_option(provenance.detector, path), "--source", source.nuclide]
    if kind != "interactions" and source.kind == "point" and any(source.position_mm):
        words += ["--position", *(f"{value:g}" for value in source.position_mm)]
    words += ["--model", kind]
    if cut:
        words += ["--cut", cut]
    if provenance.unmeasured and kind != "interactions":
        words += ["--inputs", "image"]
    return shlex.join([*words, "-o", "MODEL.safetensors"])


def _advice(data: Dataset, kind: str, cut: str | None) -> str:
    """It ends with the command, so that nothing else is copied with it."""
    window = "Use --method window, which needs no model, or another model. " if kind == "interactions" else ""
    if data.provenance.source is None:
        return f"{window}Import the data again with --source, which says what model it needs"
    return f"{window}Train one with: {training_command(data.provenance, kind, cut, data.name if data.paths else None)}"


def _is_alike(trained: Source, given: Source | None) -> bool:
    """Whether both nuclides have a prompt photon, or neither."""
    return len({bool(nuclides()[one.nuclide].branches[0].photons_kev) for one in (trained, given) if one}) == 1


def model_for(data: Dataset, given: str | Path | Model, kinds: tuple[str, ...], cut: str | None = None) -> Model:
    """The model that `given` names, or the shipped one of that kind, if it is meant for `data`."""
    source = data.provenance.source
    if source and "interactions" not in kinds:
        require_point(source, f"a {kinds[-1]} model")
    if isinstance(given, str) and given.lower() in kinds:
        candidates = [Model.load(path) for path in sorted(SHIPPED.glob(f"{given.lower()}-*.safetensors"))]
        faults = [mismatches(model.card, data.provenance, cut) for model in candidates]
        nearest = min(faults, key=len, default=["there is none"])
        if nearest:
            raise InputError(
                f"no shipped {given.lower()} model fits {data.name} (against the nearest, {'; '.join(nearest)}). "
                + _advice(data, given.lower(), cut)
            )
        fitting = [model for model, found in zip(candidates, faults, strict=True) if not found]
        return max(fitting, key=lambda model: _is_alike(model.card.source, source))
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


def causes_of(found: dict[str, float], allowed: dict[str, float]) -> str:
    """In words, the departures that are larger than allowed."""
    return " Also, ".join(
        _CAUSES[name].format(np.expm1(found[name]) if name in _LOGARITHMS else found[name])
        for name, limit in allowed.items()
        if abs(found[name]) > limit
    )


class Guard:
    """Refuses a chunk that departs from the training by more than is harmless, beyond its statistical error."""

    def __init__(self, model: Model, data: Dataset) -> None:
        arrays = model.part("guard.")
        self.expected = [
            Fingerprint(*sums) for sums in zip(*(arrays[name] for name in Fingerprint._fields), strict=True)
        ]
        skipped = {"z_mm": ("along", "z_scale"), "trigger_kev": ("film",)}
        unknown = {name for column in data.provenance.unmeasured for name in skipped.get(column, ())}
        if "z_mm" not in _used_columns(model.card):
            unknown.add("z_scale")
        self.limits = {name: arrays[f"limit.{name}"] for name in _CAUSES if name not in unknown}
        self.model, self.name, self.detector = model, data.name, data.provenance.detector
        self.total, self.lock = Fingerprint(*map(np.zeros_like, self.expected[0])), threading.Lock()

    def check(self, events: pa.RecordBatch) -> None:
        seen = Fingerprint.of(events, self.detector)
        with self.lock:
            self.total = self.total.plus(seen)
        if len(events):
            self._judge(seen, f"From event {events['event'][0]}")

    def finish(self) -> None:
        """Judge all the chunks together, in which a smaller departure shows."""
        self._judge(self.total, "Over all its events")

    def _judge(self, seen: Fingerprint, where: str) -> None:
        if seen.events < LEAST_EVENTS:
            return
        allowed = {}
        for name, (limit, error_of_one) in self.limits.items():
            error = error_of_one * np.sqrt(1 / seen.events + 1 / self.expected[0].events)
            if name == "pattern":
                # It is already an RMS over many crystals, so its noise is steady and adds in quadrature.
                allowed[name] = np.hypot(limit, error * (1.25 + 10 / np.sqrt(seen.events)))
            else:
                # About 4.5 standard deviations, along one axis.
                allowed[name] = limit + (3.2 if name == "across" else 4.5) * error
        if causes := causes_of(departures(seen, self.expected, self.detector), allowed):
            raise InputError(
                f"{self.name} is not what {self.model.name} was trained for, and the answers would be wrong. "
                f"{where}, {causes}"
            )
